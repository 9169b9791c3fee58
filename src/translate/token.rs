//! A pod's projected tokens: what to ask the tenant for, the Secret that holds them, and when to renew.

use super::content::digest_of;
use super::json::{at, each, each_mut, hash, object, put, take, text};
use super::marks::{self, Marks, Origin};
use super::names::{TenantName, token_secret, token_secret_uid};
use crate::api::{Kind, Object};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// On a token Secret: a [`Schedule`], so that a restart renews nothing early or late.
const SCHEDULE: &str = "syncer.internal/tokens";
const SOURCES: &str = "volumes/*/projected/sources/*";
const LONGEST_USE: SignedDuration = SignedDuration::from_hours(24);
/// A kubelet takes up to a minute and a half to refresh the file, and clients cache it for another minute.
const DELIVERY_TIME: SignedDuration = SignedDuration::from_mins(5);
const SHORTEST_USE: SignedDuration = SignedDuration::from_secs(10);

/// One distinct `serviceAccountToken` projection.
#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    audience: String,
    seconds: Option<i64>,
}

/// A token's times, in seconds since the epoch.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub struct Times {
    pub renew: i64,
    pub expires: i64,
    /// Tells, across restarts too, whether somebody else has changed the token. See [`checksum`].
    #[serde(default)]
    check: u32,
}

/// The times of each token, by its key in the Secret.
pub type Schedule = BTreeMap<String, Times>;

/// A token that the tenant has just made.
pub struct Minted {
    pub key: String,
    token: String,
    times: Times,
}

impl Request {
    fn of(projection: &Value) -> Self {
        Self { audience: text(&projection["audience"]).into(), seconds: projection["expirationSeconds"].as_i64() }
    }

    /// The TokenRequest that a kubelet would make.
    pub fn body(&self, pod: &Object) -> Value {
        let audiences: Vec<&String> = [&self.audience].into_iter().filter(|audience| !audience.is_empty()).collect();
        let bound = json!({"apiVersion": "v1", "kind": "Pod", "name": *pod.name, "uid": pod.uid});
        json!({"spec": {"audiences": audiences, "expirationSeconds": self.seconds, "boundObjectRef": bound}})
    }
}

/// The tokens that a pod's spec asks for, each with its key in the Secret.
pub fn requests(spec: &Value) -> Vec<(String, Request)> {
    let mut requests: Vec<(String, Request)> = Vec::new();
    each(spec, SOURCES, &mut |source| {
        let request = source.get("serviceAccountToken").map(Request::of);
        if let Some(request) = request.filter(|request| requests.iter().all(|(_, known)| known != request)) {
            requests.push((format!("token-{}", requests.len()), request));
        }
    });
    requests
}

/// Turns each token projection into a projection of the pod's token Secret.
pub fn project(spec: &mut Value, pod_uid: &str) {
    let requests = requests(spec);
    each_mut(spec, SOURCES, &mut |source| {
        let mut item = take(source, "serviceAccountToken");
        if let Some((key, _)) = requests.iter().find(|(_, request)| !item.is_null() && *request == Request::of(&item)) {
            object(&mut item).retain(|name, _| name != "audience" && name != "expirationSeconds");
            put(&mut item, "key", key.as_str().into());
            put(source, "secret", json!({"name": token_secret(pod_uid), "items": [item]}));
        }
    });
}

/// The UID in the name of the token Secret that a pod's copy mounts. After `syncer adopt` it is an earlier pod's.
pub fn mounted_uid(copy: &Value) -> Option<&str> {
    let mut uid = None;
    each(&copy["spec"], SOURCES, &mut |source| uid = uid.or(token_secret_uid(text(&source["secret"]["name"]))));
    uid
}

/// The merge patch that has all of a Secret's tokens renewed.
pub fn all_due() -> Value {
    json!({"metadata": {"annotations": {SCHEDULE: null}}})
}

/// How long a token with this life is used.
pub fn time_in_use(life: SignedDuration) -> SignedDuration {
    let in_time = (life / 5 * 4).min(LONGEST_USE).min(life - DELIVERY_TIME);
    // Kubernetes makes none under ten minutes, but a shorter one must not start a loop.
    in_time.max((life / 2).min(DELIVERY_TIME)).max(SHORTEST_USE)
}

impl Minted {
    /// Reads the answer to a TokenRequest.
    pub fn from_answer(key: &str, answer: &Value, now: Timestamp) -> Option<Self> {
        let token = answer["status"]["token"].as_str().filter(|token| !token.is_empty())?;
        let expires: Timestamp = text(&answer["status"]["expirationTimestamp"]).parse().ok()?;
        // Both ends by the server's clock, which need not agree with ours.
        let life = expires.duration_since(text(&answer["metadata"]["creationTimestamp"]).parse().unwrap_or(now));
        let [renew, expires] = [time_in_use(life), life].map(|span| now.as_second() + span.as_secs());
        let check = checksum(&digest_of(&BASE64_STANDARD.encode(token)), expires);
        Some(Self { key: key.into(), token: token.into(), times: Times { renew, expires, check } })
    }
}

/// The schedule of the tokens that a Secret really holds.
pub fn schedule(secret: &Value) -> Schedule {
    let mut schedule: Schedule =
        serde_json::from_str(text(&secret["metadata"]["annotations"][SCHEDULE])).unwrap_or_default();
    schedule.retain(|key, times| {
        let held = text(&secret["data"][key]);
        // The caches hold a digest in place of the token.
        [held, &digest_of(held)].iter().any(|digest| checksum(digest, times.expires) == times.check)
    });
    schedule
}

/// Salted, and far too short to say anything about a token.
fn checksum(digest: &str, expires: i64) -> u32 {
    u32::from_str_radix(&hash(format!("{expires} {digest}").as_bytes(), 4), 16).unwrap_or_default()
}

/// When the first token in a Secret expires, in seconds since the epoch. Reads only the metadata.
pub fn first_expiry(secret: &Object) -> Option<i64> {
    let schedule: Schedule =
        serde_json::from_str(secret.metadata::<Value>()["annotations"][SCHEDULE].as_str()?).ok()?;
    schedule.values().map(|times| times.expires).min()
}

/// A token Secret with these new tokens. As a merge patch, it leaves the other tokens of `schedule` in place.
pub fn secret(tenant: &TenantName, pod_name: &str, uid: &str, mut schedule: Schedule, minted: &[Minted]) -> Value {
    schedule.extend(minted.iter().map(|minted| (minted.key.clone(), minted.times)));
    let data: Value = minted.iter().map(|minted| (&minted.key, BASE64_STANDARD.encode(&minted.token))).collect();
    let mut secret = json!({"metadata": {"name": token_secret(uid)}, "data": data});
    marks::mark(&mut secret, tenant, Kind::POD, &json!({"metadata": {"name": pod_name, "uid": uid}}));
    object(at(&mut secret, "metadata/annotations")).insert(SCHEDULE.into(), json!(schedule).to_string().into());
    secret
}

/// The pod whose tokens this Secret holds, if it is one of this tenant's token Secrets.
pub fn owner(tenant: &TenantName, secret: &Object) -> Option<Origin> {
    let marks = Marks::of(secret);
    let pod = &marks.annotations;
    (marks.belong_to(tenant) && pod.kind == Kind::POD.name() && *secret.name == token_secret(&pod.uid))
        .then_some(marks.annotations)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_earliest_of_the_three_limits_decides() {
        let in_use = |life| time_in_use(SignedDuration::from_secs(life)).as_secs();
        assert_eq!([600, 1000, 3607, 86_400, 31_536_000].map(in_use), [300, 700, 2885, 69_120, 86_400]);
        assert_eq!([-5, 0, 60].map(in_use), [10, 10, 30]);
    }

    #[test]
    fn a_skewed_server_clock_does_not_move_the_schedule() {
        let status = json!({"token": "t", "expirationTimestamp": "2020-01-01T00:10:00Z"});
        let answer = json!({"metadata": {"creationTimestamp": "2020-01-01T00:00:00Z"}, "status": status});
        let minted = Minted::from_answer("token-0", &answer, Timestamp::from_second(1000).unwrap()).unwrap();
        let secret = secret(&"acme".parse().unwrap(), "p", "u", Schedule::new(), &[minted]);
        let Times { renew, expires, check } = schedule(&secret)["token-0"];
        assert_eq!((renew, expires), (1300, 1600));
        let stored = format!(r#"{{"token-0":{{"check":{check},"expires":1600,"renew":1300}}}}"#);
        assert_eq!(secret["metadata"]["annotations"][SCHEDULE], stored);
    }

    #[test]
    fn a_token_that_somebody_has_changed_is_off_the_schedule() {
        let answer = json!({"status": {"token": "t", "expirationTimestamp": "2020-01-01T00:10:00Z"}});
        let minted = ["a", "b"].map(|key| Minted::from_answer(key, &answer, Timestamp::UNIX_EPOCH).unwrap());
        let mut secret = secret(&"acme".parse().unwrap(), "p", "u", Schedule::new(), &minted);
        secret["data"]["b"] = BASE64_STANDARD.encode("other").into();
        assert_eq!(Vec::from_iter(schedule(&secret).keys()), ["a"]);
        crate::translate::content::slim_secret(&mut secret);
        assert_eq!(Vec::from_iter(schedule(&secret).keys()), ["a"]);
    }

    #[test]
    fn equal_projections_share_a_token_and_other_sources_stay() {
        let token = |path: &str, audience: &str| json!({"serviceAccountToken": {"path": path, "audience": audience}});
        let sources = json!([token("a", ""), {"configMap": {"name": "c"}}, token("b", "sts"), token("c", "")]);
        let mut spec = json!({"volumes": [{"projected": {"sources": sources}}]});
        assert_eq!(requests(&spec).len(), 2);
        project(&mut spec, "u");
        let item = |path: &str, key: &str| json!({"secret": {"name": token_secret("u"), "items": [{"key": key, "path": path}]}});
        let expected =
            json!([item("a", "token-0"), {"configMap": {"name": "c"}}, item("b", "token-1"), item("c", "token-0")]);
        assert_eq!(spec["volumes"][0]["projected"]["sources"], expected);
    }
}
