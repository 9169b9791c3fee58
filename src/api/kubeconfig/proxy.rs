//! Chooses the proxy for a server as `kubectl` does.
//!
//! No crate matches as Go does: kube's takes no subdomains and fails on odd entries, hyper-util's knows no ports
//! and lets `.a.test` cover `a.test`, and proxyvars minds the case of the host.

use std::net::IpAddr;

use http::{Uri, uri::Scheme};
use ipnet::{IpNet, Ipv4Net};

use super::{
    Cause,
    files::present,
    url::{bare_host, has_address},
};

const VARIABLE: &str = "HTTPS_PROXY";

/// `configured` is the kubeconfig's `proxy-url`, which always applies. `variable` reads the environment.
pub(super) fn choose(
    server: &Uri,
    configured: Option<String>,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<Uri>, Cause> {
    if let Some(url) = present(configured) {
        return parse(&url).map(Some).ok_or(Cause::Field("proxy-url", "is not an http, https or socks5 URL"));
    }
    let either_case = |name: &str| present(variable(name)).or_else(|| present(variable(&name.to_lowercase())));
    // An `http://` server is a local `kubectl proxy` or the like, and few proxies would tunnel to its port.
    let Some(url) = either_case(VARIABLE).filter(|_| server.scheme() == Some(&Scheme::HTTPS)) else { return Ok(None) };

    let target = Target::new(server);
    let exceptions = either_case("NO_PROXY").unwrap_or_default().to_lowercase();
    if target.is_local() || exceptions.split(',').any(|entry| target.matches(entry.trim())) {
        return Ok(None);
    }
    let url = if url.contains("://") { url } else { format!("http://{url}") };
    parse(&url).map(Some).ok_or(Cause::ProxyVariable(VARIABLE))
}

fn parse(url: &str) -> Option<Uri> {
    let url: Uri = url.parse().ok()?;
    (matches!(url.scheme_str(), Some("http" | "https" | "socks5" | "socks5h")) && has_address(&url)).then_some(url)
}

/// A server, as the entries of `$NO_PROXY` see it. A name is never resolved.
struct Target {
    host: String,
    address: Option<IpAddr>,
    port: String,
}

impl Target {
    fn new(server: &Uri) -> Self {
        let host = bare_host(server).to_lowercase();
        Self { address: address(&host), host, port: server.port_u16().unwrap_or(443).to_string() }
    }

    fn is_local(&self) -> bool {
        self.host == "localhost" || self.address.is_some_and(|address| address.is_loopback())
    }

    /// An entry that cannot be parsed matches nothing.
    fn matches(&self, entry: &str) -> bool {
        if entry == "*" {
            return true;
        }
        if let Some(range) = range(entry) {
            return self.address.is_some_and(|address| range.contains(&address));
        }
        let (host, port) = split_port(entry).unwrap_or((entry, ""));
        let is_same_host = if self.address.is_some() { address(host) == self.address } else { self.is_in(host) };
        is_same_host && (port.is_empty() || port == self.port)
    }

    /// `a.test` covers itself and the names below it; `.a.test` and `*.a.test` cover only those below.
    fn is_in(&self, domain: &str) -> bool {
        let below_only = domain.strip_prefix("*.").or_else(|| domain.strip_prefix('.'));
        let Ok(name) = idna::domain_to_ascii(below_only.unwrap_or(domain)) else { return false };
        !domain.is_empty() && (self.host.ends_with(&format!(".{name}")) || below_only.is_none() && self.host == name)
    }
}

/// To Go, an IPv4-mapped address is the IPv4 address.
fn address(text: &str) -> Option<IpAddr> {
    text.parse().ok().map(|address: IpAddr| address.to_canonical())
}

/// Kubernetes lets the numbers of a range have leading zeros, and reads them as decimal.
fn range(text: &str) -> Option<IpNet> {
    let (address, length) = text.split_once('/')?;
    let without_zeros = |part: &str| part.parse::<u8>().map_or_else(|_| part.to_owned(), |number| number.to_string());
    let address = Vec::from_iter(address.split('.').map(without_zeros)).join(".");
    let range = IpNet::new(address.parse().ok()?, length.parse().ok()?).ok()?;
    match (range, range.network().to_canonical()) {
        (IpNet::V6(_), IpAddr::V4(mapped)) => {
            Ipv4Net::new(mapped, range.prefix_len().checked_sub(96)?).ok().map(IpNet::V4)
        }
        _ => Some(range),
    }
}

/// `HOST:PORT` or `[HOST]:PORT`. The colons of a bare IPv6 address start no port.
fn split_port(entry: &str) -> Option<(&str, &str)> {
    match entry.strip_prefix('[') {
        Some(bracketed) => bracketed.split_once("]:"),
        None => entry.split_once(':').filter(|(_, port)| !port.contains(':')),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAMED: &str = "https://api.t1.example.test:6443";
    const V4: &str = "https://10.1.2.3:6443";
    const V6: &str = "https://[fd00::5]:6443";

    /// The proxy's URL, "direct", or the error.
    fn route(server: &str, configured: &str, variables: &[(&str, &str)]) -> String {
        let variable = |name: &str| variables.iter().find(|set| set.0 == name).map(|set| set.1.to_owned());
        match choose(&server.parse().unwrap(), Some(configured.to_owned()), variable) {
            Ok(proxy) => proxy.map_or("direct".to_owned(), |url| url.to_string()),
            Err(cause) => cause.to_string(),
        }
    }

    #[test]
    fn no_proxy_is_read_as_kubectl_reads_it() {
        // A server, the values that exempt it, and those that do not.
        let table: [(&str, &[&str], &[&str]); 10] = [
            (
                NAMED,
                &["example.test", "test", "api.t1.example.test", ".example.test", "*.example.test", "EXAMPLE.Test"],
                &["ample.test", "t2.example.test", ".api.t1.example.test", "*.api.t1.example.test", "api", "."],
            ),
            (
                NAMED,
                &["example.test:6443", ".example.test:6443", "*.example.test:6443", "example.test:"],
                &["example.test:443", "example.test:x", ":6443", "*:6443", "example.test.", "api.*.test", "*test"],
            ),
            (
                NAMED,
                &["*", "a, * ,b", " a ,\texample.test\n", ",,example.test,", "10.0.0.0/99,[,a:b:c,ü_,example.test"],
                &["", ",", "a example.test", "a;example.test", "https://example.test", "example.test/", "0.0.0.0/0"],
            ),
            ("https://API.Example.Test/prefix", &["example.test", "example.test:443"], &["example.test:80"]),
            ("https://example.test.", &["example.test.", "."], &["example.test", "", ":443"]),
            ("https://api.xn--bcher-kva.test", &["BÜCHER.test", ".xn--bcher-kva.test"], &["bucher.test"]),
            (
                V4,
                &["*", "10.1.2.3", "10.1.2.3:6443", "::ffff:10.1.2.3", "[::ffff:a01:203]:6443"],
                &["10.1.2.30", "10.1.2.3:443", "2.3", ".3", "10.1.*", "10.1.2."],
            ),
            (
                V4,
                &["10.0.0.0/8", "a, 10.1.2.200/24", "0.0.0.0/0", "010.001.0.0/16", "::ffff:10.0.0.0/104"],
                &["10.2.0.0/16", "10.0.0.0/33", "10.0.0.0/8:6443", "10/8", "::/0"],
            ),
            (
                V6,
                &["*", "fd00::5", "FD00:0::5", "[fd00::5]:6443", "fd00::/8"],
                &["fd00::6", "[fd00::5]:443", "[fd00::5]", "fd00::5:6443", "fd01::/16", "0.0.0.0/0"],
            ),
            ("https://[::ffff:10.1.2.3]", &["10.1.2.3", "10.0.0.0/8"], &["::/0"]),
        ];
        for (server, direct, proxied) in table {
            for (values, expected) in [(direct, "direct"), (proxied, "http://proxy/")] {
                for value in values {
                    let variables = [("HTTPS_PROXY", "http://proxy"), ("NO_PROXY", value)];
                    assert_eq!(route(server, "", &variables), expected, "{server} with NO_PROXY={value:?}");
                }
            }
        }
    }

    #[test]
    fn the_scheme_picks_the_variable_and_upper_case_wins_unless_empty() {
        let plain = "http://api.example.test";
        for (server, variables, expected) in [
            (NAMED, &[("https_proxy", "lower:3128")][..], "http://lower:3128/"),
            (NAMED, &[("https_proxy", "lower"), ("HTTPS_PROXY", "socks5://upper")], "socks5://upper/"),
            (NAMED, &[("https_proxy", "me:pw@lower:1"), ("HTTPS_PROXY", "")], "http://me:pw@lower:1/"),
            (NAMED, &[("HTTP_PROXY", "p"), ("ALL_PROXY", "p")], "direct"),
            (NAMED, &[("HTTPS_PROXY", "p"), ("no_proxy", "test")], "direct"),
            (NAMED, &[("HTTPS_PROXY", "p"), ("no_proxy", "test"), ("NO_PROXY", "")], "direct"),
            (NAMED, &[("HTTPS_PROXY", "p"), ("no_proxy", "test"), ("NO_PROXY", "other")], "http://p/"),
            (plain, &[("HTTPS_PROXY", "p")], "direct"),
            (plain, &[("HTTP_PROXY", "p")], "direct"),
        ] {
            assert_eq!(route(server, "", variables), expected, "{server} with {variables:?}");
        }
    }

    #[test]
    fn only_proxy_url_applies_to_loopback_and_despite_no_proxy() {
        for server in ["https://localhost:1", "https://127.9.9.9", "https://[::1]", "https://[::ffff:127.0.0.1]"] {
            assert_eq!(route(server, "", &[("HTTPS_PROXY", "p")]), "direct", "{server}");
            assert_eq!(route(server, "http://own", &[("HTTPS_PROXY", "p")]), "http://own/", "{server}");
        }
        assert_eq!(route(NAMED, "http://own", &[("NO_PROXY", "*")]), "http://own/");
    }

    #[test]
    fn a_malformed_proxy_is_refused_only_where_it_would_be_used() {
        let malformed = ("HTTPS_PROXY", "http://me:hunter2@a b");
        let message = route(NAMED, "", &[malformed]);
        assert!(message.contains("$HTTPS_PROXY") && !message.contains("hunter2"), "{message}");
        assert_eq!(route(NAMED, "", &[malformed, ("NO_PROXY", "test")]), "direct");
        assert_eq!(route(NAMED, "http://own", &[malformed]), "http://own/");
    }
}
