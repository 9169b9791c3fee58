//! Names a request as Kubernetes' authorization and metrics do.

use http::{Method, Request, Uri};

pub(super) fn of<B>(request: &Request<B>) -> &'static str {
    match *request.method() {
        Method::POST => "create",
        Method::PUT => "update",
        Method::PATCH => "patch",
        Method::DELETE => "delete",
        _ if is_watch(request.uri()) => "watch",
        _ if is_collection(request.uri().path()) => "list",
        _ => "get",
    }
}

pub(in crate::api) fn is_watch(uri: &Uri) -> bool {
    uri.query().is_some_and(|query| query.split('&').any(|pair| matches!(pair, "watch=true" | "watch=1")))
}

fn is_collection(path: &str) -> bool {
    let mut segments = path.split('/').filter(|segment| !segment.is_empty());
    let resource = match segments.next() {
        Some("api") => segments.nth(1),
        Some("apis") => segments.nth(2),
        _ => None,
    };
    match (resource, segments.next(), segments.next(), segments.next()) {
        (Some(_), None, ..) => true,
        (Some("namespaces"), _, Some(inner), None) => !matches!(inner, "status" | "finalize"),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_gets_lists_and_watches_apart() {
        for (uri, verb) in [
            ("/version", "get"),
            ("/apis/apps/v1", "get"),
            ("/api/v1/namespaces", "list"),
            ("/api/v1/namespaces/a", "get"),
            ("/api/v1/namespaces/a/status", "get"),
            ("/api/v1/nodes/a/status", "get"),
            ("/api/v1/namespaces/a/pods?limit=500", "list"),
            ("/api/v1/namespaces/a/pods/b", "get"),
            ("/apis/apps/v1/namespaces/a/deployments", "list"),
            ("/api/v1/pods?&watch=true&timeoutSeconds=290", "watch"),
            ("/api/v1/pods?labelSelector=watch=true", "list"),
        ] {
            assert_eq!(of(&Request::get(uri).body(()).unwrap()), verb, "{uri}");
        }
    }
}
