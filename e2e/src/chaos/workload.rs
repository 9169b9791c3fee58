//! The tenant's user, and somebody who meddles with copies. Neither minds a refusal: scripts are written blind.

use std::sync::atomic::{AtomicU64, Ordering};

use http::Method;
use serde_json::{Value, json};

use super::history::{Id, MEDDLED, Side, VERSION, is_deleting};
use super::node::{CLASS, Kubelets};
use super::record::Recorder;
use super::report;
use crate::client::{ApiError, Client};
use crate::kinds::*;
use crate::objects::{self, TOKEN_DIRECTORY, config_map, merged, name, named, secret, text, uid};

pub const NAMESPACES: [&str; 2] = ["red", "blue"];
/// The token Secret of [`ACCOUNT`].
pub const ACCOUNT_TOKEN: &str = "robot-token";
/// In the first namespace, the super cluster has a Secret of this name that is not the tenant's.
pub const TAKEN_NAME: &str = "taken";
/// A policy that isolates all pods of its namespace for ingress, and one for egress.
pub const POLICIES: [&str; 2] = ["in", "out"];
const ACCOUNT: &str = "robot";
/// On all that the user makes. Its value changes with each write.
pub const LABEL: &str = "chaos";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    /// Creates the object, or else changes it.
    Put,
    Delete,
}

/// Something that a pod refers to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Use {
    Volume(Kind, &'static str),
    Variables(Kind, &'static str),
    TokenSecret,
}

impl Use {
    pub fn target(&self) -> (Kind, &'static str) {
        match *self {
            Self::Volume(kind, name) | Self::Variables(kind, name) => (kind, name),
            Self::TokenSecret => (SECRET, ACCOUNT_TOKEN),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Operation {
    pub verb: Verb,
    pub kind: Kind,
    pub namespace: &'static str,
    pub name: &'static str,
    pub uses: Vec<Use>,
    /// A forced deletion, immutable content, or a pod that finishes.
    pub variant: bool,
}

impl Operation {
    pub async fn apply(&self, recorder: &Recorder, kubelets: Kubelets) -> Result<Value, ApiError> {
        static VERSIONS: AtomicU64 = AtomicU64::new(1);
        let (client, Self { kind, name, .. }) = (recorder.client(Side::Tenant).within(self.namespace), self);
        if self.verb == Verb::Delete {
            let forced = self.variant.then(|| (recorder.now(), Id::new(Side::Tenant, *kind, self.namespace, name)));
            recorder.history().forced.extend(forced);
            let options = json!({"propagationPolicy": "Background", "gracePeriodSeconds": self.variant.then_some(0)});
            return client.try_delete(*kind, name, options).await;
        }
        if self.uses.contains(&Use::TokenSecret) {
            // The token controller takes the entry out whenever the Secret goes.
            client.try_patch(SERVICE_ACCOUNT, ACCOUNT, json!({"secrets": [named(ACCOUNT_TOKEN)["metadata"]]})).await?;
        }
        let version = VERSIONS.fetch_add(1, Ordering::Relaxed);
        let changing = merged(self.changing(version), json!({"metadata": {"labels": {LABEL: version.to_string()}}}));
        match client.try_create(*kind, merged(self.fixed(kubelets), changing.clone())).await {
            Err(error) if error.code == 409 => client.try_patch(*kind, name, changing).await,
            outcome => outcome,
        }
    }

    fn changing(&self, version: u64) -> Value {
        let (port, version) = (1000 + version % 1000, version.to_string());
        match self.kind {
            SECRET if self.name != ACCOUNT_TOKEN => secret(self.name, &[(VERSION, &version)]),
            CONFIG_MAP => config_map(self.name, &[(VERSION, &version)]),
            SERVICE => json!({"spec": {"ports": [{"port": port}]}}),
            NETWORK_POLICY if self.name == POLICIES[0] => json!({"spec": {"ingress": [{"ports": [{"port": port}]}]}}),
            _ => json!({}),
        }
    }

    fn fixed(&self, kubelets: Kubelets) -> Value {
        let rest = match self.kind {
            SECRET if self.name == ACCOUNT_TOKEN => json!({
                "type": "kubernetes.io/service-account-token",
                "metadata": {"annotations": {"kubernetes.io/service-account.name": ACCOUNT}},
            }),
            SECRET | CONFIG_MAP => json!({"immutable": self.variant}),
            SERVICE => json!({"spec": {"selector": {"app": self.name}}}),
            CLAIM => json!({"spec": {
                "accessModes": ["ReadWriteMany"], "storageClassName": CLASS, "resources": {"requests": {"storage": "1Gi"}},
            }}),
            NETWORK_POLICY => {
                let way = if self.name == POLICIES[0] { "Ingress" } else { "Egress" };
                json!({"spec": {"podSelector": {}, "policyTypes": [way]}})
            }
            JOB => merged(objects::job(self.pod(kubelets)), json!({"spec": {"completions": 2, "backoffLimit": 0}})),
            _ => self.pod(kubelets).into(),
        };
        merged(named(self.name), rest)
    }

    fn pod(&self, kubelets: Kubelets) -> objects::Pod {
        let spec = json!({"restartPolicy": if self.variant { "Never" } else { "Always" }});
        let pod = objects::pod(self.name).label(LABEL, "0").spec(spec);
        // A real kubelet would wait for what is required, and so hide that the pod had overtaken it.
        let optional = kubelets == Kubelets::Real;
        let pod = if optional { pod.script(&report::script(self.variant || self.kind == JOB)) } else { pod };
        self.uses.iter().fold(pod, |pod, used| match *used {
            Use::Volume(SECRET, name) => {
                pod.mount("/secret", json!({"secret": {"secretName": name, "optional": optional}}))
            }
            Use::Volume(CLAIM, name) => pod.mount("/data", json!({"persistentVolumeClaim": {"claimName": name}})),
            Use::Volume(_, name) => pod.mount("/config", json!({"configMap": {"name": name, "optional": true}})),
            Use::Variables(SECRET, name) => {
                pod.env_from(json!({"prefix": "secret_", "secretRef": {"name": name, "optional": true}}))
            }
            Use::Variables(_, name) => {
                pod.env_from(json!({"prefix": "config_", "configMapRef": {"name": name, "optional": optional}}))
            }
            Use::TokenSecret => pod
                .spec(json!({"serviceAccountName": ACCOUNT}))
                .mount(TOKEN_DIRECTORY, json!({"secret": {"secretName": ACCOUNT_TOKEN}})),
        })
    }
}

/// Sets up the workload's namespaces, and what the syncer must leave alone. The syncer is running.
pub async fn prepare(name: &str, tenant: &Client, super_: &Client) {
    let copies = |namespace: &str| super_.within(&format!("{name}--{namespace}"));
    for namespace in NAMESPACES {
        create_namespace(tenant, namespace).await;
        copies(namespace).wait_exists(CONFIG_MAP, "syncer.internal.moved.kube-root-ca.crt").await;
    }
    super_.create(NAMESPACE, named(&format!("{name}--stranger"))).await;
    copies(NAMESPACES[0]).create(SECRET, secret(TAKEN_NAME, &[("owner", "operator")])).await;
}

pub async fn create_namespace(tenant: &Client, namespace: &str) {
    tenant.create(NAMESPACE, named(namespace)).await;
    tenant.within(namespace).create(SERVICE_ACCOUNT, named(ACCOUNT)).await;
    tenant.within(namespace).wait_exists(SERVICE_ACCOUNT, "default").await;
}

/// Deletes all that the user has made in the namespaces.
pub async fn clear(tenant: &Client) {
    for kind in [JOB, POD, SECRET, CONFIG_MAP, SERVICE, CLAIM, NETWORK_POLICY] {
        for namespace in NAMESPACES {
            let path = format!("{}?labelSelector={LABEL}", kind.path(Some(namespace)));
            let deleted =
                tenant.request(Method::DELETE, &path, Some(&json!({"propagationPolicy": "Background"}))).await;
            deleted.unwrap_or_else(|error| panic!("{error}"));
        }
    }
}

/// The copies of a kind that the meddler may touch.
pub fn copies(recorder: &Recorder, kind: Kind) -> Vec<Value> {
    let history = recorder.history();
    let in_reach = |(id, copy): &(&Id, &Value)| {
        history.tenant_namespace(id).is_some_and(|namespace| NAMESPACES.contains(&namespace))
            && history.is_copy(copy)
            && !is_deleting(copy)
    };
    history.present(Side::Super, kind, recorder.now()).filter(in_reach).map(|(_, copy)| copy.clone()).collect()
}

/// Edits or deletes the copy that `pick` picks. Returns whether that was done.
pub async fn meddle(recorder: &Recorder, kind: Kind, pick: usize, delete: bool) -> bool {
    let (super_, copies) = (recorder.client(Side::Super), copies(recorder, kind));
    match copies.get(pick % copies.len().max(1)) {
        Some(copy) if delete => delete_copy(super_, recorder, kind, copy).await.is_ok(),
        Some(copy) => edit_copy(super_, kind, copy).await.is_ok(),
        None => false,
    }
}

pub async fn delete_copy(super_: &Client, recorder: &Recorder, kind: Kind, copy: &Value) -> Result<Value, ApiError> {
    let force = objects::revision(copy).is_multiple_of(2);
    let options = json!({"preconditions": {"uid": uid(copy)}, "gracePeriodSeconds": force.then_some(0)});
    let outcome = super_.within(text(&copy["metadata"]["namespace"])).try_delete(kind, name(copy), options).await;
    if outcome.as_ref().err().is_none_or(|error| !matches!(error.code, 404 | 409)) {
        recorder.history().meddled.insert(uid(copy).to_owned());
    }
    outcome
}

/// Overwrites a value, a port or a label.
async fn edit_copy(super_: &Client, kind: Kind, copy: &Value) -> Result<Value, ApiError> {
    let key = copy["data"].as_object().and_then(|data| data.keys().next_back()).map_or(VERSION, String::as_str);
    let edit = match kind {
        SECRET => secret(name(copy), &[(key, MEDDLED)]),
        CONFIG_MAP => config_map(name(copy), &[(key, MEDDLED)]),
        SERVICE => json!({"spec": {"ports": [{"port": 1}]}}),
        _ => json!({"metadata": {"labels": {LABEL: MEDDLED}}}),
    };
    super_.within(text(&copy["metadata"]["namespace"])).try_patch(kind, name(copy), edit).await
}
