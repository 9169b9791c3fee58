//! The API server calls a pod: webhooks, an aggregated API, and the proxy.

use base64::prelude::*;
use http::Method;
use http::request::Parts;

use super::support::backend::start_backend;
use super::*;

cases!(
    webhooks_refuse_change_and_time_out,
    a_webhook_converts_custom_resources,
    an_aggregated_api_is_discovered_and_served,
    the_proxy_reaches_pods_and_services_with_every_method,
);

const ADMISSION: &str = "admissionregistration.k8s.io/v1";
const VALIDATING: Kind = Kind::global(ADMISSION, "ValidatingWebhookConfiguration", "validatingwebhookconfigurations");
const MUTATING: Kind = Kind::global(ADMISSION, "MutatingWebhookConfiguration", "mutatingwebhookconfigurations");

fn client_config(site: &Site, path: &str, certificate: &str) -> Value {
    json!({"service": {"namespace": site.namespace(), "name": "backend", "path": path}, "caBundle": certificate})
}

fn reply(mut review: Value, response: Value) -> Option<Value> {
    review["response"] = merged(response, json!({"uid": review["request"].take()["uid"]}));
    Some(review)
}

fn admit(head: &Parts, review: Value) -> Option<Value> {
    let add = |path: &str, value: Value| {
        let patch = BASE64_STANDARD.encode(json!([{"op": "add", "path": path, "value": value}]).to_string());
        json!({"allowed": true, "patchType": "JSONPatch", "patch": patch})
    };
    let response = match (head.uri.path(), text(&review["request"]["kind"]["kind"])) {
        ("/refuse", _) => json!({"allowed": false, "status": {"message": "not today"}}),
        ("/change", "Pod") => add("/spec/initContainers", json!([container("added", "echo added", json!({}))])),
        ("/change", _) => add("/data", json!({"by": "webhook"})),
        _ => return None,
    };
    reply(review, response)
}

async fn webhooks_refuse_change_and_time_out(site: &Site) {
    let certificate = start_backend(site, admit).await;
    let hook = |name: &str, path, condition: &str| {
        let resources = ["pods", "pods/attach", "configmaps"];
        json!({
            "name": format!("{name}.example.com"), "clientConfig": client_config(site, path, &certificate),
            "sideEffects": "None", "admissionReviewVersions": ["v1"],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": site.namespace()}},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": resources, "operations": ["CREATE", "CONNECT"]}],
            "matchConditions": [{"name": "only", "expression": condition}],
        })
    };
    let silent = |name, policy| {
        let hook = hook(name, "/silent", &format!("request.name == '{name}'"));
        merged(hook, json!({"timeoutSeconds": 1, "failurePolicy": policy}))
    };
    let refuse = hook("refuse", "/refuse", "request.name.startsWith('refused') || request.operation == 'CONNECT'");
    let change = hook("change", "/change", "request.name.startsWith('changed') && request.operation == 'CREATE'");
    let validating = [refuse, silent("closed", "Fail"), silent("open", "Ignore")];
    site.create_global(MUTATING, merged(named(site.namespace()), json!({"webhooks": [change]}))).await;
    site.create_global(VALIDATING, merged(named(site.namespace()), json!({"webhooks": validating}))).await;
    eventually("both are in force", async || {
        let changed = site.try_create(CONFIG_MAP, named(&unique("changed"))).await?;
        let refused = site.try_create(CONFIG_MAP, named(&unique("refused"))).await;
        ensure(changed["data"].is_object() && refused.is_err(), changed)
    })
    .await;

    assert!(site.try_create(POD, pod("refused")).await.unwrap_err().message.contains("not today"));
    assert!(site.try_create(CONFIG_MAP, named("closed")).await.unwrap_err().message.contains("failed calling webhook"));
    site.create(CONFIG_MAP, named("open")).await;
    assert!(site.create(CONFIG_MAP, named("skipped")).await["data"].is_null());
    site.create(CONFIG_MAP, named("changed")).await;
    site.run(pod("changed").mount("/map", json!({"configMap": {"name": "changed"}}))).await;
    assert_eq!(site.exec("changed", "cat /map/by").await, "webhook");
    assert_eq!(site.kubectl(&["logs", "changed", "-c", "added"]).run().await.trim(), "added");
    assert!(site.kubectl(&["attach", "changed"]).try_run().await.unwrap_err().contains("not today"));

    site.delete(VALIDATING, site.namespace()).await;
    eventually("nothing refuses", async || Ok(site.try_create(CONFIG_MAP, named("refused")).await?)).await;
}

/// The field is `old` in v1, and `new` in v2.
fn convert(_: &Parts, review: Value) -> Option<Value> {
    let wanted = text(&review["request"]["desiredAPIVersion"]);
    let (from, to) = if wanted.ends_with("/v2") { ("old", "new") } else { ("new", "old") };
    let converted = Vec::from_iter(items(&review["request"]["objects"]).iter().map(|object| {
        json!({"apiVersion": wanted, "kind": object["kind"], "metadata": object["metadata"], to: object[from]})
    }));
    reply(review, json!({"result": {"status": "Success"}, "convertedObjects": converted}))
}

async fn a_webhook_converts_custom_resources(site: &Site) {
    let config = client_config(site, "/convert", &start_backend(site, convert).await);
    let group = format!("{}.example.com", site.namespace());
    let versions = |stored| {
        [("v1", "old"), ("v2", "new")].map(|(name, field)| {
            let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {field: {"type": "string"}}}});
            let selectable = json!([{"jsonPath": format!(".{field}")}]);
            json!({"name": name, "served": true, "storage": name == stored, "schema": schema, "selectableFields": selectable})
        })
    };
    // Cluster-scoped, so that no namespace's deletion depends on the webhook.
    let spec = json!({
        "group": group, "scope": "Cluster", "names": {"kind": "Thing", "plural": "things"}, "versions": versions("v1"),
        "conversion": {"strategy": "Webhook", "webhook": {"clientConfig": config, "conversionReviewVersions": ["v1"]}},
    });
    let definition = site.create_global(CRD, with_spec(&format!("things.{group}"), spec)).await;
    let path = |version| format!("/apis/{group}/{version}/things");
    let create = async |name: &str, version, field: &str| {
        let thing = json!({"apiVersion": format!("{group}/{version}"), "kind": "Thing", field: name});
        let thing = merged(named(name), thing);
        eventually(name, async || Ok(site.request(Method::POST, &path(version), Some(&thing)).await?)).await;
    };
    create("a", "v1", "old").await;
    site.patch(CRD, name(&definition), json!({"spec": {"versions": versions("v2")}})).await;
    create("b", "v2", "new").await;

    for (version, field) in [("v1", "old"), ("v2", "new")] {
        for (query, expected) in
            [(String::new(), json!(["a", "b"])), (format!("?fieldSelector={field}=b"), json!(["b"]))]
        {
            eventually(format!("{version}{query} lists {expected}"), async || {
                let list = site.request(Method::GET, &(path(version) + &query), None).await?;
                ensure(Value::from_iter(items(&list["items"]).iter().map(|it| it[field].clone())) == expected, list)
            })
            .await;
        }
    }
}

/// One resource, `callers`, whose objects tell who asked for them.
fn serve_callers(head: &Parts, _: Value) -> Option<Value> {
    Some(match Vec::from_iter(head.uri.path().split('/'))[..] {
        ["", "apis", group, "v1"] => json!({
            "kind": "APIResourceList", "apiVersion": "v1", "groupVersion": format!("{group}/v1"),
            "resources": [{"name": "callers", "singularName": "caller", "kind": "Caller", "namespaced": false, "verbs": ["get"]}],
        }),
        ["", "apis", group, "v1", "callers", name] => {
            let user = head.headers.get("x-remote-user").and_then(|user| user.to_str().ok());
            merged(named(name), json!({"apiVersion": format!("{group}/v1"), "kind": "Caller", "user": user}))
        }
        _ => Value::Null,
    })
}

async fn an_aggregated_api_is_discovered_and_served(site: &Site) {
    let group = format!("{}.example.com", site.namespace());
    let spec = json!({
        "group": group, "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 1,
        "service": {"namespace": site.namespace(), "name": "backend"}, "caBundle": start_backend(site, serve_callers).await,
    });
    let api = site.create_global(API_SERVICE, with_spec(&format!("v1.{group}"), spec)).await;
    site.reach(API_SERVICE, name(&api), status(json!({"conditions": [{"type": "Available", "status": "True"}]}))).await;
    let get = ["get", &format!("callers.{group}"), "me", "--output=jsonpath={.user}"];
    assert_eq!(eventually("kubectl finds it", async || site.kubectl(&get).try_run().await).await, "admin");
}

async fn the_proxy_reaches_pods_and_services_with_every_method(site: &Site) {
    start_backend(site, |head, _| Some(json!([head.method.as_str(), head.uri.to_string()]))).await;
    site.create(SERVICE, service("web", json!({"ports": [{"name": "page", "port": 80, "targetPort": "http"}]}))).await;
    site.run(web_server("web")).await;
    site.exec("web", "echo '<a href=\"/next\">next</a>' >/tmp/link.html").await;
    let (pods, services) = (site.path(POD), site.path(SERVICE));

    for target in [format!("{pods}/web"), format!("{pods}/http:web:8080"), format!("{services}/web:page")] {
        let path = format!("{target}/proxy/link.html");
        let page = eventually(&path, async || Ok(site.request(Method::GET, &path, None).await?)).await;
        assert_eq!(text(&page).trim(), format!("<a href=\"{target}/proxy/next\">next</a>"));
    }
    for target in [format!("{pods}/https:backend:8443"), format!("{services}/https:backend:https")] {
        for method in [Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE, Method::OPTIONS] {
            for path in ["/?a=b", "/some/path"] {
                let echo = site.request(method.clone(), &format!("{target}/proxy{path}"), None).await.unwrap();
                assert_eq!(echo, json!([method.as_str(), path]));
            }
        }
        site.request(Method::HEAD, &format!("{target}/proxy/some/path"), None).await.unwrap();
        assert_eq!(site.request(Method::GET, &format!("{target}/proxy"), None).await.unwrap_err().code, 301);
    }
}
