//! The paths of `metrics.k8s.io`.

use crate::api::Kind;

pub const ROOT: &str = "/apis/metrics.k8s.io";

#[derive(Debug, PartialEq)]
pub enum Route<'a> {
    Group,
    Resources,
    /// An empty namespace or name means all.
    Usage {
        kind: Kind,
        namespace: &'a str,
        name: &'a str,
    },
}

impl<'a> Route<'a> {
    pub fn parse(path: &'a str) -> Option<Self> {
        let usage = |kind, namespace, name| Some(Self::Usage { kind, namespace, name });
        let is_plain = |segment: &&str| segment.bytes().all(|c| matches!(c, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'));
        let segments = Vec::from_iter(path.strip_prefix(ROOT)?.trim_end_matches('/').split('/'));
        if !segments.iter().skip(1).all(|segment| is_plain(segment) && !matches!(*segment, "" | "." | "..")) {
            return None;
        }
        match segments[..] {
            [""] => Some(Self::Group),
            ["", "v1beta1"] => Some(Self::Resources),
            ["", "v1beta1", "nodes"] => usage(Kind::NODE_METRICS, "", ""),
            ["", "v1beta1", "nodes", name] => usage(Kind::NODE_METRICS, "", name),
            ["", "v1beta1", "pods"] => usage(Kind::POD_METRICS, "", ""),
            ["", "v1beta1", "namespaces", namespace, "pods"] => usage(Kind::POD_METRICS, namespace, ""),
            ["", "v1beta1", "namespaces", namespace, "pods", name] => usage(Kind::POD_METRICS, namespace, name),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_names_are_taken() {
        let expected = Route::Usage { kind: Kind::POD_METRICS, namespace: "shop", name: "web.1" };
        assert_eq!(Route::parse("/apis/metrics.k8s.io/v1beta1/namespaces/shop/pods/web.1"), Some(expected));
        for rest in ["x", "/v1", "/v1beta1/namespaces//pods", "/v1beta1/namespaces/../pods", "/v1beta1/nodes/a%2Fb"] {
            assert_eq!(Route::parse(&format!("{ROOT}{rest}")), None, "{rest}");
        }
    }
}
