//! Chooses the proxy for a server as `kubectl` does.
//!
//! kube's choice takes no subdomains from `$NO_PROXY`, fails on an odd entry, and lets it overrule `proxy-url`. So
//! hyper-util's matcher is used.

use std::net::IpAddr;

use http::{Uri, uri::Scheme};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};

use super::url::{bare_host, has_address};
use super::{Cause, profile::present};

/// `configured` is the kubeconfig's `proxy-url`, which always applies. `variable` reads the environment.
pub(super) fn choose(
    server: &Uri,
    configured: Option<String>,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<Intercept>, Cause> {
    if let Some(url) = configured {
        return parse(&url, server).map(Some).ok_or(Cause::Field("proxy-url", "is not an http, https or socks5 URL"));
    }
    let either_case = |name: &str| present(variable(name)).or_else(|| present(variable(&name.to_lowercase())));
    // An `http://` server is a local `kubectl proxy` or the like, and few proxies would tunnel to its port.
    let url = either_case("HTTPS_PROXY").filter(|_| server.scheme() == Some(&Scheme::HTTPS));
    let is_local = bare_host(server).eq_ignore_ascii_case("localhost")
        || bare_host(server).parse().is_ok_and(|address: IpAddr| address.to_canonical().is_loopback());
    let is_exempt = either_case("NO_PROXY").unwrap_or_default().split(',').any(|entry| exempts(entry.trim(), server));
    let Some(url) = url.filter(|_| !is_local && !is_exempt) else { return Ok(None) };
    let url = if url.contains("://") { url } else { format!("http://{url}") };
    parse(&url, server).map(Some).ok_or(Cause::ProxyVariable)
}

fn parse(url: &str, server: &Uri) -> Option<Intercept> {
    let is_known = |url: &Uri| matches!(url.scheme_str(), Some("http" | "https" | "socks5" | "socks5h"));
    url.parse().ok().filter(is_known).filter(has_address)?;
    // A password may have an `@`, and hyper-util would end it there.
    let url = url.replacen('@', "%40", url.matches('@').count().saturating_sub(1));
    Matcher::builder().all(url).build().intercept(server)
}

/// Whether an entry of `$NO_PROXY` names the server. Unlike Go, the matcher knows no port, `*.`, international name or
/// range with leading zeros, lets `*` cover no address, and lets `.a.test` cover `a.test`.
fn exempts(entry: &str, server: &Uri) -> bool {
    let has_same_port = |url: &Uri| url.port_u16() == server.port_u16().or(Some(443)) && url.host() != Some("*");
    let with_port = entry.parse().ok().filter(has_same_port);
    let host = with_port.as_ref().map_or(entry, bare_host);
    let host = if host.starts_with("*.") { &host[1..] } else { host };
    let decimal = |part: &str| part.parse::<u8>().map_or_else(|_| part.to_owned(), |number| number.to_string());
    let host = if host.contains('/') { Vec::from_iter(host.split('.').map(decimal)).join(".") } else { host.into() };
    let matches = |host| Matcher::builder().all("proxy").no(host).build().intercept(server).is_none();
    let is_only_below = host.eq_ignore_ascii_case(&format!(".{}", bare_host(server)));
    entry == "*" || !is_only_below && idna::domain_to_ascii(&host).is_ok_and(matches)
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
        match choose(&server.parse().unwrap(), present(Some(configured.to_owned())), variable) {
            Ok(proxy) => proxy.map_or("direct".to_owned(), |proxy| proxy.uri().to_string()),
            Err(cause) => cause.to_string(),
        }
    }

    #[test]
    fn no_proxy_is_read_as_kubectl_reads_it() {
        // A server, the values that exempt it, and those that do not.
        let table: [(&str, &[&str], &[&str]); 9] = [
            (
                NAMED,
                &["example.test", "test", "api.t1.example.test", ".example.test", "*.example.test", "EXAMPLE.Test"],
                &["ample.test", "t2.example.test", ".api.t1.example.test", "*.api.t1.example.test", "api", "."],
            ),
            (
                NAMED,
                &["example.test:6443", ".example.test:6443", "*.example.test:6443"],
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
            (V4, &["*", "10.1.2.3", "10.1.2.3:6443"], &["10.1.2.30", "10.1.2.3:443", "2.3", ".3", "10.1.*", "10.1.2."]),
            (
                V4,
                &["10.0.0.0/8", "a, 10.1.2.200/24", "0.0.0.0/0", "010.001.0.0/16"],
                &["10.2.0.0/16", "10.0.0.0/33", "10.0.0.0/8:6443", "10/8", "::/0"],
            ),
            (
                V6,
                &["*", "fd00::5", "FD00:0::5", "[fd00::5]:6443", "fd00::/8"],
                &["fd00::6", "[fd00::5]:443", "[fd00::5]", "fd00::5:6443", "fd01::/16", "0.0.0.0/0"],
            ),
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
            (NAMED, &[("https_proxy", "me:pw@lower:1"), ("HTTPS_PROXY", "")], "http://lower:1/"),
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
    fn a_password_may_have_an_at_sign() {
        for url in ["http://me:p@ss@proxy:1", "http://me:p%40ss@proxy:1"] {
            let proxy = parse(url, &NAMED.parse().unwrap()).unwrap();
            assert_eq!(proxy.uri(), "http://proxy:1/");
            assert_eq!(proxy.basic_auth().unwrap(), "Basic bWU6cEBzcw==");
        }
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
