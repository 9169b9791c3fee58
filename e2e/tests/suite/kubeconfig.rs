//! Kubeconfigs in every form that kubectl reads, and credentials that change while the syncer runs.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use base64::prelude::*;
use e2e::backend::backend;
use e2e::command::Command;
use e2e::prelude::*;
use e2e::syncer::Launch;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

/// A directory with a cluster's authority as `ca.crt`, for kubeconfigs that name files beside them.
struct Folder {
    path: PathBuf,
    server: String,
}

impl Folder {
    fn new(cluster: &Cluster) -> Self {
        let server = format!("https://{}", cluster.kubeconfig().address());
        let folder = Self { path: backend().directory().join(unique("kubeconfigs")), server };
        fs::create_dir(&folder.path).unwrap();
        folder.write("ca.crt", cluster.kubeconfig().ca());
        folder
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.path.join(name), content).unwrap();
        self.path.join(name)
    }

    fn config(&self, cluster: Value, user: Value) -> Value {
        let cluster = merged(json!({"server": self.server, "certificate-authority": "ca.crt"}), cluster);
        json!({
            "current-context": "main",
            "contexts": [{"name": "main", "context": {"cluster": "c", "user": "u"}}, {"name": "nobody", "context": {"cluster": "c"}}],
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": "u", "user": user}],
        })
    }
}

/// Makes a ServiceAccount with every right, and gives its token.
async fn account(cluster: &Cluster, name: &str) -> String {
    let default = cluster.within("default");
    default.create(SERVICE_ACCOUNT, named(name)).await;
    grant(cluster, name, json!({"kind": "ServiceAccount", "name": name, "namespace": "default"})).await;
    default.kubectl(&["create", "token", name]).run().await
}

async fn grant(cluster: &Cluster, binding: &str, subject: Value) {
    let fields = json!({"roleRef": {"kind": "ClusterRole", "name": "cluster-admin"}, "subjects": [subject]});
    cluster.create(CLUSTER_ROLE_BINDING, merged(named(binding), fields)).await;
}

/// A new pod needs a TokenRequest, so a watch that is still open under old credentials is not enough.
async fn assert_syncs(ns: &Namespace) {
    let name = unique("probe");
    ns.tenant.create(POD, pod(&name).unschedulable()).await;
    ns.super_.wait_exists(POD, &name).await;
}

/// An HTTP proxy that wants the login `me:p@ss`, and alone knows where `tenant.invalid` is.
async fn proxy_to(server: &str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, server) = (format!("http://me:p%40ss@{}", listener.local_addr().unwrap()), server.to_owned());
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let server = server.clone();
            tokio::spawn(async move {
                let (mut client, mut head) = (BufReader::new(client), String::new());
                while client.read_line(&mut head).await? > 2 {}
                assert!(
                    head.starts_with("CONNECT tenant.invalid:443 ")
                        && head.contains(&BASE64_STANDARD.encode("me:p@ss"))
                );
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(server).await?).await
            });
        }
    });
    url
}

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[tokio::test]
async fn every_form_that_kubectl_reads_works_and_credentials_rotate() {
    let rig = Rig::private(PlaneSpec::default()).await;
    let (ns, folder) = (rig.namespace("forms").await, Folder::new(&rig.tenant));
    forms(&rig, &ns, &folder).await;
    rotation_of_a_mounted_secret(&rig, &ns, &folder).await;
    rotation_of_a_token_file(&rig, &ns, &folder).await;
}

async fn forms(rig: &Rig, ns: &Namespace, folder: &Folder) {
    let token = account(&rig.tenant, "forms").await;
    let (certificate, key) = rig.tenant.syncer_kubeconfig().identity();
    let pem = |bytes| String::from_utf8_lossy(bytes).into_owned();
    let plugin = |name: &str, status: Value| {
        let version = "client.authentication.k8s.io/v1";
        let output =
            folder.write(name, json!({"apiVersion": version, "kind": "ExecCredential", "status": status}).to_string());
        json!({"exec": {"apiVersion": version, "command": "./bin/cat", "args": [output], "interactiveMode": "Never"}})
    };
    symlink("/bin", folder.path.join("bin")).unwrap();
    folder.write("token", &token);
    folder.write("user.crt", pem(&certificate).replace('\n', "\r\n"));
    folder.write("user.key", &key);
    let files = json!({"client-certificate": "user.crt", "client-key": "./user.key"});
    let proxy = proxy_to(rig.tenant.kubeconfig().address()).await;
    let proxied = json!({"server": "https://tenant.invalid", "tls-server-name": "kubernetes", "proxy-url": proxy});
    let from_plugin = json!({"clientCertificateData": pem(&certificate), "clientKeyData": pem(&key)});
    let yaml = rig.tenant.kubectl(&["config", "view", "--raw"]).run().await.replace('\n', "\r\n");
    let json = |cluster, user| folder.config(cluster, user).to_string().into_bytes();

    for (name, content) in [
        ("bom-crlf", format!("\u{feff}{yaml}").into_bytes()),
        ("utf-16", utf16(&yaml)),
        ("relative-paths", json(json!({}), files.clone())),
        ("token-file-by-proxy", json(proxied, json!({"tokenFile": "token"}))),
        ("plugin-token", json(json!({}), plugin("token.json", json!({"token": token.trim()})))),
        ("plugin-certificate", json(json!({}), plugin("certificate.json", from_plugin))),
    ] {
        let path = folder.write(name, content);
        Command::new("kubectl").args(["get", "--raw=/api/v1/nodes"]).env("KUBECONFIG", &path).run().await;
        let _syncer = rig.syncer().tenant_kubeconfig(&path).start().await;
        assert_syncs(ns).await;
    }

    // Contexts by flag, and the super cluster from a list in $KUBECONFIG whose first file has the wrong one.
    let contexts = merged(folder.config(json!({}), files), json!({"current-context": "nobody"}));
    let contexts = folder.write("contexts", contexts.to_string());
    let super_ = rig.super_.syncer_kubeconfig().edited(|config| config["contexts"][0]["name"] = "host".into());
    let list = std::env::join_paths([&folder.path.join("missing"), &contexts, super_.path()]).unwrap();
    let api_address = format!("--tenant-api-address={}", rig.tenant.kubeconfig().address());
    let launch =
        Launch::default().tenant_name(&rig.name).tenant_kubeconfig(&contexts).env("KUBECONFIG", list.to_str().unwrap());
    let _syncer = launch.flags([&api_address, "--tenant-context=main", "--super-context=host"]).start().await;
    assert_syncs(ns).await;
}

/// As a kubelet updates a volume: a new directory, and one symlink swapped.
fn mount(folder: &Folder, content: &[u8]) -> PathBuf {
    let (generation, at) = (unique("generation"), |name: &str| folder.path.join(name));
    fs::create_dir(at(&generation)).unwrap();
    folder.write(&format!("{generation}/value"), content);
    symlink(&generation, at("..next")).unwrap();
    fs::rename(at("..next"), at("..data")).unwrap();
    if !at("value").exists() {
        symlink(Path::new("..data/value"), at("value")).unwrap();
    }
    at("value")
}

async fn rotation_of_a_mounted_secret(rig: &Rig, ns: &Namespace, folder: &Folder) {
    let user = async |name| {
        grant(&rig.tenant, name, json!({"kind": "User", "name": name})).await;
        fs::read(rig.tenant.add_user(name, &[]).await.path()).unwrap()
    };
    let (old, new) = (user("old").await, user("new").await);
    let mut syncer = rig.syncer().tenant_kubeconfig(&mount(folder, &old)).start().await;

    mount(folder, &new[..new.len() - 40]);
    let warning = syncer.wait_log("keeping the previous credentials").await;
    assert!(warning.contains("WARN") && warning.contains("/value: it is not a valid kubeconfig"), "{warning}");
    assert_syncs(ns).await;

    let audit = rig.tenant.audit_of("new");
    mount(folder, &new);
    rig.tenant.delete(CLUSTER_ROLE_BINDING, "old").await;
    syncer.wait_log("loaded the changed tenant credentials").await;
    assert_syncs(ns).await;
    eventually("the new user writes", async || ensure(!audit.writes().is_empty(), "no write")).await;
    assert!(!syncer.log().contains("LS0tLS1CRUdJTi"), "the log has PEM in base64");
}

async fn rotation_of_a_token_file(rig: &Rig, ns: &Namespace, folder: &Folder) {
    let (old, new) = (account(&rig.tenant, "old-token").await, account(&rig.tenant, "new-token").await);
    folder.write("token", &old);
    let config = folder.write("rotating", folder.config(json!({}), json!({"tokenFile": "token"})).to_string());
    let syncer = rig.syncer().tenant_kubeconfig(&config).start().await;
    rig.tenant.delete(CLUSTER_ROLE_BINDING, "old-token").await;
    folder.write("token", &new);
    assert_syncs(ns).await;
    assert!(!syncer.log().contains(old.trim()) && !syncer.log().contains(new.trim()));
}

#[tokio::test]
async fn a_bad_kubeconfig_ends_the_start_with_one_message() {
    let folder = Folder::new(&Cluster::shared_super().await);
    let valid = folder.write("valid", folder.config(json!({}), json!({})).to_string());
    let malformed = folder.write("malformed", "users:\n- name: u\n  user: {token: hunter2\n");
    let launch = |tenant: &Path, super_: &Path| Launch::default().tenant_kubeconfig(tenant).super_kubeconfig(super_);
    for (launch, expected) in [
        (launch(&folder.path.join("missing"), &valid), ["/missing: No such file", "--tenant-kubeconfig"]),
        (launch(&valid, &malformed), ["/malformed: it is not a valid kubeconfig", "--super-kubeconfig"]),
        (
            launch(&valid, &valid).flag("--tenant-context=typo"),
            [r#"its contexts: "main", "nobody""#, "--tenant-context"],
        ),
    ] {
        let output = launch.command(&[]).output().await;
        let message = output.stdout + &output.stderr;
        assert!(output.code.is_some_and(|code| code != 0) && message.lines().count() == 1, "{message}");
        assert!(expected.iter().all(|part| message.contains(part)) && !message.contains("hunter2"), "{message}");
    }
}
