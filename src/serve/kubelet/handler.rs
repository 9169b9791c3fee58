//! The checks that stand between a request and a pod.

use std::sync::Arc;

use http::{Request, Response, StatusCode};
use http_body_util::Either;
use hyper::body::Incoming;
use rustls::pki_types::CertificateDer;
use serde_json::Value;
use tracing::debug;

use super::{
    Pods, Tasks,
    auth::Auth,
    client::Client,
    refusal::Refusal,
    relay::{self, Body},
    route::Route,
};
use crate::api::{kubeconfig::Side, transport::Transport};
use crate::translate::marks;

pub(super) struct Handler {
    auth: Auth,
    tenant: Client,
    host: Client,
    pods: Arc<dyn Pods>,
}

impl Handler {
    pub(super) fn new(tenant: Transport, host: Transport, pods: Arc<dyn Pods>) -> Self {
        let tenant = Client { side: Side::Tenant, transport: tenant };
        Self { auth: Auth::new(tenant.clone()), tenant, host: Client { side: Side::Super, transport: host }, pods }
    }

    pub(super) async fn handle(
        &self,
        request: Request<Incoming>,
        chain: &[CertificateDer<'_>],
        tasks: &Tasks,
    ) -> Response<Body> {
        self.answer(request, chain, tasks).await.unwrap_or_else(|refusal| refusal.into_response().map(Either::Left))
    }

    async fn answer(
        &self,
        request: Request<Incoming>,
        chain: &[CertificateDer<'_>],
        tasks: &Tasks,
    ) -> Result<Response<Body>, Refusal> {
        let user = self.auth.authenticate(chain, request.headers()).await?;
        let uri = request.uri().clone();
        let route = match Route::parse(request.method(), &uri) {
            Ok(route) => route,
            Err(refusal) => {
                self.auth.authorize(&user, "get", "").await?;
                return if uri.path() == "/healthz" {
                    Ok(Response::new(Either::Left("ok".into())))
                } else {
                    Err(refusal)
                };
            }
        };
        // One server stands in for every node, so it takes the pod to tell which node is meant.
        // Whether the pod exists is told only to those who pass.
        let original = self.tenant.get(&pod_path(route.namespace, route.pod)).await?;
        self.auth.authorize(&user, route.verb(), original["spec"]["nodeName"].as_str().unwrap_or_default()).await?;
        let no_pod = || Refusal::not_found(format!("pod {:?} does not exist", route.pod));
        let uid = original["metadata"]["uid"].as_str().ok_or_else(no_pod)?;

        let super_namespace = self.pods.super_namespace(route.namespace);
        let path = pod_path(&super_namespace, route.pod);
        let copy = self.host.get(&path).await?;
        if !self.pods.is_copy(&copy, route.pod) || copy["metadata"]["annotations"][marks::UID] != uid {
            return Err(no_pod());
        }
        if let Some(container) = route.container {
            check_container(&original, &copy, container, route.pod)?;
        }

        // Not the query: a command line may hold a password.
        debug!(user = user.username, path = uri.path(), "relaying a request to the kubelet API");
        relay::relay(&self.host, request, &route.upstream(&path), tasks)
            .await
            .map_err(|refusal| Refusal::new(refusal.status, refusal.message.replace(&super_namespace, route.namespace)))
    }
}

fn pod_path(namespace: &str, name: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/pods/{name}")
}

/// The container must be in the same list on both sides, or an ephemeral container that the tenant
/// names after a webhook's sidecar would lead into that sidecar.
fn check_container(original: &Value, copy: &Value, name: &str, pod: &str) -> Result<(), Refusal> {
    let list_in = |pod: &Value| {
        let has_it =
            |list: &&str| pod["spec"][list].as_array().is_some_and(|all| all.iter().any(|one| one["name"] == name));
        ["containers", "initContainers", "ephemeralContainers"].into_iter().find(has_it)
    };
    match list_in(original) {
        None => Err(Refusal::not_found(format!("container {name:?} not found in pod {pod:?}"))),
        list if list == list_in(copy) => Ok(()),
        _ => Err(Refusal::new(StatusCode::BAD_REQUEST, format!("container {name:?} in pod {pod:?} is not available"))),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_containers_that_came_from_the_tenant_can_be_reached() {
        let named = |names: &[&str]| names.iter().map(|name| json!({"name": name})).collect::<Value>();
        let original =
            json!({"spec": {"containers": named(&["app"]), "ephemeralContainers": named(&["debug", "mesh", "new"])}});
        let copy =
            json!({"spec": {"containers": named(&["app", "mesh", "agent"]), "ephemeralContainers": named(&["debug"])}});
        let status = |name| check_container(&original, &copy, name, "p").err().map(|refusal| refusal.status.as_u16());
        assert_eq!(["app", "debug", "agent", "mesh", "new"].map(status), [None, None, Some(404), Some(400), Some(400)]);
    }
}
