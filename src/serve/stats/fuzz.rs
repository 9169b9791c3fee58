//! Whatever a kubelet says, no neighbour's series is shown.

use super::{exposition, summary};
use crate::serve::view::Example;

/// The bytes are an exposition or a summary, and then a label that a neighbour has chosen, such as its image.
pub fn fuzz(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    if let Ok(value) = serde_json::from_str(&text) {
        summary::filter(&value, &Example);
    }
    let shown = exposition::filter(&text, &Example);
    assert!(shown.lines().count() <= text.lines().count(), "{shown}");

    let label = text.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
    let series = format!(r#"node_cpu{{image="{label}",namespace="other--shop",pod="web"}} 1"#);
    assert_eq!(exposition::filter(&series, &Example), "");
}
