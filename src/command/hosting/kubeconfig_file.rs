//! Adds a context to a user's kubeconfig, and leaves the rest of it as it is.

use crate::api::kubeconfig::{decode, default_paths};
use crate::command::Error;
use crate::translate::json::{array, at, find, items, put, text};
use serde_json::{Value, json};
use serde_saphyr::DuplicateKeyPolicy;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use tempfile::NamedTempFile;

/// The name of a context's extension that says from which context it was made.
const EXTENSION: &str = "syncer";

/// The file that kubectl would write to.
pub fn default_path() -> PathBuf {
    let paths = default_paths();
    paths.iter().find(|path| path.exists()).or(paths.first()).cloned().unwrap_or_default()
}

/// Null for a file that is missing or empty.
fn read(path: &Path) -> Result<Value, String> {
    let bytes = match std::fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Value::Null),
        bytes => bytes.map_err(|error| error.to_string())?,
    };
    let options = serde_saphyr::options! { duplicate_keys: DuplicateKeyPolicy::LastWins, strict_booleans: true };
    let content = decode(&bytes).ok_or("it is neither UTF-8 nor UTF-16 with a byte-order mark")?;
    // The parser's own message would quote the file's keys.
    let documents: Vec<Value> = serde_saphyr::from_multiple_with_options(&content, options).map_err(|error| {
        format!(
            "it is not valid YAML or JSON{}",
            error.location().map(|at| format!(" (line {})", at.line())).unwrap_or_default()
        )
    })?;
    let is_kubeconfig = |it: &Value| it["kind"] == "Config" || it.get("contexts").is_some() || *it == json!({});
    match &documents[..] {
        [] => Ok(Value::Null),
        [config] if is_kubeconfig(config) => Ok(config.clone()),
        _ => Err("it is not one kubeconfig".into()),
    }
}

/// The current context, or the one from which `syncer connect` has made that.
pub fn super_context(path: Option<&Path>) -> Option<String> {
    let paths = path.map_or_else(default_paths, |path| vec![path.into()]);
    // A pipe can be read only once.
    let configs = Vec::from_iter(paths.iter().filter(|path| path.is_file()).filter_map(|path| read(path).ok()));
    let current = configs.iter().map(|config| &config["current-context"]).find(|name| !text(name).is_empty())?;
    let context = configs.iter().find_map(|config| find(&config["contexts"], "name", current))?;
    let origin =
        find(&context["context"]["extensions"], "name", &EXTENSION.into()).map(|it| &it["extension"]["super-context"]);
    Some(text(origin.unwrap_or(current)).into())
}

/// Records in a kubeconfig of one context from which context it was made.
pub fn note_origin(config: &mut Value, super_context: &str) {
    config["contexts"][0]["context"]["extensions"] =
        json!([{"name": EXTENSION, "extension": {"super-context": super_context}}]);
}

fn merged(mut config: Value, addition: &Value) -> Value {
    for list in ["clusters", "users", "contexts"] {
        let entries = array(at(&mut config, list));
        entries.retain(|entry| find(&addition[list], "name", &entry["name"]).is_none());
        entries.extend(items(&addition[list]).iter().cloned());
    }
    ["apiVersion", "kind", "current-context"].iter().for_each(|field| put(&mut config, field, addition[field].clone()));
    config
}

/// The file is replaced whole, so a failure leaves it as it was. Only its owner can read it afterwards.
pub fn merge_into(path: &Path, addition: &Value) -> Result<(), Error> {
    let attempt = || -> Result<(), Box<dyn std::error::Error>> {
        let content = serde_saphyr::to_string(&merged(read(path)?, addition))?;
        // A link stays a link.
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let directory = path.parent().ok_or("it is no file")?;
        std::fs::create_dir_all(directory)?;
        let mut file = NamedTempFile::new_in(directory)?;
        file.write_all(content.as_bytes())?;
        file.as_file().sync_all()?;
        Ok(file.persist(&path).map(drop)?)
    };
    attempt().map_err(|error| {
        Error::Refused(format!("cannot add to {}: {error}. Name another file with --output", path.display()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::command::hosting::credentials::kubeconfig;

    #[test]
    fn a_merge_keeps_all_else_and_remembers_the_way_back() {
        let file = NamedTempFile::new().unwrap();
        let own = "\u{feff}contexts: [{name: prod, context: {cluster: c, new: '012'}}]\r\nusers: null\r\ncurrent-context: prod\r\n";
        std::fs::write(&file, own).unwrap();
        for token in ["first", "second"] {
            let mut addition = kubeconfig("syncer-acme", "https://a", "", json!({"token": token}));
            note_origin(&mut addition, &super_context(Some(file.path())).unwrap());
            merge_into(file.path(), &addition).unwrap();
        }
        let config = read(file.path()).unwrap();
        assert_eq!(config["contexts"][0], json!({"name": "prod", "context": {"cluster": "c", "new": "012"}}));
        assert_eq!(config["users"], json!([{"name": "syncer-acme", "user": {"token": "second"}}]));
        assert_eq!(
            (text(&config["current-context"]), super_context(Some(file.path())).unwrap()),
            ("syncer-acme", "prod".into())
        );
    }

    #[test]
    fn another_file_is_never_overwritten() {
        let file = NamedTempFile::new().unwrap();
        for content in ["replicas: 2", "notes", "kind: Config\n---\nkind: Config", "contexts: ["] {
            std::fs::write(&file, content).unwrap();
            assert!(merge_into(file.path(), &json!({})).is_err(), "{content}");
            assert_eq!(std::fs::read_to_string(&file).unwrap(), content);
        }
    }
}
