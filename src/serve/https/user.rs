//! A caller, as the tenant knows it.

use serde::Deserialize;
use serde_json::Value;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct User {
    pub username: String,
    pub groups: Vec<String>,
    pub uid: String,
    pub extra: Value,
}
