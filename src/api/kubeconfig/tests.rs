use std::{fs, path::Path};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{profile::Files, *};

const SECRET: &str = "hunter2";

/// A directory with a certificate, its key, another key and a token.
fn directory() -> TempDir {
    let directory = TempDir::new().unwrap();
    let pair = rcgen::generate_simple_self_signed(["one".to_owned()]).unwrap();
    for (name, content) in [
        ("cert.pem", pair.cert.pem()),
        ("key.pem", pair.signing_key.serialize_pem()),
        ("other.pem", rcgen::KeyPair::generate().unwrap().serialize_pem()),
        ("token", "from-file\r\n".to_owned()),
        ("empty", String::new()),
    ] {
        fs::write(directory.path().join(name), content).unwrap();
    }
    directory
}

fn config(cluster: Value, user: Value) -> Value {
    let mut full = json!({"server": "https://one:6443", "certificate-authority": "cert.pem"});
    full.as_object_mut().unwrap().extend(cluster.as_object().unwrap().clone());
    json!({
        "current-context": "a",
        "contexts": [
            {"name": "a", "context": {"cluster": "c", "user": "u"}},
            {"name": "b", "context": {"cluster": "c", "user": "u", "namespace": "ops"}},
        ],
        "clusters": [{"name": "c", "cluster": full}],
        "users": [{"name": "u", "user": user}],
    })
}

fn source(directory: &Path, context: Option<&str>) -> Source {
    Source { side: Side::Tenant, path: Some(directory.join("config")), context: context.map(Into::into) }
}

async fn open(content: impl AsRef<[u8]>, context: Option<&str>) -> Result<Access, String> {
    let directory = directory();
    fs::write(directory.path().join("config"), content).unwrap();
    let profile = Profile::load(&source(directory.path(), context)).map_err(|error| error.to_string())?;
    Access::new(&profile).await.map_err(|error| error.to_string())
}

async fn access(cluster: Value, user: Value) -> Access {
    open(config(cluster, user).to_string(), None).await.unwrap()
}

fn shell(script: &str) -> Value {
    json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", script]}})
}

#[tokio::test]
async fn reads_every_encoding_that_kubectl_does() {
    let yaml = "current-context: é\r\ncontexts:\r\n- name: é\r\n  context: {cluster: c, user: u}\r\n\
        clusters: [{name: c, cluster: {server: 'https://one:6443', certificate-authority: cert.pem}}]\r\n\
        users:\r\n- name: u\r\n  user:\r\n    token: abc\r\n";
    let json = serde_json::to_string_pretty(&config(json!({}), json!({"token": "abc"}))).unwrap().replace("  ", "\t");
    for text in [yaml, &json] {
        let marked = format!("\u{feff}{text}");
        let utf16 = |bytes: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
        for content in [text.into(), marked.clone().into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
            let access = open(content, None).await.unwrap();
            assert_eq!(access.server, "https://one:6443/");
            assert_eq!(access.headers["authorization"], "Bearer abc");
        }
    }
}

#[tokio::test]
async fn named_files_may_be_utf16_or_have_a_comment_in_another_encoding() {
    let directory = directory();
    let at = |name| directory.path().join(name);
    fs::write(at("token"), Vec::from_iter("\u{feff}abc\r\n".encode_utf16().flat_map(u16::to_le_bytes))).unwrap();
    fs::write(at("cert.pem"), [b"# Z\xfcrich\n", &fs::read(at("cert.pem")).unwrap()[..]].concat()).unwrap();
    let user = json!({"tokenFile": at("token"), "client-certificate": at("cert.pem"), "client-key": at("key.pem")});
    let access = access(json!({"certificate-authority": at("cert.pem")}), user).await;
    assert_eq!(access.headers["authorization"], "Bearer abc");
    assert!(access.tls.unwrap().1.client_auth_cert_resolver.has_certs());
}

#[tokio::test]
async fn takes_repeated_keys_and_null_or_missing_fields() {
    let yaml = "
        current-context: unfinished
        contexts: [{name: unfinished, context: {}}, {name: a, context: {cluster: c, user: u}}]
        clusters: [{name: c, cluster: {server: 'https://one', certificate-authority: cert.pem}}]
        users:
        - {name: u, user: {token: abc}}
        - user: {exec: {command: x, provideClusterInfo: null, interactiveMode: ''}, auth-provider: {config: null}}
        extensions: [{name: x}]
        current-context: a";
    assert_eq!(open(yaml, None).await.unwrap().headers["authorization"], "Bearer abc");
}

#[tokio::test]
async fn a_bare_number_may_be_a_name_and_keeps_its_spelling() {
    let yaml = "
        current-context: 1
        contexts: [{name: 1, context: {cluster: c, user: u, namespace: 007}}]
        clusters: [{name: c, cluster: {server: one, certificate-authority: cert.pem}}]
        users: [{name: u, user: {token: 0123}}]";
    let access = open(yaml, None).await.unwrap();
    assert_eq!(access.namespace, "007");
    assert_eq!(access.headers["authorization"], "Bearer 0123");
}

#[tokio::test]
async fn the_context_flag_overrides_the_current_context() {
    let text = config(json!({}), json!({})).to_string();
    assert_eq!(open(&text, None).await.unwrap().namespace, "default");
    assert_eq!(open(&text, Some("b")).await.unwrap().namespace, "ops");
}

#[tokio::test]
async fn chooses_among_credentials_as_kubectl_does() {
    for (user, header) in [
        (json!({"tokenFile": "token", "token": "inline"}), "Bearer from-file"),
        (json!({"tokenFile": "missing", "token": "inline"}), "Bearer inline"),
        (
            json!({"token": "inline\n", "tokenFile": "", "username": "", "password": "", "client-key-data": ""}),
            "Bearer inline",
        ),
        (json!({"token": "inline", "exec": {"command": "false"}}), "Bearer inline"),
        (json!({"username": "a", "password": "b"}), "Basic YTpi"),
        (json!({"username": "a", "password": ""}), "Basic YTo="),
        (json!({"username": "a", "token": "inline"}), "Bearer inline"),
        (json!({"auth-provider": {"name": "oidc", "config": {"id-token": "id"}}}), "Bearer id"),
    ] {
        assert_eq!(access(json!({}), user).await.headers["authorization"], header);
    }
    let headers = access(json!({}), json!({"as": "x", "as-groups": ["g", "h"]})).await.headers;
    assert_eq!(headers.get_all("impersonate-group").iter().collect::<Vec<_>>(), ["g", "h"]);
    let in_the_clear = access(json!({"server": "http://one:8001"}), json!({"token": SECRET})).await;
    assert!(!in_the_clear.headers.contains_key("authorization"));
}

#[tokio::test]
async fn takes_wrapped_base64_and_a_server_without_a_scheme() {
    let pem = rcgen::generate_simple_self_signed(["one".to_owned()]).unwrap().cert.pem();
    let mut wrapped = STANDARD.encode(pem);
    wrapped.insert_str(76, "\r\n");
    let cluster = json!({"server": "one:6443", "certificate-authority": "", "certificate-authority-data": wrapped});
    assert_eq!(access(cluster, json!({})).await.server, "https://one:6443/");
}

#[tokio::test]
async fn a_plugin_gets_its_variables_and_the_cluster() {
    let mut user = shell(
        r#"case $KUBERNETES_EXEC_INFO in *'"server":"https://one:6443"'*)
        printf '{"status": {"token": "%s", "expirationTimestamp": "2100-01-01T01:00:00+01:00"}}' "$WHO"; esac"#,
    );
    user["exec"]["env"] = json!([{"name": "WHO", "value": "me"}]);
    user["exec"]["provideClusterInfo"] = true.into();
    let access = access(json!({}), user).await;
    assert_eq!(access.headers["authorization"], "Bearer me");
    assert_eq!(access.expiry.unwrap().to_string(), "2100-01-01T00:00:00Z");
}

#[tokio::test]
async fn an_error_names_the_file_the_cause_and_the_flag_but_no_secret() {
    let cluster = |fields| config(fields, json!({"token": SECRET})).to_string().into_bytes();
    let user = |fields| config(json!({}), fields).to_string().into_bytes();
    let valid = String::from_utf8(cluster(json!({}))).unwrap();
    for (content, cause) in [
        (Vec::new(), "defines no context"),
        (b"\xff\xfe\x41".to_vec(), "neither UTF-8 nor UTF-16"),
        (format!("users:\n- name: u\n  user: {SECRET}\n").into(), "line 3"),
        (format!("users:\n- name: u\n  user: {{token: {SECRET}\n").into(), "not a valid kubeconfig"),
        (SECRET.into(), "not a valid kubeconfig"),
        (valid.replace(r#"context":"a""#, r#"context":"""#).into(), r#"no current-context (its contexts: "a", "b")"#),
        (valid.replace(r#"context":"a""#, r#"context":"z""#).into(), r#"no context "z""#),
        (valid.replace(r#""user":"u""#, r#""user":"v""#).into(), r#"the user "v""#),
        (valid.replace(r#""cluster":"c""#, r#""cluster":"d""#).into(), r#"the cluster "d""#),
        (valid.replace(r#""name":"b""#, r#""name":"a""#).into(), r#"the context "a" twice"#),
        (cluster(json!({"server": ""})), "has no server"),
        (cluster(json!({"server": "https://one:99999"})), "server is not a URL"),
        (cluster(json!({"server": "ftp://one"})), "server is not a URL"),
        (cluster(json!({"server": format!("https://a:{SECRET}@one")})), "has a user name"),
        (cluster(json!({"proxy-url": format!("ftp://a:{SECRET}@proxy")})), "proxy-url"),
        (cluster(json!({"tls-server-name": "a b"})), "tls-server-name"),
        (cluster(json!({"certificate-authority": "missing"})), "cannot read its certificate-authority"),
        (cluster(json!({"certificate-authority": "token"})), "certificate-authority holds no PEM"),
        (cluster(json!({"insecure-skip-tls-verify": true})), "has both"),
        (user(json!({"client-key-data": format!("{SECRET}!")})), "client-key data is not base64"),
        (user(json!({"client-certificate": "cert.pem"})), "has no client-key"),
        (user(json!({"client-certificate": "cert.pem", "client-key": "cert.pem"})), "not an unencrypted PEM key"),
        (user(json!({"client-certificate": "cert.pem", "client-key": "other.pem"})), "does not belong"),
        (user(json!({"token": format!("{SECRET}\nmore")})), "token has a line break"),
        (user(json!({"tokenFile": "empty"})), "tokenFile is empty"),
        (user(json!({"exec": {"command": "./missing", "installHint": "Get\nit."}})), "Get it."),
        (user(shell(&format!("echo {SECRET}; exit 3"))), "failed (exit status: 3)"),
        (user(shell(&format!(r#"echo '{{"status": "{SECRET}"}}'"#))), "did not print an ExecCredential"),
        (user(shell(r#"echo '{"status": {}}'"#)), "neither a token nor"),
    ] {
        let message = open(content, None).await.err().expect(cause);
        let is_complete = message.contains("/config: ") && message.contains(cause) && message.contains("--tenant-");
        assert!(is_complete && !message.contains(SECRET) && !message.contains('\n'), "{cause}: {message}");
    }
}

#[test]
fn a_list_of_files_is_merged_and_the_first_wins() {
    let directory = directory();
    let paths = ["missing", "first", "second"].map(|name| directory.path().join(name));
    fs::write(&paths[1], "current-context: ''\nclusters: [{name: c, cluster: {server: 'https://first'}}]").unwrap();
    fs::write(&paths[2], config(json!({}), json!({})).to_string()).unwrap();
    let merged = profile::merge(Side::Super, &paths, &mut Files::default()).unwrap();
    assert_eq!(merged.current_context.as_deref(), Some("a"));
    assert_eq!(merged.clusters[0].cluster.as_ref().unwrap().server.as_deref(), Some("https://first"));

    let message = profile::merge(Side::Super, &paths[..1], &mut Files::default()).unwrap_err().to_string();
    assert!(message.contains("missing: No such file") && message.ends_with("--super-kubeconfig"), "{message}");
}

#[test]
fn only_new_content_in_a_file_that_is_used_counts_as_a_change() {
    let directory = directory();
    let write = |name, content: &str| fs::write(directory.path().join(name), content).unwrap();
    write("config", &config(json!({}), json!({"tokenFile": "token"})).to_string());
    let profile = Profile::load(&source(directory.path(), None)).unwrap();
    write("token", "from-file\r\n");
    write("key.pem", "not used");
    assert!(!profile.changed());
    write("token", "newer");
    assert!(profile.changed());
}
