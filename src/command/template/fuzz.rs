//! A template is refused with a message, or gives objects that are named, have no namespace, and are no Secrets.

use super::parse::objects;
use crate::translate::Rules;

/// The bytes are the file.
pub fn fuzz(bytes: &[u8]) {
    let tenant = Rules::example().tenant;
    let Ok(read) = objects(bytes, &tenant) else { return };
    for object in read {
        assert!(object["metadata"]["name"].is_string() && object["metadata"].get("namespace").is_none(), "{object}");
        assert!(!(object["apiVersion"] == "v1" && object["kind"] == "Secret"), "{object}");
    }
}
