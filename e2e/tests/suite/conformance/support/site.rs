//! A namespace in "a cluster". A case cannot tell which one it is in.

use std::cell::{Cell, RefCell};
use std::ops::Deref;
use std::panic::AssertUnwindSafe;

use e2e::prelude::*;
use futures::FutureExt;
use http::Method;
use tokio::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::clusters;
use super::objects::{has, phase};

/// Held by every running case, on either side, since both have the same nodes.
static NODES_IN_USE: RwLock<()> = RwLock::const_new(());

pub enum Side {
    Super,
    Tenant,
}

/// An administrator's [`Client`] for a new namespace.
pub struct Site {
    client: Client,
    undo: RefCell<Vec<Vec<String>>>,
    shared: Cell<Option<RwLockReadGuard<'static, ()>>>,
    exclusive: Cell<Option<RwLockWriteGuard<'static, ()>>>,
}

/// Runs a case, and cleans up after it however it ends.
pub async fn run_case(side: Side, case: impl AsyncFnOnce(&Site)) {
    needs!(Need::TwoNodes, Need::Program("coredns"));
    let cluster = match side {
        Side::Super => clusters::super_cluster().await,
        Side::Tenant => clusters::tenant().await,
    };
    let shared = Cell::new(Some(NODES_IN_USE.read().await));
    let client = new_namespace(cluster).await;
    let site = Site { client, undo: RefCell::default(), shared, exclusive: Cell::default() };
    let outcome = AssertUnwindSafe(case(&site)).catch_unwind().await;
    if outcome.is_err() {
        eprintln!("--- {}\n{}", site.namespace(), site.kubectl(&["get", "pods,events"]).output().await.stdout);
    }
    site.clean_up().await;
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

async fn new_namespace(cluster: &Client) -> Client {
    let client = cluster.within(&unique("case"));
    client.create(NAMESPACE, named(client.namespace())).await;
    client.wait_exists(SERVICE_ACCOUNT, "default").await;
    client
}

impl Site {
    /// Waits until no other case runs, and lets none start before this one has ended.
    pub async fn be_alone(&self) {
        drop(self.shared.take());
        self.exclusive.set(Some(NODES_IN_USE.write().await));
    }

    /// Has `kubectl` run with these arguments when the case ends. The last one given runs first.
    pub fn at_end(&self, arguments: &[&str]) {
        self.undo.borrow_mut().push(arguments.iter().map(ToString::to_string).collect());
    }

    /// Creates a cluster-scoped object that goes when the case ends.
    pub async fn create_global(&self, kind: Kind, object: Value) -> Value {
        let created = self.create(kind, object).await;
        self.at_end(&["delete", kind.plural, name(&created), "--ignore-not-found"]);
        created
    }

    /// A second namespace, which goes when the case ends.
    pub async fn neighbour(&self) -> Client {
        let client = new_namespace(self).await;
        self.at_end(&["delete", "namespace", client.namespace(), "--ignore-not-found", "--wait=false"]);
        client
    }

    /// A label or taint key, or a resource name, that no other case uses.
    pub fn key(&self) -> String {
        format!("example.com/{}", self.namespace())
    }

    /// Sets the label [`Site::key`] on a Node until the case ends.
    pub async fn label_node(&self, node: &str, value: &str) {
        self.at_end(&["label", "node", node, &format!("{}-", self.key())]);
        self.patch(NODE, node, json!({"metadata": {"labels": {self.key(): value}}})).await;
    }

    /// Waits until an object [`has`] these fields.
    pub async fn reach(&self, kind: Kind, name: &str, fields: Value) -> Value {
        eventually(format!("the {} {name} has {fields}", kind.name), async || {
            let object = self.try_get(kind, name).await?.ok_or("it does not exist")?;
            ensure(has(&object, &fields), format!("{}\n{}", object["spec"], object["status"])).map(|()| object)
        })
        .await
    }

    /// Waits until exactly `count` pods match a label selector, and each is Ready, is not ending and [`has`] `fields`.
    pub async fn ready_pods(&self, labels: &str, count: usize, fields: Value) -> Vec<Value> {
        eventually(format!("{count} pods with {labels} are Ready and have {fields}"), async || {
            let pods = self.try_list(POD, labels).await?;
            let fits = |pod| is_ready(pod) && has(pod, &fields) && pod["metadata"]["deletionTimestamp"].is_null();
            let seen = Vec::from_iter(pods.iter().map(|pod| (name(pod), fits(pod))));
            ensure(pods.len() == count && pods.iter().all(fits), format!("{seen:?}")).map(|()| pods)
        })
        .await
    }

    /// Creates a pod, and waits until it is Ready.
    pub async fn run(&self, pod: impl Into<Value>) -> Value {
        let created = self.create(POD, pod).await;
        self.wait(POD, name(&created), is_ready).await
    }

    /// Runs a pod once, to its successful end, and gives its first container's log.
    pub async fn output_of(&self, pod: Pod) -> String {
        let created = self.create(POD, pod.spec(json!({"restartPolicy": "Never"}))).await;
        self.reach(POD, name(&created), phase("Succeeded")).await;
        self.kubectl(&["logs", name(&created)]).run().await.trim().to_owned()
    }

    /// Runs a script in `POD` or `POD/CONTAINER`, through this cluster's API server.
    pub async fn try_exec(&self, target: &str, script: &str) -> Result<String, String> {
        let (pod, container) = target.split_once('/').unwrap_or((target, "app"));
        let output = self.kubectl(&["exec", pod, "-c", container, "--", "sh", "-c", script]).try_run().await?;
        Ok(output.trim().to_owned())
    }

    /// Like [`Site::try_exec`], and must succeed.
    pub async fn exec(&self, target: &str, script: &str) -> String {
        self.try_exec(target, script).await.unwrap_or_else(|error| panic!("{error}"))
    }

    /// Waits until each script prints what stands beside it, surrounding white space aside.
    pub async fn expect(&self, target: &str, table: &[(impl AsRef<str>, impl AsRef<str>)]) {
        const END: &str = "--end--";
        let all: String = table.iter().map(|(script, _)| format!("({}) 2>&1; echo {END}\n", script.as_ref())).collect();
        // Longer than usual, since a kubelet takes up to a minute and a half to renew a volume.
        eventually_within(Duration::from_secs(180), format!("{target} prints what is expected"), async || {
            let output = self.try_exec(target, &all).await?;
            ensure(output.matches(END).count() == table.len(), &output)?;
            let rows = table.iter().zip(output.split(END).map(str::trim));
            let rows = rows.map(|((script, expected), got)| (script.as_ref(), expected.as_ref(), got));
            let wrong = Vec::from_iter(rows.filter(|(_, expected, got)| expected != got));
            ensure(wrong.is_empty(), format!("(script, expected, got): {wrong:#?}"))
        })
        .await;
    }

    /// Ends once the pods are gone, since the next case may need what they hold on the nodes.
    async fn clean_up(&self) {
        let mut failures = Vec::new();
        for arguments in self.undo.take().into_iter().rev() {
            failures.extend(self.kubectl(&[]).args(arguments).try_run().await.err());
        }
        if std::env::var_os("E2E_KEEP").is_none() {
            self.delete(NAMESPACE, self.namespace()).await;
            eventually("the case's pods are gone", async || {
                let left = self.request(Method::DELETE, &self.path(POD), None).await?;
                ensure(items(&left["items"]).is_empty(), json!(Vec::from_iter(items(&left["items"]).iter().map(name))))
            })
            .await;
        }
        assert!(failures.is_empty(), "{failures:#?}");
    }
}

impl Deref for Site {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}
