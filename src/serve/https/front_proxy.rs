//! An API server names the user of a request that it passes on to an aggregated one in headers.

use http::HeaderMap;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::user::User;
use crate::translate::json::{array, object, text};

/// The settings of the tenant's aggregation layer.
pub(super) struct FrontProxy {
    /// Empty for any.
    allowed_names: Vec<String>,
    name_headers: Vec<String>,
    uid_headers: Vec<String>,
    group_headers: Vec<String>,
    extra_prefixes: Vec<String>,
}

impl FrontProxy {
    /// From the data of the ConfigMap in which an API server publishes them.
    pub(super) fn of(data: &Value) -> Self {
        let list = |name: &str| serde_json::from_str(text(&data[format!("requestheader-{name}")])).unwrap_or_default();
        Self {
            allowed_names: list("allowed-names"),
            name_headers: list("username-headers"),
            uid_headers: list("uid-headers"),
            group_headers: list("group-headers"),
            extra_prefixes: list("extra-headers-prefix"),
        }
    }

    /// `caller` is the name in a certificate of the front proxy's authority.
    pub(super) fn user(&self, caller: &str, headers: &HeaderMap) -> Option<User> {
        if !self.allowed_names.is_empty() && !self.allowed_names.iter().any(|name| name == caller) {
            return None;
        }
        let values = |names: &[String]| -> Vec<String> {
            let values = names.iter().flat_map(|name| headers.get_all(name.as_str()));
            values.filter_map(|value| str::from_utf8(value.as_bytes()).ok()).map(str::to_owned).collect()
        };
        let mut extra = Value::Null;
        for (prefix, (name, value)) in
            self.extra_prefixes.iter().flat_map(|it| headers.iter().map(move |header| (it, header)))
        {
            if let Some(key) = name.as_str().strip_prefix(&prefix.to_ascii_lowercase()) {
                let list = object(&mut extra).entry(percent_decode_str(key).decode_utf8_lossy()).or_insert(Value::Null);
                array(list).push(String::from_utf8_lossy(value.as_bytes()).into());
            }
        }
        let first = |names: &[String]| values(names).into_iter().find(|value| !value.is_empty());
        let (groups, uid) = (values(&self.group_headers), first(&self.uid_headers).unwrap_or_default());
        Some(User { username: first(&self.name_headers)?, groups, uid, extra })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_an_allowed_proxy_names_a_user() {
        let proxy = FrontProxy::of(&json!({
            "requestheader-allowed-names": r#"["front"]"#,
            "requestheader-username-headers": r#"["X-Remote-User"]"#,
            "requestheader-group-headers": r#"["X-Remote-Group"]"#,
            "requestheader-extra-headers-prefix": r#"["X-Remote-Extra-"]"#,
        }));
        let headers =
            [("x-remote-user", "zoë"), ("x-remote-group", "a"), ("x-remote-group", "b"), ("x-remote-extra-x%2Fy", "z")];
        let header = |(name, value): (&str, &str)| (name.parse().unwrap(), value.as_bytes().try_into().unwrap());
        let headers = HeaderMap::from_iter(headers.map(header));
        let user = proxy.user("front", &headers).unwrap();
        assert_eq!(json!([user.username, user.groups, user.extra]), json!(["zoë", ["a", "b"], {"x/y": ["z"]}]));
        assert!(proxy.user("another", &headers).is_none() && proxy.user("front", &HeaderMap::new()).is_none());
    }
}
