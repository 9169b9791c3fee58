//! Secrets and ConfigMaps. The tenant owns their whole body, so a copy records no fingerprint of it.

use crate::api::Kind;
use crate::translate::json::{self, each_mut, fields, hash, put, take, text};
use crate::translate::marks::{self, LAST_APPLIED};
use crate::translate::pieces::Splitting;
use crate::translate::signer::{INTERIM_TOKEN, TOKEN_TYPE};
use crate::translate::{Rules, sent};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use std::collections::BTreeMap;

/// Shorter values would be found in any message by chance.
const SHORTEST_REDACTED: usize = 4;

/// The data goes whole, and with the marks that say whose it is.
pub const SPLITTING: Splitting = Splitting {
    needs: |piece, other| [piece, other].iter().all(|piece| piece.is_top_level() || piece.is_mark()),
    ..Splitting::LOOSE
};

/// What an existing copy needs.
#[derive(Debug, PartialEq)]
pub enum Fix {
    Nothing,
    Update(Value),
    /// The API server allows no such update.
    Replace,
}

/// For the caches: a digest in place of each value. All functions here work on either form.
pub fn slim_config_map(object: &mut Value) {
    for field in ["data", "binaryData"] {
        for value in object.get_mut(field).and_then(Value::as_object_mut).into_iter().flat_map(|map| map.values_mut()) {
            digest(value);
        }
    }
    each_mut(object, "metadata/annotations", &mut |annotations| {
        annotations.get_mut(LAST_APPLIED).into_iter().for_each(digest)
    });
}

/// As [`slim_config_map`], and without kubectl's record of the data.
pub fn slim_secret(object: &mut Value) {
    forget_last_applied(object);
    slim_config_map(object);
}

/// The form in which the caches hold an object of this kind.
pub fn slimmer(kind: Kind) -> fn(&mut Value) {
    if kind == Kind::SECRET { slim_secret } else { slim_config_map }
}

fn digest(value: &mut Value) {
    if !text(value).is_empty() {
        *value = digest_of(text(value)).into();
    }
}

/// What the caches hold in place of a value.
pub fn digest_of(value: &str) -> String {
    hash(value.as_bytes(), 16)
}

fn forget_last_applied(secret: &mut Value) {
    each_mut(secret, "metadata/annotations", &mut |annotations| drop(take(annotations, LAST_APPLIED)));
}

pub fn is_token(secret: &Value) -> bool {
    secret["type"] == TOKEN_TYPE
}

/// A token Secret that the tenant's controller has yet to fill in.
pub fn is_unfilled_token(secret: &Value) -> bool {
    is_token(secret) && text(&secret["data"]["token"]).is_empty()
}

pub fn desired(rules: &Rules, kind: Kind, original: &Value) -> Value {
    let mut copy = marks::draft(&rules.tenant, kind, original);
    if kind == Kind::SECRET {
        forget_last_applied(&mut copy);
    }
    if is_token(original) && !text(&original["data"][INTERIM_TOKEN]).is_empty() {
        let data = json::at(&mut copy, "data");
        let interim = take(data, INTERIM_TOKEN);
        put(data, "token", interim);
    }
    disown_token(&mut copy);
    sent::seal(&mut copy, BTreeMap::new());
    copy
}

/// The other cluster's token controller would delete a token Secret, or fill it with a token of its own.
pub fn disown_token(secret: &mut Value) {
    if is_token(secret) {
        put(secret, "type", "Opaque".into());
    }
}

/// `live` with the metadata and the whole body of `desired`.
pub fn merge(live: &Value, desired: &Value) -> Value {
    let mut next = sent::merge_metadata(live, desired);
    marks::body(live).for_each(|(name, _)| drop(take(&mut next, name)));
    json::object(&mut next).extend(marks::body(desired).map(|(name, value)| (name.clone(), value.clone())));
    next
}

pub fn fix(live: &Value, desired: &Value) -> Fix {
    let next = merge(live, desired);
    let frozen = live["immutable"] == true && ["data", "binaryData", "immutable"].iter().any(|f| live[f] != desired[f]);
    match () {
        () if next == *live => Fix::Nothing,
        () if frozen || live["type"] != desired["type"] => Fix::Replace,
        () => Fix::Update(next),
    }
}

/// A server's message about a Secret, without any of that Secret's values: a webhook may quote them.
pub fn redact(message: &str, secret: &Value) -> String {
    let mut forms: Vec<String> = Vec::new();
    for (_, value) in fields(&secret["data"]) {
        let plain = String::from_utf8_lossy(&BASE64_STANDARD.decode(text(value)).unwrap_or_default()).into_owned();
        forms.extend([text(value).to_owned(), plain.escape_debug().to_string()]);
        forms.extend(plain.lines().map(|line| line.trim().to_owned()));
    }
    forms.retain(|form| (SHORTEST_REDACTED..=message.len()).contains(&form.len()));
    forms.sort_by_key(|form| std::cmp::Reverse(form.len()));
    forms.iter().fold(message.to_owned(), |message, form| message.replace(form, "[redacted]"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn secret(extra: Value) -> Value {
        let metadata =
            json!({"name": "s", "namespace": "n", "uid": "u", "annotations": {LAST_APPLIED: "aHVudGVyMg=="}});
        let mut secret = json!({"metadata": metadata, "type": "Opaque", "data": {"token": "aHVudGVyMg=="}});
        json::overlay(&mut secret, &extra);
        secret
    }

    fn copy(extra: Value) -> Value {
        desired(&Rules::example(), Kind::SECRET, &secret(extra))
    }

    #[test]
    fn a_copy_holds_the_data_once_and_the_cache_not_at_all() {
        let mut copy = copy(json!({"type": TOKEN_TYPE}));
        assert_eq!(copy["type"], "Opaque");
        assert_eq!(copy.to_string().matches("aHVudGVyMg==").count(), 1);
        slim_secret(&mut copy);
        assert!(!copy.to_string().contains("aHVudGVyMg=="));
    }

    #[test]
    fn a_token_secrets_copy_shows_its_interim_token() {
        let data = |kind: &str| copy(json!({"type": kind, "data": {INTERIM_TOKEN: "eA=="}}))["data"].take();
        assert_eq!(data(TOKEN_TYPE), json!({"token": "eA=="}));
        assert_eq!(data("Opaque"), json!({"token": "aHVudGVyMg==", INTERIM_TOKEN: "eA=="}));
    }

    #[test]
    fn slim_objects_compare_as_whole_ones_do() {
        for kind in [Kind::SECRET, Kind::CONFIG_MAP] {
            let mut original = secret(json!({}));
            let mut live = desired(&Rules::example(), kind, &original);
            slimmer(kind)(&mut live);
            slimmer(kind)(&mut original);
            assert_eq!(fix(&live, &desired(&Rules::example(), kind, &original)), Fix::Nothing);
        }
    }

    #[test]
    fn only_what_cannot_be_updated_is_replaced() {
        let changed = json!({"data": {"token": "eA=="}});
        let frozen = copy(json!({"immutable": true}));
        assert!(matches!(fix(&copy(json!({})), &copy(changed)), Fix::Update(_)));
        assert!(matches!(fix(&frozen, &copy(json!({"immutable": true, "metadata": {"uid": "v"}}))), Fix::Update(_)));
        assert_eq!(fix(&frozen, &copy(json!({"immutable": true, "data": {"token": "eA=="}}))), Fix::Replace);
        assert_eq!(fix(&frozen, &copy(json!({}))), Fix::Replace);
        assert_eq!(fix(&copy(json!({})), &copy(json!({"type": "kubernetes.io/tls"}))), Fix::Replace);
    }

    #[test]
    fn a_quoted_value_is_redacted() {
        assert_eq!(redact("no hunter2 or aHVudGVyMg==", &secret(json!({}))), "no [redacted] or [redacted]");
    }

    #[test]
    fn a_secrets_data_goes_with_the_uid_of_its_original() {
        let secret = |it: &str| json!({"metadata": {"annotations": {marks::UID: it, "a": it}}, "data": {"k": it}});
        let expected = ["/data", "/metadata/annotations/syncer.internal~1uid"];
        for pointer in expected {
            assert_eq!(SPLITTING.brought_by(&secret("old"), &secret("new"), pointer), expected);
        }
    }
}
