//! The fields in which a copy differs from its original.

use crate::translate::json::{fields, find, is_blank, items, text};
use crate::translate::marks;
use serde::Serialize;
use serde_json::{Value, json};
use std::collections::BTreeSet;

#[derive(Debug, PartialEq, Serialize)]
pub struct Difference {
    pub path: String,
    pub original: Value,
    pub copy: Value,
}

/// Includes what the super cluster's own admission has changed.
pub fn between(is_confidential: bool, original: &Value, copy: &Value) -> Vec<Difference> {
    let mut found = Vec::new();
    compare("", &shown(is_confidential, original), &shown(is_confidential, copy), &mut found);
    found
}

/// Of a Secret or ConfigMap, nothing that could hold its data: an annotation may repeat it.
fn shown(is_confidential: bool, object: &Value) -> Value {
    let metadata = &object["metadata"];
    let mut shown = json!({"metadata": {"name": metadata["name"], "namespace": metadata["namespace"]}});
    if is_confidential {
        shown["type"] = object["type"].clone();
        return shown;
    }
    for map in ["labels", "annotations"] {
        shown["metadata"][map] = marks::unmarked(&metadata[map]).into();
    }
    marks::body(object).for_each(|(name, value)| shown[name] = value.clone());
    shown
}

fn compare(path: &str, original: &Value, copy: &Value, found: &mut Vec<Difference>) {
    let is_named_list = |list: &Value| list.is_array() && items(list).iter().all(|item| item["name"].is_string());
    if original == copy {
        return;
    }
    if original.is_object() && copy.is_object() {
        for name in BTreeSet::from_iter(fields(original).chain(fields(copy)).map(|(name, _)| name)) {
            compare(format!("{path}.{name}").trim_start_matches('.'), &original[name], &copy[name], found);
        }
    } else if is_named_list(original) && is_named_list(copy) {
        for name in BTreeSet::from_iter(items(original).iter().chain(items(copy)).map(|item| text(&item["name"]))) {
            let [original, copy] =
                [original, copy].map(|list| find(list, "name", &name.into()).unwrap_or(&Value::Null));
            compare(&format!("{path}[{name}]"), original, copy, found);
        }
    } else if [original, copy].iter().any(|value| value.is_boolean() || !is_blank(value)) {
        found.push(Difference { path: path.into(), original: original.clone(), copy: copy.clone() });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn list_items_are_matched_by_name() {
        let original = json!({"spec": {"containers": [{"name": "a", "image": "1"}]}, "status": 1});
        let copy = json!({"spec": {"containers": [{"name": "b"}, {"name": "a", "image": "2"}]}, "status": 2});
        let paths = Vec::from_iter(between(false, &original, &copy).into_iter().map(|it| it.path));
        assert_eq!(paths, ["spec.containers[a].image", "spec.containers[b]"]);
    }

    #[test]
    fn nothing_of_a_secrets_data_shows() {
        let secret = |data: &str| json!({"metadata": {"annotations": {"a": data}}, "data": {"k": data}});
        assert_eq!(between(true, &secret("old"), &secret("new")), []);
    }
}
