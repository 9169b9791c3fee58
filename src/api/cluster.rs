//! The verbs of one API server. Nothing is retried here: the queue does that, through the rate limiter.

use super::kubeconfig::Side;
use super::transport::{Lane, Transport};
use super::{Error, Gate, Kind, Object};
use bytes::Bytes;
use http::{Method, Request, header};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::sync::Arc;

/// One API server.
#[derive(Clone)]
pub struct Cluster {
    pub side: Side,
    pub transport: Transport,
    gate: Arc<Gate>,
}

/// One page of a consistent list.
#[derive(Deserialize)]
pub struct Page {
    #[serde(default)]
    pub items: Vec<Object>,
    pub metadata: PageMetadata,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PageMetadata {
    #[serde(default)]
    pub resource_version: String,
    #[serde(default)]
    r#continue: String,
}

/// A change to one object.
#[derive(Clone, Copy)]
pub enum Write<'a> {
    Create(&'a Value),
    /// Conditional on the resource version in the body.
    Replace(&'a Value),
    /// [`Self::Replace`] through the named subresource.
    ReplacePart(&'static str, &'a Value),
    /// A JSON merge patch.
    Patch(&'a Value),
}

/// The syncer finds dropped fields itself, and the server saves a second parse.
const WRITE_QUERY: &str = "?fieldManager=syncer&fieldValidation=Ignore";

fn lane(kind: Kind) -> Lane {
    if kind == Kind::LEASE { Lane::Lease } else { Lane::Request }
}

impl Cluster {
    pub fn new(side: Side, transport: Transport, gate: Arc<Gate>) -> Self {
        Self { side, transport, gate }
    }

    /// A consistent read. `None` only if the server says that this object does not exist.
    pub async fn get(&self, kind: Kind, namespace: &str, name: &str) -> Result<Option<Object>, Error> {
        let Some(path) = kind.path(namespace, name) else { return Ok(None) };
        match self.send(lane(kind), Method::GET, &path, None).await {
            Err(error) if error.is_not_found(name) => Ok(None),
            other => self.decode(&other?).map(Some),
        }
    }

    /// Reads any path, such as discovery's.
    pub async fn read<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        self.decode(&self.send(Lane::Request, Method::GET, path, None).await?)
    }

    /// The first page of a list, with query parameters such as `limit` and `labelSelector`.
    pub async fn page(&self, kind: Kind, namespace: &str, query: &[(&str, &str)]) -> Result<Page, Error> {
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
        self.read(&format!("{}?{query}", kind.collection(namespace))).await
    }

    /// A whole consistent list.
    pub async fn list(&self, kind: Kind, namespace: &str, query: &[(&str, &str)]) -> Result<Vec<Object>, Error> {
        let (mut objects, mut next) = (Vec::new(), String::new());
        loop {
            let page = self.page(kind, namespace, &[query, &[("limit", "250"), ("continue", &next)]].concat()).await?;
            objects.extend(page.items);
            next = page.metadata.r#continue;
            if next.is_empty() {
                return Ok(objects);
            }
        }
    }

    /// Returns the object as the server stored it.
    pub async fn write(&self, kind: Kind, namespace: &str, name: &str, write: Write<'_>) -> Result<Object, Error> {
        let path = kind.path(namespace, name).ok_or(Error::InvalidName)?;
        let (method, path, body) = match write {
            Write::Create(body) => (Method::POST, kind.collection(namespace), body),
            Write::Replace(body) => (Method::PUT, path, body),
            Write::ReplacePart(part, body) => (Method::PUT, format!("{path}/{part}"), body),
            Write::Patch(body) => (Method::PATCH, path, body),
        };
        self.decode(&self.send(lane(kind), method, &(path + WRITE_QUERY), Some(body)).await?)
    }

    /// Whether the server would create this object. It stores nothing.
    pub async fn rehearse_create(&self, kind: Kind, namespace: &str, body: &Value) -> Result<(), Error> {
        let path = format!("{}{WRITE_QUERY}&dryRun=All", kind.collection(namespace));
        self.send(Lane::Request, Method::POST, &path, Some(body)).await.map(drop)
    }

    /// Posts to a subresource, such as `binding` or `token`.
    pub async fn post(
        &self,
        kind: Kind,
        namespace: &str,
        name: &str,
        part: &str,
        body: &Value,
    ) -> Result<Value, Error> {
        let path = kind.path(namespace, name).ok_or(Error::InvalidName)?;
        self.decode(&self.send(Lane::Request, Method::POST, &format!("{path}/{part}"), Some(body)).await?)
    }

    /// The user that the server takes us for. `None` if it is too old to say.
    pub async fn own_user(&self) -> Result<Option<String>, Error> {
        let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
        let path = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
        let review: Value = match self.send(Lane::Request, Method::POST, path, Some(&review)).await {
            Err(error) if error.code() == Some(404) => return Ok(None),
            other => self.decode(&other?)?,
        };
        Ok(review["status"]["userInfo"]["username"].as_str().map(str::to_owned))
    }

    /// Deletes this object and no other of its name. One that is gone already counts as deleted.
    pub async fn delete(&self, kind: Kind, object: &Object, grace_seconds: Option<i64>) -> Result<(), Error> {
        let path = kind.path(&object.namespace, &object.name).ok_or(Error::InvalidName)?;
        let options = json!({"preconditions": {"uid": object.uid}, "gracePeriodSeconds": grace_seconds});
        match self.send(Lane::Request, Method::DELETE, &path, Some(&options)).await {
            Err(error) if error.is_not_found(&object.name) => Ok(()),
            other => other.map(drop),
        }
    }

    async fn send(&self, lane: Lane, method: Method, path: &str, body: Option<&Value>) -> Result<Bytes, Error> {
        if !matches!(lane, Lane::Lease) {
            self.transport.admit().await;
        }
        if let Some(why) = body.and_then(|_| self.gate.closed()) {
            return Err(Error::GateClosed(why));
        }
        let media = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(header::ACCEPT, "application/json")
            .header(header::CONTENT_TYPE, media)
            .body(body.and_then(|body| serde_json::to_vec(body).ok()).unwrap_or_default().into())
            .map_err(|_| Error::InvalidName)?;
        let response =
            self.transport.send(lane, request).await.map_err(|cause| Error::Unreachable(self.side, cause))?;
        if response.status().is_success() {
            Ok(response.into_body())
        } else {
            Err(Error::from_response(self.side, &response))
        }
    }

    fn decode<T: DeserializeOwned>(&self, body: &[u8]) -> Result<T, Error> {
        // As text, which is checked once and not again for each string in it.
        str::from_utf8(body).ok().and_then(|body| serde_json::from_str(body).ok()).ok_or(Error::Undecodable(self.side))
    }
}
