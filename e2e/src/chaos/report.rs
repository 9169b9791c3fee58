//! What a container read at its start. It is its termination message, so the history gets it with the pod's status.

use serde_json::Value;

use crate::objects::{TOKEN_DIRECTORY, text};

/// Each is the version that was there, or empty.
pub struct Report<'a> {
    pub secret: &'a str,
    pub config_map: &'a str,
    /// The token without its signature.
    pub token: &'a str,
}

/// A pod reads each kind through a volume or through variables, and never both.
pub fn script(finishes: bool) -> String {
    let read = |kind: &str| format!("${kind}_version$(cat /{kind}/version)");
    let token = format!("$(cut -d. -f1,2 {TOKEN_DIRECTORY}/token)");
    let rest = if finishes { "" } else { "sleep 2147483647 & wait" };
    format!(
        r#"trap exit TERM; echo "read,{},{},{token}" >/dev/termination-log; {rest}"#,
        read("secret"),
        read("config")
    )
}

impl<'a> Report<'a> {
    pub fn of(pod: &'a Value) -> Option<Self> {
        let message = text(&pod["status"]["containerStatuses"][0]["state"]["terminated"]["message"]);
        match Vec::from_iter(message.trim_end().split(','))[..] {
            ["read", secret, config_map, token] => Some(Self { secret, config_map, token }),
            _ => None,
        }
    }
}
