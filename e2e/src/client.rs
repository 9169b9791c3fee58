//! A small Kubernetes client for JSON objects.

use std::fmt;

use bytes::Bytes;
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use serde_json::{Value, json};

use crate::command::Command;
use crate::kinds::{EVENT, Kind};
use crate::kubeconfig::Kubeconfig;
use crate::objects::{merged, text};
use crate::runtime;
use crate::wait::{PATIENCE, ensure, eventually};

/// A request that failed.
#[derive(Clone, Debug)]
pub struct ApiError {
    /// The HTTP status, or 0 when no answer came.
    pub code: u16,
    /// The request, and what the server or the network said.
    pub message: String,
}

impl fmt::Display for ApiError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} ({})", self.message, self.code)
    }
}

impl std::error::Error for ApiError {}

/// Lets `?` work inside [`eventually`].
impl From<ApiError> for String {
    fn from(error: ApiError) -> Self {
        error.to_string()
    }
}

/// Talks to one API server, about one namespace or all. Cheap to clone, and usable from any runtime.
///
/// Where a method takes a `name`, `"web/status"` names a subresource.
#[derive(Clone)]
pub struct Client {
    // HTTP/1.1, so that no number of watches can use up a connection's streams.
    http: legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    kubeconfig: Kubeconfig,
    namespace: Option<String>,
}

impl Client {
    /// A client for all namespaces.
    pub fn new(kubeconfig: Kubeconfig) -> Self {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let tls = HttpsConnectorBuilder::new().with_tls_config(kubeconfig.tls());
        let mut http = legacy::Client::builder(TokioExecutor::new());
        // The default is 90 s, just when an API server closes an idle connection, so a request could cross that.
        http.pool_idle_timeout(std::time::Duration::from_secs(30));
        Self { http: http.build(tls.https_only().enable_http1().wrap_connector(tcp)), kubeconfig, namespace: None }
    }

    /// The same client, about one namespace.
    pub fn within(&self, namespace: &str) -> Self {
        Self { namespace: Some(namespace.to_owned()), ..self.clone() }
    }

    /// The namespace given to [`Client::within`].
    pub fn namespace(&self) -> &str {
        self.namespace.as_deref().expect("this client is about all namespaces")
    }

    /// The kubeconfig in use.
    pub fn kubeconfig(&self) -> &Kubeconfig {
        &self.kubeconfig
    }

    /// The path of a collection.
    pub fn path(&self, kind: Kind) -> String {
        kind.path(self.namespace.as_deref())
    }

    /// Sends any request. A `PATCH` is a JSON patch if its body is an array, else a merge patch.
    /// An answer that is not JSON comes back as a string.
    pub async fn request(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value, ApiError> {
        let content_type = match body {
            Some(Value::Array(_)) if method == Method::PATCH => "application/json-patch+json",
            _ if method == Method::PATCH => "application/merge-patch+json",
            _ => "application/json",
        };
        let fail = |code, reason: &dyn fmt::Display| ApiError { code, message: format!("{method} {path}: {reason}") };
        let exchange = async {
            let response = self.send(method.clone(), path, content_type, body).await?;
            let status = response.status();
            let body = response.into_body().collect().await.map_err(|error| error.to_string())?;
            Ok::<_, String>((status, body.to_bytes()))
        };
        let outcome = tokio::time::timeout(PATIENCE, exchange).await.map_err(|elapsed| fail(0, &elapsed))?;
        let (status, bytes) = outcome.map_err(|reason| fail(0, &reason))?;
        let answer = serde_json::from_slice(&bytes).unwrap_or_else(|_| json!(String::from_utf8_lossy(&bytes)));
        if status.is_success() {
            return Ok(answer);
        }
        Err(fail(status.as_u16(), answer.get("message").unwrap_or(&answer)))
    }

    pub(crate) async fn send(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: Option<&Value>,
    ) -> Result<Response<Incoming>, String> {
        let mut request = Request::builder();
        if let Some(token) = self.kubeconfig.token() {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        let request = request
            .method(method)
            .uri(format!("https://{}{path}", self.kubeconfig.address()))
            .header("content-type", content_type)
            .header("user-agent", "e2e")
            .body(Full::from(body.map(Value::to_string).unwrap_or_default()))
            .map_err(|error| error.to_string())?;
        let http = self.http.clone();
        let response = runtime::spawn(async move { http.request(request).await }).await;
        response.map_err(|error| error.to_string())?.map_err(|error| format!("{error:?}"))
    }

    /// Reads an object; `None` is the server's "not found".
    pub async fn try_get(&self, kind: Kind, name: &str) -> Result<Option<Value>, ApiError> {
        match self.request(Method::GET, &format!("{}/{name}", self.path(kind)), None).await {
            Err(error) if error.code == 404 => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// Reads an object that may not exist.
    pub async fn find(&self, kind: Kind, name: &str) -> Option<Value> {
        must(self.try_get(kind, name).await)
    }

    /// Reads an object that must exist.
    pub async fn get(&self, kind: Kind, name: &str) -> Value {
        self.find(kind, name).await.unwrap_or_else(|| panic!("{}/{name} does not exist", self.path(kind)))
    }

    /// Lists the objects that match a label selector, which may be empty.
    pub async fn try_list(&self, kind: Kind, labels: &str) -> Result<Vec<Value>, ApiError> {
        let path = format!("{}?labelSelector={}", self.path(kind), labels.replace(' ', "%20"));
        match self.request(Method::GET, &path, None).await?["items"].take() {
            Value::Array(items) => Ok(items),
            _ => Ok(Vec::new()),
        }
    }

    /// Lists all objects of a kind.
    pub async fn list(&self, kind: Kind) -> Vec<Value> {
        self.select(kind, "").await
    }

    /// Lists the objects that match a label selector.
    pub async fn select(&self, kind: Kind, labels: &str) -> Vec<Value> {
        must(self.try_list(kind, labels).await)
    }

    /// Creates an object, filling in `apiVersion` and `kind`.
    pub async fn try_create(&self, kind: Kind, object: impl Into<Value>) -> Result<Value, ApiError> {
        let mut object = object.into();
        object["apiVersion"] = json!(kind.api_version);
        object["kind"] = json!(kind.name);
        self.request(Method::POST, &self.path(kind), Some(&object)).await
    }

    /// Like [`Client::try_create`], and must succeed.
    pub async fn create(&self, kind: Kind, object: impl Into<Value>) -> Value {
        must(self.try_create(kind, object).await)
    }

    /// Posts to a subresource, such as `"web/eviction"`.
    pub async fn try_post(&self, kind: Kind, name: &str, body: Value) -> Result<Value, ApiError> {
        self.request(Method::POST, &format!("{}/{name}", self.path(kind)), Some(&body)).await
    }

    /// Applies a merge patch, or a JSON patch if `patch` is an array.
    pub async fn try_patch(&self, kind: Kind, name: &str, patch: Value) -> Result<Value, ApiError> {
        self.request(Method::PATCH, &format!("{}/{name}", self.path(kind)), Some(&patch)).await
    }

    /// Like [`Client::try_patch`], and must succeed.
    pub async fn patch(&self, kind: Kind, name: &str, patch: Value) -> Value {
        must(self.try_patch(kind, name, patch).await)
    }

    /// Deletes an object, with `DeleteOptions` such as `{"gracePeriodSeconds": 0}`.
    pub async fn try_delete(&self, kind: Kind, name: &str, options: Value) -> Result<Value, ApiError> {
        self.request(Method::DELETE, &format!("{}/{name}", self.path(kind)), Some(&options)).await
    }

    /// Deletes an object as `kubectl delete --wait=false` does.
    pub async fn delete(&self, kind: Kind, name: &str) {
        must(self.try_delete(kind, name, json!({"propagationPolicy": "Background"})).await);
    }

    /// Deletes an object with a grace period; 0 forces it.
    pub async fn delete_within(&self, kind: Kind, name: &str, seconds: u32) {
        must(self.try_delete(kind, name, json!({"gracePeriodSeconds": seconds})).await);
    }

    /// Waits until an object exists and meets a condition. A failure shows the caller's line and the last value.
    #[track_caller]
    pub fn wait(&self, kind: Kind, name: &str, condition: impl Fn(&Value) -> bool) -> impl Future<Output = Value> {
        eventually(format!("{}/{name} meets the condition", self.path(kind)), async move || {
            let mut object = self.try_get(kind, name).await?.ok_or("it does not exist")?;
            if condition(&object) {
                return Ok(object);
            }
            object["metadata"]["managedFields"].take();
            Err(format!("{object:#}"))
        })
    }

    /// Waits until an object exists.
    #[track_caller]
    pub fn wait_exists(&self, kind: Kind, name: &str) -> impl Future<Output = Value> {
        self.wait(kind, name, |_| true)
    }

    /// Waits until an object does not exist.
    #[track_caller]
    pub fn wait_gone(&self, kind: Kind, name: &str) -> impl Future<Output = ()> {
        eventually(format!("{}/{name} is gone", self.path(kind)), async move || {
            match self.try_get(kind, name).await? {
                Some(object) => Err(format!("metadata: {}\nstatus: {}", object["metadata"], object["status"])),
                None => Ok(()),
            }
        })
    }

    /// The Events about objects of this name.
    pub async fn events(&self, name: &str) -> Vec<Value> {
        self.list(EVENT).await.into_iter().filter(|event| event["involvedObject"]["name"] == name).collect()
    }

    /// Waits for an Event with this reason about an object of this name.
    #[track_caller]
    pub fn wait_event(&self, name: &str, reason: &str) -> impl Future<Output = Value> {
        eventually(format!("{name} has an Event {reason}"), async move || {
            let events = self.events(name).await;
            let describe = |event: &Value| format!("{}: {}\n", event["reason"], event["message"]);
            let found = events.iter().find(|event| event["reason"] == reason).cloned();
            found.ok_or_else(|| events.iter().map(describe).collect())
        })
    }

    /// Waits for an Event with this reason, about an object of this name, whose message has `words` in it.
    pub async fn wait_told(&self, name: &str, reason: &str, words: &str) {
        eventually(format!("{name} is told {reason}: {words}"), async || {
            let events = self.events(name).await;
            let fits = |event: &Value| event["reason"] == reason && text(&event["message"]).contains(words);
            ensure(events.iter().any(fits), Value::from_iter(events.iter().map(|event| event["message"].clone())))
        })
        .await;
    }

    /// Waits until admission refuses this object with all of these `words`. Nothing is stored meanwhile.
    pub async fn wait_refused(&self, kind: Kind, object: Value, words: &[&str]) {
        let path = format!("{}?dryRun=All", self.path(kind));
        let object = merged(object, json!({"apiVersion": kind.api_version, "kind": kind.name}));
        eventually(format!("it is refused with {words:?}"), async || {
            let answer = self.request(Method::POST, &path, Some(&object)).await;
            let fits = |error: &ApiError| error.code == 403 && words.iter().all(|word| error.message.contains(word));
            ensure(answer.as_ref().is_err_and(fits), format!("{answer:?}"))
        })
        .await;
    }

    /// `kubectl` with this client's kubeconfig and namespace.
    pub fn kubectl(&self, arguments: &[&str]) -> Command {
        self.tool("kubectl").args(self.namespace.iter().map(|name| format!("--namespace={name}"))).args(arguments)
    }

    /// Any program that reads `KUBECONFIG`, such as `helm`.
    pub fn tool(&self, program: &str) -> Command {
        let path = self.kubeconfig.path();
        Command::new(program).env("KUBECONFIG", path).env("KUBECACHEDIR", path.with_extension("cache"))
    }
}

pub(crate) fn must<T>(outcome: Result<T, ApiError>) -> T {
    outcome.unwrap_or_else(|error| panic!("{error}"))
}
