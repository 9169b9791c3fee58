//! From a file's bytes to kube's `Kubeconfig`.
//!
//! `Kubeconfig::read_from` refuses files that kubectl reads: with a repeated key, a null or missing field, base64 in
//! several lines, or other text after the first document. It also panics on UTF-16 that is cut short.

use std::{collections::HashSet, path::Path};

use kube::config::{Kubeconfig, KubeconfigError};
use serde_json::{Value, json};

use super::{Cause, yaml};

/// The paths in it are relative to `file`.
pub(super) fn kubeconfig(bytes: &[u8], file: &Path) -> Result<Kubeconfig, Cause> {
    let text = decode(bytes).ok_or(Cause::Encoding)?;
    let typed = |mut document: Value| {
        normalize("", &mut document, file);
        serde_json::from_value::<Kubeconfig>(document).ok()
    };
    let config = match yaml::first_document(&text).ok().and_then(|(document, _)| typed(document)) {
        Some(config) => config,
        // kube can say on which line a file is wrong, and takes a name or a token that looks like a number.
        None => typed(json!(Kubeconfig::from_yaml(&text).map_err(syntax)?)).ok_or(Cause::Syntax(String::new()))?,
    };
    unique("cluster", config.clusters.iter().map(|named| &named.name))?;
    unique("user", config.auth_infos.iter().map(|named| &named.name))?;
    unique("context", config.contexts.iter().map(|named| &named.name))?;
    Ok(config)
}

fn unique<'a>(kind: &'static str, mut names: impl Iterator<Item = &'a String>) -> Result<(), Cause> {
    let mut seen = HashSet::new();
    names.find(|name| !seen.insert(*name)).map_or(Ok(()), |name| Err(Cause::Duplicate(kind, name.clone())))
}

/// Rewrites the value of `key` so that it means to kube what it means to kubectl, for which a null, an empty and a
/// missing field are the same.
fn normalize(key: &str, value: &mut Value, file: &Path) {
    if value.is_null() {
        *value = if ["args", "as-groups"].contains(&key) { json!("") } else { json!({}) };
    }
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| normalize(key, item, file)),
        Value::Object(fields) if key != "extension" => {
            fields.retain(|key, value| !value.is_null() && (value != "" || key == "password"));
            for (key, value) in fields.iter_mut() {
                match value {
                    Value::String(text) => normalize_text(key, text, file),
                    _ => normalize(key, value, file),
                }
            }
            for field in required_by_kube(key) {
                fields.entry(*field).or_insert(json!(""));
            }
        }
        _ => {}
    }
}

fn normalize_text(key: &str, text: &mut String, file: &Path) {
    let is_path = ["certificate-authority", "client-certificate", "client-key", "tokenFile"].contains(&key);
    // A bare command is looked up on PATH.
    if is_path || key == "command" && text.contains('/') {
        *text = file.with_file_name(&*text).to_string_lossy().into_owned();
    } else if key == "server" && !text.contains("://") {
        text.insert_str(0, "https://");
    } else if key.ends_with("-data") {
        text.retain(|character| !character.is_whitespace());
    }
}

fn required_by_kube(key: &str) -> &'static [&'static str] {
    match key {
        "clusters" | "users" | "contexts" | "auth-provider" => &["name"],
        "extensions" => &["name", "extension"],
        "env" => &["name", "value"],
        "context" => &["cluster"],
        _ => &[],
    }
}

/// The text of a file in UTF-8, or in UTF-16 with a byte-order mark, as PowerShell's `>` writes it.
pub(crate) fn decode(bytes: &[u8]) -> Option<String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    (!is_malformed && !text.contains('\0')).then(|| text.into_owned())
}

/// Keeps only the position: the parser's own message quotes the lines around it.
pub(super) fn syntax(error: KubeconfigError) -> Cause {
    Cause::Syntax(match error {
        KubeconfigError::Parse(error) => {
            error.location().map(|at| format!(" (line {}, column {})", at.line(), at.column())).unwrap_or_default()
        }
        _ => " (its kind or apiVersion differs from that of the document before)".to_owned(),
    })
}
