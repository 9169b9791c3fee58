//! The files in a control plane's Secret `pki`, and the kubeconfigs that are made from them.

use super::authority::{Authority, Pair, new_key, read_key};
use super::home::{Files, encoded};
use crate::command::Error;
use crate::translate::names::TenantName;
use serde_json::{Value, json};
use std::time::Duration;

/// Where the control plane's containers have the Secret.
const MOUNT: &str = "/pki";
/// Enough for the few requests of one command.
const ADMIN_LIFETIME: Duration = Duration::from_secs(600);
/// The file and the user of each client.
const CLIENTS: [(&str, &str); 4] = [
    ("kubelet-client", "kube-apiserver-kubelet-client"),
    ("controller-manager", "system:kube-controller-manager"),
    ("scheduler", "system:kube-scheduler"),
    ("syncer", "syncer"),
];

fn put(files: &mut Files, name: &str, (certificate, key): Pair) {
    files.extend([(format!("{name}.crt"), certificate), (format!("{name}.key"), key)]);
}

/// New certificates under the authorities that `files` has, which are made if it is empty. `hosts` are the API server's.
pub fn renew(mut files: Files, tenant: &TenantName, hosts: &[String], lifetime: Duration) -> Result<Files, Error> {
    // Only then: a new authority or signing key would lock out every pod.
    if files.is_empty() {
        put(&mut files, "ca", Authority::generate(&format!("{tenant}-ca"))?);
        files.insert("sa.key".into(), new_key()?.serialize_pem());
    }
    if !files.contains_key("front-proxy-ca.key") {
        put(&mut files, "front-proxy-ca", Authority::generate(&format!("{tenant}-front-proxy-ca"))?);
    }
    let (authority, front_proxy) = (Authority::read(&files, "ca")?, Authority::read(&files, "front-proxy-ca")?);
    let public = read_key(files.get("sa.key").map_or("", String::as_str))?.public_key_pem();
    files.insert("sa.pub".into(), public);
    put(&mut files, "apiserver", authority.issue("kube-apiserver", None, hosts, lifetime)?);
    put(&mut files, "front-proxy", front_proxy.issue("front-proxy", None, &[], lifetime)?);
    for (name, user) in CLIENTS {
        put(&mut files, name, authority.issue(user, None, &[], lifetime)?);
    }
    for name in ["controller-manager", "scheduler"] {
        // A client reads files again when they are renewed, and never a certificate within its kubeconfig.
        let user =
            json!({"client-certificate": format!("{MOUNT}/{name}.crt"), "client-key": format!("{MOUNT}/{name}.key")});
        let config = kubeconfig(tenant.as_str(), "https://127.0.0.1:6443", &authority.certificate, user);
        files.insert(format!("{name}.kubeconfig"), config.to_string());
    }
    Ok(files)
}

/// One cluster, one user and one context, all of this name.
pub fn kubeconfig(name: &str, server: &str, authority: &str, user: Value) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Config", "current-context": name,
        "clusters": [{"name": name, "cluster": {"server": server, "certificate-authority-data": encoded(authority)}}],
        "users": [{"name": name, "user": user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
    })
}

fn with_pair(server: &str, authority: &str, certificate: &str, key: &str) -> Value {
    let user = json!({"client-certificate-data": encoded(certificate), "client-key-data": encoded(key)});
    kubeconfig("tenant", server, authority, user)
}

pub fn for_syncer(files: &Files, server: &str) -> Value {
    let [authority, certificate, key] =
        ["ca.crt", "syncer.crt", "syncer.key"].map(|it| files.get(it).map_or("", String::as_str));
    with_pair(server, authority, certificate, key)
}

/// It cannot be revoked, so it is never given to anybody.
pub fn for_brief_administration(authority: &Authority, server: &str) -> Result<Value, Error> {
    let (certificate, key) = authority.issue("syncer-admin", Some("system:masters"), &[], ADMIN_LIFETIME)?;
    Ok(with_pair(server, &authority.certificate, &certificate, &key))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_renewal_replaces_every_certificate_and_never_an_authority() {
        let renew = |files| renew(files, &"acme".parse().unwrap(), &["10.0.0.1".into()], Duration::from_secs(60));
        let first = renew(Files::new()).unwrap();
        let second = renew(first.clone()).unwrap();
        let same =
            Vec::from_iter(first.keys().filter(|key| first[*key] == second[*key] && !key.ends_with("kubeconfig")));
        assert_eq!(same, ["ca.crt", "ca.key", "front-proxy-ca.crt", "front-proxy-ca.key", "sa.key", "sa.pub"]);
        for lost in ["ca.key", "sa.key"] {
            let mut damaged = first.clone();
            damaged.remove(lost);
            assert!(renew(damaged).is_err(), "{lost}");
        }
    }
}
