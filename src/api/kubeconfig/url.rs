//! What the URLs of servers and of proxies have in common.

use http::Uri;

/// `Uri` takes a port that is no number for no port, which would lead to 443 instead.
pub(super) fn has_address(url: &Uri) -> bool {
    let Some(authority) = url.authority() else { return false };
    !authority.host().is_empty() && (authority.port().is_some() || authority.as_str().ends_with(authority.host()))
}

/// The host, without the brackets of an IPv6 address.
pub(super) fn bare_host(url: &Uri) -> &str {
    url.host().unwrap_or_default().trim_matches(['[', ']'])
}
