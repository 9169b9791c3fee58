//! A container's variables, command and arguments.

use super::*;

cases!(
    variables_come_from_every_source,
    commands_and_arguments_replace_the_images_and_are_expanded,
    a_sub_path_is_expanded_or_refused_until_it_is_mended,
);

fn field(path: &str) -> Value {
    json!({"fieldRef": {"fieldPath": path}})
}

async fn variables_come_from_every_source(site: &Site) {
    site.create(CONFIG_MAP, config_map("settings", &[("colour", "red"), ("1-odd.key", "odd")])).await;
    site.create(SECRET, secret("keys", &[("password", "sesame")])).await;
    let web = site.create(SERVICE, service("my-web", json!({}))).await;
    let resource = |name, of| json!({"resourceFieldRef": {"resource": name, "containerName": of}});
    let resources = json!({"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"cpu": "1250m", "memory": "64Mi"}});
    let containers = [container("app", "env", json!({"resources": resources})), container("free", "true", json!({}))];
    // Without a shell, which would drop the odd names.
    let mut app = pod("app").spec(json!({"containers": containers})).container(json!({"command": ["env"]}));
    for (name, source) in [
        ("COLOUR", json!({"configMapKeyRef": {"name": "settings", "key": "colour"}})),
        ("PASSWORD", json!({"secretKeyRef": {"name": "keys", "key": "password"}})),
        ("NAME", field("metadata.name")),
        ("NAMESPACE", field("metadata.namespace")),
        ("UID", field("metadata.uid")),
        ("POD_IP", field("status.podIP")),
        ("HOST_IP", field("status.hostIP")),
        ("HOST_IPS", field("status.hostIPs")),
        ("CPU_LIMIT", resource("limits.cpu", "app")),
        ("CPU_REQUEST", resource("requests.cpu", "app")),
        ("MEMORY_LIMIT", resource("limits.memory", "app")),
        ("MEMORY_REQUEST", resource("requests.memory", "app")),
        ("NODE_CPU", resource("limits.cpu", "free")),
        ("NODE_MEMORY", resource("limits.memory", "free")),
    ] {
        app = app.variable(name, source);
    }
    for prefix in ["", "p_", "9 -"] {
        app = app.env_from(json!({"prefix": prefix, "configMapRef": {"name": "settings"}}));
        app = app.env_from(json!({"prefix": prefix, "secretRef": {"name": "keys"}}));
    }
    // A kubelet may start a pod before it has heard of a new Service, so the official test tries again, too.
    let (pod, variables) = eventually("the pod has the Service's variables", async || {
        let name = unique("app");
        let output = site.output_of(app.clone().metadata(json!({"name": name}))).await;
        let pairs = output.lines().filter_map(|line| line.split_once('='));
        let variables = Value::from_iter(pairs);
        ensure(variables["MY_WEB_PORT"].is_string(), output)?;
        Ok((site.get(POD, &name).await, variables))
    })
    .await;

    let node = site.get(NODE, text(&pod["spec"]["nodeName"])).await;
    let (host, link) = (internal_ip(&node), format!("tcp://{}:80", cluster_ip(&web)));
    assert_has(&pod, status(json!({"hostIP": host, "hostIPs": [{"ip": host}]})));
    let expected = json!({
        "COLOUR": "red", "colour": "red", "p_colour": "red", "9 -colour": "red", "1-odd.key": "odd",
        "PASSWORD": "sesame", "password": "sesame", "p_password": "sesame", "9 -password": "sesame",
        "NAME": name(&pod), "NAMESPACE": site.namespace(), "UID": uid(&pod),
        "POD_IP": pod_ip(&pod), "HOST_IP": host, "HOST_IPS": host,
        "CPU_LIMIT": "2", "CPU_REQUEST": "1", "MEMORY_LIMIT": "67108864", "MEMORY_REQUEST": "33554432",
        "MY_WEB_SERVICE_HOST": cluster_ip(&web), "MY_WEB_SERVICE_PORT": "80", "MY_WEB_PORT": link,
        "MY_WEB_PORT_80_TCP": link, "MY_WEB_PORT_80_TCP_ADDR": cluster_ip(&web),
    });
    assert_has(&variables, expected);
    for name in ["NODE_CPU", "NODE_MEMORY"] {
        assert!(text(&variables[name]).parse::<u64>().unwrap() > 0, "{name}");
    }
}

async fn commands_and_arguments_replace_the_images_and_are_expanded(site: &Site) {
    let variables = json!({"env": [
        {"name": "FOO", "value": "foo"}, {"name": "NS", "valueFrom": field("metadata.namespace")},
        {"name": "BOTH", "value": "$(FOO);$(NS);$(UNSET);$$(FOO)"},
    ]});
    let composed = format!("foo;{};$(UNSET);$(FOO)", site.namespace());
    for (name, fields, expected) in [
        ("arguments", json!({"args": ["echo", "$(FOO)"]}), "foo"),
        ("command", json!({"command": ["echo", "$(NS)"]}), site.namespace()),
        ("both", json!({"command": ["echo", "one"], "args": ["two"]}), "one two"),
        ("composed", json!({"command": ["sh", "-c", "echo \"$BOTH\""]}), &composed),
    ] {
        assert_eq!(site.output_of(pod(name).container(variables.clone()).container(fields)).await, expected);
    }
    site.run(pod("default")).await;
    site.expect("default", &[("grep -c 'sleep 2147483647' /proc/1/cmdline", "1")]).await;
}

async fn a_sub_path_is_expanded_or_refused_until_it_is_mended(site: &Site) {
    let annotated = |path| json!({"annotations": {"path": path}});
    let mounts = json!({"volumeMounts": [
        {"name": "volume-0", "mountPath": "/whole"},
        {"name": "volume-0", "mountPath": "/part", "subPathExpr": "$(WHERE)/$(NS)"},
    ]});
    for (name, path) in [("absolute", "/tmp"), ("upward", "..")] {
        let pod = pod(name).metadata(annotated(path)).mount("/whole", json!({"emptyDir": {}}));
        let pod = pod.variable("WHERE", field("metadata.annotations['path']"));
        site.create(POD, pod.variable("NS", field("metadata.namespace")).container(mounts.clone())).await;
    }
    let refused = json!([{"state": {"waiting": {"reason": "CreateContainerConfigError"}}}]);
    for name in ["absolute", "upward"] {
        site.reach(POD, name, status(json!({"containerStatuses": refused}))).await;
    }
    site.patch(POD, "absolute", json!({"metadata": annotated("mended")})).await;
    site.wait(POD, "absolute", is_ready).await;
    let script = format!("echo written >/part/file; cat /whole/mended/{}/file", site.namespace());
    site.expect("absolute", &[(script, "written")]).await;
}
