//! `--reserve-addresses`: the webhook that the tenant's API server calls for each Service.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body as _, Incoming};
use rand::seq::IndexedRandom;
use serde_json::{Value, json};
use tokio::sync::{Mutex, Semaphore};
use tokio::time::timeout;

use super::https::{Body, Denial, respond};
use crate::kinds::service::Services;
use crate::kinds::service::reservation::{Admission, Credentials, PATH_PREFIX};
use crate::sync::Context;
use crate::translate::json::{hash, text};

/// Two Services of the largest size that an API server takes.
const MAX_REVIEW_BYTES: usize = 7 << 20;
/// Less than the webhook's, so that the caller hears why.
const DEADLINE: Duration = Duration::from_secs(9);
/// An outage of the tenant must not hold up the handshakes of logs and exec.
const READ_DEADLINE: Duration = Duration::from_secs(2);
/// An API server's own, for `generateName`.
const SUFFIX_LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
const LONGEST_PREFIX: usize = 58;

pub struct Webhook {
    cx: Rc<Context>,
    services: &'static Services,
    /// With the version of the tenant's cache that they were read at.
    credentials: Mutex<(Option<u64>, Option<Rc<Credentials>>)>,
    presented: RefCell<String>,
    /// For the bytes of the reviews that are under way.
    room: Semaphore,
}

impl Webhook {
    pub fn new(cx: Rc<Context>, services: &'static Services) -> Self {
        Self {
            cx,
            services,
            credentials: Mutex::default(),
            presented: RefCell::default(),
            room: Semaphore::new(2 * MAX_REVIEW_BYTES),
        }
    }

    /// The certificate and key that all replicas share, if they have changed since the last call.
    pub async fn new_certificate(&self) -> Option<(String, String)> {
        let credentials = self.credentials().await?;
        let is_new = self.presented.replace(credentials.certificate.clone()) != credentials.certificate;
        is_new.then(|| (credentials.certificate.clone(), credentials.key.clone()))
    }

    /// The cache keeps no Secret's data, but tells when to read it again.
    async fn credentials(&self) -> Option<Rc<Credentials>> {
        let (read_at, known) = &mut *self.credentials.lock().await;
        let version = Credentials::cached_version(&self.cx);
        if version != *read_at
            && let Ok(Ok(newer)) = timeout(READ_DEADLINE, Credentials::read(&self.cx.tenant)).await
        {
            (*read_at, *known) = (version, newer.map(Rc::new));
        }
        known.clone()
    }

    pub async fn answer(&self, request: Request<Incoming>) -> Result<Response<Body>, Denial> {
        // Digests, so that the time of the comparison tells nothing.
        let given = hash(request.uri().path().trim_start_matches(PATH_PREFIX).as_bytes(), 32);
        if self.credentials().await.is_none_or(|known| hash(known.token.as_bytes(), 32) != given) {
            return Err(Denial::new(StatusCode::UNAUTHORIZED, "Unauthorized"));
        }
        let most = request.body().size_hint().upper().unwrap_or(u64::MAX).min(MAX_REVIEW_BYTES as u64);
        let _room = self.room.acquire_many(most as u32).await;
        let body = timeout(DEADLINE, Limited::new(request.into_body(), MAX_REVIEW_BYTES).collect()).await;
        let review =
            body.ok().and_then(Result::ok).and_then(|body| serde_json::from_slice::<Value>(&body.to_bytes()).ok());
        let review = review
            .ok_or_else(|| Denial::new(StatusCode::BAD_REQUEST, "expected an AdmissionReview of at most 7 MiB"))?;
        let mut response = self.review(&review["request"]).await;
        response["uid"] = review["request"]["uid"].clone();
        let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
        Ok(respond(StatusCode::OK, "application/json", review.to_string()))
    }

    async fn review(&self, request: &Value) -> Value {
        let (service, namespace) = (&request["object"], text(&request["namespace"]));
        let Some(name) = name_of(service).filter(|_| request["dryRun"] != true) else {
            return json!({"allowed": true});
        };
        let admission =
            timeout(DEADLINE, self.services.reserve(&self.cx, namespace, &name, service, &request["oldObject"]));
        match admission.await.unwrap_or_else(|_| Admission::Skipped("it took too long".into())) {
            Admission::Unchanged => json!({"allowed": true}),
            Admission::Reserved(spec) => {
                let patch = [("/spec", spec), ("/metadata/name", name.into())];
                let patch =
                    Value::from_iter(patch.map(|(path, value)| json!({"op": "add", "path": path, "value": value})));
                json!({"allowed": true, "patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(patch.to_string())})
            }
            Admission::Refused(message) => {
                json!({"allowed": false, "status": {"code": 422, "reason": "Invalid", "message": message}})
            }
            Admission::Skipped(why) => {
                json!({"allowed": true, "warnings": [format!("no address is reserved for this Service, so it may work at another: {why}")]})
            }
        }
    }
}

/// A reservation needs the name now, and the API server would make one up only later.
fn name_of(service: &Value) -> Option<String> {
    match ["name", "generateName"].map(|field| text(&service["metadata"][field])) {
        ["", ""] => None,
        ["", prefix] => {
            let suffix =
                (0..5).filter_map(|_| SUFFIX_LETTERS.choose(&mut rand::rng()).map(|letter| char::from(*letter)));
            Some(prefix.chars().take(LONGEST_PREFIX).chain(suffix).collect())
        }
        [name, _] => Some(name.into()),
    }
}
