//! Whatever a caller's URL, the one that is passed on names that pod and that container, and no other.

use http::{Method, Uri};

use super::route::Route;

/// The bytes are a request's path and query.
pub fn fuzz(bytes: &[u8]) {
    let Ok(uri) = Uri::try_from(bytes.trim_ascii_end()) else { return };
    let Ok(route) = Route::parse(&Method::GET, &uri) else { return };
    let upstream = route.upstream(&format!("/{}/{}", route.namespace, route.pod));
    let (path, query) = upstream.split_once('?').expect("it has a query");
    let segments: Vec<&str> = path.split('/').collect();
    assert!(matches!(segments[..], ["", _, _, "log" | "exec" | "attach" | "portforward"]), "{upstream}");
    assert!(!path.contains(['%', '#', ';']) && !path.contains("/.") && !path.contains("//"), "{upstream}");
    assert!(query.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"%&=".contains(&byte)), "{upstream}");
    let containers = form_urlencoded::parse(query.as_bytes()).filter(|(name, _)| name == "container");
    assert!(containers.map(|(_, value)| value).eq(route.container), "{upstream}");
}
