//! The downward API shows the tenant's pod, and not its copy.

use crate::kinds::pod::references::each_container;
use crate::translate::json::{at, each_mut, object, put, take, text};
use crate::translate::marks::{self, PREFIX};
use serde_json::Value;
use std::fmt::Write as _;

const FILES: [&str; 2] =
    ["volumes/*/downwardAPI/items/*/fieldRef", "volumes/*/projected/sources/*/downwardAPI/items/*/fieldRef"];

pub(super) fn apply(pod: &Value, copy: &mut Value) {
    each_container(at(copy, "spec"), |container| {
        each_mut(container, "env/*", &mut |variable| {
            if let Some((_, value)) = tenants_value(pod, text(&variable["valueFrom"]["fieldRef"]["fieldPath"])) {
                take(variable, "valueFrom");
                put(variable, "value", value.into());
            }
        });
    });
    // A file cannot hold a constant, but it can show an annotation, and follows that when it changes.
    let mut annotations: Vec<(String, Value)> = Vec::new();
    for path in FILES {
        each_mut(at(copy, "spec"), path, &mut |reference| {
            if let Some((name, value)) = tenants_value(pod, text(&reference["fieldPath"])) {
                let key = format!("{PREFIX}pod-{name}");
                put(reference, "fieldPath", format!("metadata.annotations['{key}']").into());
                annotations.push((key, value.into()));
            }
        });
    }
    object(at(copy, "metadata/annotations")).extend(annotations);
}

/// A short name and the value of a field that differs on the copy.
fn tenants_value(pod: &Value, field_path: &str) -> Option<(&'static str, String)> {
    let metadata = &pod["metadata"];
    Some(match field_path {
        "metadata.namespace" => ("namespace", text(&metadata["namespace"]).into()),
        "metadata.uid" => ("uid", text(&metadata["uid"]).into()),
        "metadata.labels" => ("labels", format_set(&metadata["labels"])),
        "metadata.annotations" => ("annotations", format_set(&metadata["annotations"])),
        "spec.serviceAccountName" => ("account", text(&pod["spec"]["serviceAccountName"]).into()),
        _ if field_path.contains(&format!("['{PREFIX}")) => ("nothing", String::new()),
        _ => return None,
    })
}

/// As a kubelet writes a set: sorted lines of `key="value"`, quoted in Go's way.
fn format_set(set: &Value) -> String {
    let lines: Vec<String> =
        marks::unmarked(set).iter().map(|(key, value)| format!("{key}=\"{}\"", escape(text(value)))).collect();
    lines.join("\n")
}

fn escape(value: &str) -> String {
    value.chars().fold(String::new(), |mut escaped, c| {
        let code = u32::from(c);
        let _ = match ("\"\\\x07\x08\x0c\n\r\t\x0b".find(c), code) {
            (Some(index), _) => write!(escaped, "\\{}", &"\"\\abfnrtv"[index..=index]),
            (None, ..0x20 | 0x7f) => write!(escaped, "\\x{code:02x}"),
            (None, _) if is_printable(c) => write!(escaped, "{c}"),
            (None, ..=0xffff) => write!(escaped, "\\u{code:04x}"),
            (None, _) => write!(escaped, "\\U{code:08x}"),
        };
        escaped
    })
}

/// Rust and Go agree on what is printable. Rust also escapes a combining mark, but only at the start.
fn is_printable(c: char) -> bool {
    c.is_ascii() || format!("a{c}").escape_debug().count() == 2
}

#[cfg(test)]
mod tests {
    #[test]
    fn values_are_quoted_as_go_does() {
        assert_eq!(
            super::escape("a\"'\\\n\x01\x7f é\u{301}\u{a0}\u{200b}😀"),
            "a\\\"'\\\\\\n\\x01\\x7f é\u{301}\\u00a0\\u200b😀"
        );
    }
}
