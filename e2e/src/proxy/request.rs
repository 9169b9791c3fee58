//! What a request means to an API server.

use std::time::Instant;

use http::{Method, Uri};

use crate::kinds::Kind;

/// A request, in the terms of the audit log.
#[derive(Clone, Debug)]
pub struct ApiRequest {
    /// `get`, `list`, `watch`, `create`, `update`, `patch` or `delete`.
    pub verb: &'static str,
    /// Such as `pods` or `pods/status`; empty for discovery.
    pub resource: String,
    /// Empty outside namespaces.
    pub namespace: String,
    /// Empty for a collection, and so for a `create`.
    pub name: String,
    /// The query string.
    pub query: String,
    /// When it reached the proxy.
    pub at: Instant,
}

impl ApiRequest {
    pub(super) fn parse(method: &Method, uri: &Uri) -> Self {
        let segments: Vec<_> = uri.path().split('/').skip(1).collect();
        let (namespace, rest) = match &segments[..] {
            ["api", _, rest @ ..] | ["apis", _, _, rest @ ..] => match rest {
                ["namespaces", _] | ["namespaces", _, "status" | "finalize"] => ("", rest),
                ["namespaces", namespace, rest @ ..] => (*namespace, rest),
                _ => ("", rest),
            },
            _ => ("", &[][..]),
        };
        let (resource, name) = match rest {
            [] => (String::new(), ""),
            [resource] => ((*resource).to_owned(), ""),
            [resource, name] => ((*resource).to_owned(), *name),
            [resource, name, subresource, ..] => (format!("{resource}/{subresource}"), *name),
        };
        let query = uri.query().unwrap_or_default().to_owned();
        let verb = match *method {
            Method::POST => "create",
            Method::PUT => "update",
            Method::PATCH => "patch",
            Method::DELETE => "delete",
            _ if query.split('&').any(|pair| matches!(pair, "watch=true" | "watch=1")) => "watch",
            _ if rest.len() == 1 => "list",
            _ => "get",
        };
        Self { verb, resource, namespace: namespace.to_owned(), name: name.to_owned(), query, at: Instant::now() }
    }

    /// Whether it has this verb, and is about this kind itself and not a subresource.
    pub fn is(&self, verb: &str, kind: Kind) -> bool {
        self.verb == verb && self.resource == kind.plural
    }

    /// Whether it asks for a change.
    pub fn is_write(&self) -> bool {
        !matches!(self.verb, "get" | "list" | "watch")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_are_read_as_an_api_server_reads_them() {
        for (method, uri, expected) in [
            (Method::GET, "/version", ["get", "", "", ""]),
            (Method::GET, "/api/v1/secrets?watch=true", ["watch", "secrets", "", ""]),
            (Method::GET, "/api/v1/namespaces", ["list", "namespaces", "", ""]),
            (Method::GET, "/api/v1/namespaces/a", ["get", "namespaces", "", "a"]),
            (Method::PUT, "/api/v1/namespaces/a/status", ["update", "namespaces/status", "", "a"]),
            (Method::POST, "/api/v1/namespaces/a/pods", ["create", "pods", "a", ""]),
            (Method::PATCH, "/apis/batch/v1/namespaces/a/jobs/b/status", ["patch", "jobs/status", "a", "b"]),
        ] {
            let request = ApiRequest::parse(&method, &Uri::from_static(uri));
            assert_eq!([request.verb, &request.resource, &request.namespace, &request.name], expected, "{uri}");
        }
    }
}
