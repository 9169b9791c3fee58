//! Reads a kubelet's URL and writes the API server's for the same thing.
//!
//! Nothing of a caller's URL is passed on as it came: names are checked, and known parameters encoded anew.

use http::{Method, StatusCode, Uri};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use crate::serve::https::Denial;

const LOG_PARAMETERS: [&str; 8] =
    ["follow", "previous", "timestamps", "sinceSeconds", "sinceTime", "tailLines", "limitBytes", "stream"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    Logs,
    Exec,
    Attach,
    PortForward,
}

/// A request about one pod, under the tenant's names.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Route<'a> {
    pub(super) action: Action,
    pub(super) namespace: &'a str,
    pub(super) pod: &'a str,
    pub(super) container: Option<&'a str>,
    query: &'a str,
}

impl<'a> Route<'a> {
    pub(super) fn parse(method: &Method, uri: &'a Uri) -> Result<Self, Denial> {
        let unknown = || Denial::not_found("this node serves only logs, exec, attach and port-forward");
        let segments: Vec<_> = uri.path().split('/').collect();
        let (action, namespace, pod, container) = match segments[..] {
            ["", "containerLogs", namespace, pod, container] => (Action::Logs, namespace, pod, Some(container)),
            ["", "exec", namespace, pod, container] => (Action::Exec, namespace, pod, Some(container)),
            ["", "attach", namespace, pod, container] => (Action::Attach, namespace, pod, Some(container)),
            ["", "portForward", namespace, pod] => (Action::PortForward, namespace, pod, None),
            _ => return Err(unknown()),
        };
        if !(is_label(namespace) && pod.split('.').all(is_label) && container.is_none_or(is_label)) {
            return Err(unknown());
        }
        if method != Method::GET && (method != Method::POST || action == Action::Logs) {
            return Err(Denial::new(StatusCode::METHOD_NOT_ALLOWED, "Method Not Allowed"));
        }
        Ok(Self { action, namespace, pod, container, query: uri.query().unwrap_or_default() })
    }

    /// A kubelet goes by the HTTP method, and so lets `get` run commands over WebSocket. This does not.
    pub(super) fn verb(&self) -> &'static str {
        if self.action == Action::Logs { "get" } else { "create" }
    }

    /// The path and query of this request to the pod at `pod_path`.
    pub(super) fn upstream(&self, pod_path: &str) -> String {
        let subresource = match self.action {
            Action::Logs => "log",
            Action::Exec => "exec",
            Action::Attach => "attach",
            Action::PortForward => "portforward",
        };
        let given = self.query.split('&').filter_map(|pair| pair.split_once('='));
        let parameters = given.filter_map(|(name, value)| self.rename(name, value));
        let query: Vec<_> = (self.container.map(|name| ("container", name)).into_iter().chain(parameters))
            .map(|(name, value)| format!("{name}={}", encode_anew(value)))
            .collect();
        format!("{pod_path}/{subresource}?{}", query.join("&"))
    }

    fn rename(&self, name: &'a str, value: &'a str) -> Option<(&'a str, &'a str)> {
        use Action::{Attach, Exec, Logs, PortForward};
        match (self.action, name, value) {
            // The default, which a super cluster without split streams must not be asked for.
            (Logs, "stream", "All") => None,
            (Logs, ..) if LOG_PARAMETERS.contains(&name) => Some((name, value)),
            (Exec, "command", _) => Some((name, value)),
            (Exec | Attach, "input", "1") => Some(("stdin", "true")),
            (Exec | Attach, "output", "1") => Some(("stdout", "true")),
            (Exec | Attach, "error", "1") => Some(("stderr", "true")),
            (Exec | Attach, "tty", "1") => Some(("tty", "true")),
            (PortForward, "port", _) => Some(("ports", value)),
            _ => None,
        }
    }
}

fn is_label(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

/// Works on bytes: a command's arguments need not be UTF-8.
fn encode_anew(value: &str) -> String {
    percent_encode(&percent_decode_str(&value.replace('+', " ")).collect::<Vec<_>>(), NON_ALPHANUMERIC).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn upstream(method: Method, uri: &str) -> Result<String, u16> {
        let uri = uri.parse().unwrap();
        let route = Route::parse(&method, &uri).map_err(|denial| denial.status.as_u16())?;
        Ok(route.upstream(&format!("{}/{}", route.namespace, route.pod)))
    }

    #[test]
    fn writes_each_request_in_the_api_servers_terms() {
        for (kubelet, api_server) in [
            (
                "/containerLogs/n/p.q/c?follow=true&stream=All&tailLines=3",
                "n/p.q/log?container=c&follow=true&tailLines=3",
            ),
            ("/containerLogs/n/p/c?stream=Stderr", "n/p/log?container=c&stream=Stderr"),
            ("/attach/n/p/c?input=1&output=1&error=0&tty=1", "n/p/attach?container=c&stdin=true&stdout=true&tty=true"),
            (
                "/exec/n/p/c?command=a+b%2B&command=&command=%FF",
                "n/p/exec?container=c&command=a%20b%2B&command=&command=%FF",
            ),
            ("/portForward/n/p?port=80,81", "n/p/portforward?ports=80%2C81"),
        ] {
            assert_eq!(upstream(Method::GET, kubelet).as_deref(), Ok(api_server));
        }
    }

    #[test]
    fn a_query_cannot_choose_the_container_or_add_parameters() {
        let uri = "/containerLogs/n/p/c?container=x&insecureSkipTLSVerifyBackend=true&tailLines=1;container=x%26a";
        assert_eq!(upstream(Method::GET, uri).unwrap(), "n/p/log?container=c&tailLines=1%3Bcontainer%3Dx%26a");
    }

    #[test]
    fn only_plain_names_make_a_route() {
        for odd in ["", ".", "..", "%2e%2e", "a%2Fb", "a%252Fb", "a/b", "a;b", "a%3Fb", "a%00", "A", "a..b", "a:1"] {
            for uri in [format!("/exec/{odd}/p/c"), format!("/exec/n/{odd}/c"), format!("/exec/n/p/{odd}")] {
                assert_eq!(upstream(Method::POST, &uri), Err(404), "{uri}");
            }
        }
        assert_eq!(upstream(Method::POST, "/run/n/p/c"), Err(404));
        assert_eq!(upstream(Method::POST, "/containerLogs/n/p/c"), Err(405));
        assert_eq!(upstream(Method::DELETE, "/exec/n/p/c"), Err(405));
    }
}
