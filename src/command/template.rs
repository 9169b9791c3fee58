//! `--namespace-template`: the operator's objects for every super namespace.

#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzz;
mod parse;

use super::Error;
use super::connect::patiently;
use crate::api::{Cluster, Kind};
use crate::kinds::namespace;
use crate::translate::Rules;
use crate::translate::json::text;
use serde_json::Value;
use std::io::Read;
use std::path::Path;

/// Far above any real template; stops a device or a disk image given by mistake.
const MAX_FILE_BYTES: u64 = 16 << 20;

/// Reads the file, and looks each object's kind up in the super cluster.
pub async fn load(super_: &Cluster, rules: &Rules, path: Option<&Path>) -> Result<Vec<(Kind, Value)>, Error> {
    let Some(path) = path else { return Ok(Vec::new()) };
    let refuse = |problem: String| Error::Flag { flag: format!("--namespace-template {}", path.display()), problem };
    let bytes = read(path).map_err(|error| refuse(format!("cannot read it: {error}")))?;
    let mut template = Vec::new();
    for object in parse::objects(&bytes, &rules.tenant).map_err(|error| refuse(error.to_string()))? {
        let (version, kind) = (text(&object["apiVersion"]), text(&object["kind"]));
        match patiently(super_, || super_.find_kind(version, kind)).await? {
            Some(offered) if offered.namespaced => template.push((offered.kind, object)),
            Some(_) => return Err(refuse(format!("a {kind} is cluster-scoped, so it cannot go into a namespace"))),
            None => {
                let fix = "Check both against `kubectl api-resources`";
                return Err(refuse(format!("the super cluster has no kind {kind:?} in {version:?}. {fix}")));
            }
        }
    }
    for (kind, object) in &template {
        if let Some(objection) = objection(super_, rules, *kind, object).await {
            return Err(refuse(format!("the {kind} {} is refused: {objection}", object["metadata"]["name"])));
        }
    }
    Ok(template)
}

/// Why a changed object is invalid, tried in a namespace that exists already. No namespace takes new copies until it
/// has the whole template, so this replica must not replace one that works.
async fn objection(super_: &Cluster, rules: &Rules, kind: Kind, object: &Value) -> Option<String> {
    let place = rules.tenant.namespace("default");
    let desired = namespace::stamp(rules, kind, object, &place);
    let live = super_.get(kind, &place, text(&desired["metadata"]["name"])).await.ok()?;
    let stamp = |object: &Value| object["metadata"]["annotations"][namespace::STAMP].clone();
    if live.and_then(|live| live.value().ok()).is_some_and(|live| stamp(&live) == stamp(&desired)) {
        return None;
    }
    let error = super_.rehearse_create(kind, &place, &desired).await.err()?;
    error.answer().filter(|answer| matches!(answer.code, 400 | 422)).map(|answer| answer.message.clone())
}

fn read(path: &Path) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if std::fs::File::open(path)?.take(MAX_FILE_BYTES).read_to_end(&mut bytes)? as u64 == MAX_FILE_BYTES {
        return Err(std::io::ErrorKind::FileTooLarge.into());
    }
    Ok(bytes)
}
