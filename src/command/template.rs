//! `--namespace-template`: the operator's objects for every super namespace.

mod parse;

use super::Error;
use super::connect::patiently;
use crate::api::{Cluster, Kind};
use crate::translate::json::text;
use crate::translate::names::TenantName;
use serde_json::Value;
use std::io::Read;
use std::path::Path;

/// Far above any real template; stops a device or a disk image given by mistake.
const MAX_FILE_BYTES: u64 = 16 << 20;

/// Reads the file, and looks each object's kind up in the super cluster.
pub async fn load(host: &Cluster, tenant: &TenantName, path: Option<&Path>) -> Result<Vec<(Kind, Value)>, Error> {
    let Some(path) = path else { return Ok(Vec::new()) };
    let refuse = |problem: String| Error::Flag { flag: format!("--namespace-template {}", path.display()), problem };
    let bytes = read(path).map_err(|error| refuse(format!("cannot read it: {error}")))?;
    let mut template = Vec::new();
    for object in parse::objects(&bytes, tenant).map_err(|error| refuse(error.to_string()))? {
        let (version, kind) = (text(&object["apiVersion"]), text(&object["kind"]));
        match patiently(host, || host.find_kind(version, kind)).await? {
            Some(offered) if offered.namespaced => template.push((offered.kind, object)),
            Some(_) => return Err(refuse(format!("a {kind} is cluster-scoped, so it cannot go into a namespace"))),
            None => {
                let fix = "Check both against `kubectl api-resources`";
                return Err(refuse(format!("the super cluster has no kind {kind:?} in {version:?}. {fix}")));
            }
        }
    }
    Ok(template)
}

fn read(path: &Path) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if std::fs::File::open(path)?.take(MAX_FILE_BYTES).read_to_end(&mut bytes)? as u64 == MAX_FILE_BYTES {
        return Err(std::io::ErrorKind::FileTooLarge.into());
    }
    Ok(bytes)
}
