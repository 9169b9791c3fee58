//! ConfigMap, Secret, downward API, projected and emptyDir volumes.

use super::*;

cases!(
    files_have_their_content_and_modes,
    files_follow_their_sources,
    empty_directories_keep_modes_and_are_shared,
    pods_on_one_node_mount_fifty_config_maps_each,
);

/// Each way to mount the ConfigMap or Secret `name`, under a name of its own. `fields` go where `items` would.
fn volumes(name: &str, fields: Value, mode: Option<u32>) -> [(&'static str, Value); 4] {
    let source = |key: &str| merged(fields.clone(), json!({key: name}));
    let mode = json!({"defaultMode": mode});
    let projected =
        |kind: &str| json!({"projected": merged(mode.clone(), json!({"sources": [{kind: source("name")}]}))});
    [
        ("map", json!({"configMap": merged(source("name"), mode.clone())})),
        ("secret", json!({"secret": merged(source("secretName"), mode.clone())})),
        ("projected-map", projected("configMap")),
        ("projected-secret", projected("secret")),
    ]
}

fn downward_volumes(items: &Value, mode: Option<u32>) -> [(&'static str, Value); 2] {
    [
        ("downward", json!({"downwardAPI": {"items": items, "defaultMode": mode}})),
        (
            "projected-downward",
            json!({"projected": {"sources": [{"downwardAPI": {"items": items}}], "defaultMode": mode}}),
        ),
    ]
}

async fn write_both(site: &Client, name: &str, data: &[(&str, &str)]) {
    for (kind, object) in [(CONFIG_MAP, config_map(name, data)), (SECRET, secret(name, data))] {
        match site.find(kind, name).await {
            Some(_) => site.patch(kind, name, object).await,
            None => site.create(kind, object).await,
        };
    }
}

/// Prints a file's mode and content.
fn show(path: &str) -> String {
    format!("echo $(stat -Lc %a {path}) $(cat {path})")
}

async fn files_have_their_content_and_modes(site: &Site) {
    write_both(site, "data", &[("key", "value"), ("other", "more")]).await;
    write_both(&site.neighbour().await, "data", &[("key", "the neighbour's")]).await;
    site.create(CONFIG_MAP, merged(named("binary"), json!({"binaryData": {"key": "3sr+AP8="}}))).await;
    let resources = json!({"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"cpu": "1250m", "memory": "64Mi"}});
    let containers = [container("app", IDLE, json!({"resources": resources})), container("free", IDLE, json!({}))];
    let (mut root, mut table) = (pod("root").spec(json!({"containers": containers})), Vec::new());
    let mut row = |script: String, expected: &str| table.push((script, expected.to_owned()));

    let mapped = json!({"items": [{"key": "key", "path": "a/b"}, {"key": "other", "path": "own", "mode": 0o400}]});
    for (variant, fields, mode, files) in [
        ("plain", json!({}), None, [("key", "644 value"), ("other", "644 more")]),
        ("mode", json!({}), Some(0o400), [("key", "400 value"), ("other", "400 more")]),
        ("mapped", mapped.clone(), None, [("a/b", "644 value"), ("own", "400 more")]),
    ] {
        for (kind, volume) in volumes("data", fields, mode) {
            root = root.mount(&format!("/{variant}/{kind}"), volume);
            files.iter().for_each(|(file, expected)| row(show(&format!("/{variant}/{kind}/{file}")), expected));
        }
    }
    let name = json!({"path": "name", "fieldRef": {"fieldPath": "metadata.name"}});
    let resource =
        |of, path| json!({"path": format!("{of}/{path}"), "resourceFieldRef": {"containerName": of, "resource": path}});
    let mut files = vec![name.clone(), merged(name.clone(), json!({"path": "own", "mode": 0o440}))];
    files.extend(["limits.cpu", "limits.memory", "requests.cpu", "requests.memory"].map(|path| resource("app", path)));
    files.extend(["limits.cpu", "limits.memory"].map(|path| resource("free", path)));
    for (kind, volume) in downward_volumes(&json!(files), Some(0o400)) {
        root = root.mount(&format!("/{kind}"), volume);
        row(show(&format!("/{kind}/name")), "400 root");
        row(show(&format!("/{kind}/own")), "440 root");
        row(format!("for file in /{kind}/app/*; do cat $file; echo; done | xargs"), "2 67108864 1 33554432");
        row(format!("grep -l '^[1-9]' /{kind}/free/* | wc -l"), "2");
    }
    let sources = json!([
        {"configMap": {"name": "binary"}}, {"downwardAPI": {"items": [name]}},
        {"secret": {"name": "data", "items": [{"key": "key", "path": "secret"}]}},
    ]);
    root = root.mount("/all", json!({"projected": {"sources": sources}}));
    row("xxd -p /all/key; cat /all/name /all/secret".to_owned(), "decafe00ff\nrootvalue");

    // Single files of the volumes above, one of them over a file of the image.
    let mut root = Value::from(root);
    let mounts = root["spec"]["containers"][0]["volumeMounts"].as_array_mut().unwrap();
    for (of, file, path, expected) in [
        ("/plain/map", "key", "/single/map", "value"),
        ("/plain/map", "key", "/bin/curl", "value"),
        ("/plain/secret", "key", "/single/secret", "value"),
        ("/plain/projected-map", "key", "/single/projected", "value"),
        ("/downward", "name", "/single/downward", "root"),
    ] {
        let whole = mounts.iter().find(|mount| mount["mountPath"] == of).unwrap().clone();
        mounts.push(merged(whole, json!({"mountPath": path, "subPath": file})));
        row(format!("cat {path}"), expected);
    }
    site.run(root).await;
    site.expect("root", &table).await;

    for (name, group, mode, expected) in
        [("user", None, None, "644 value"), ("group", Some(1001), Some(0o440), "440 value")]
    {
        let user = pod(name).spec(json!({"securityContext": {"runAsUser": 1000, "fsGroup": group}}));
        let volumes = volumes("data", mapped.clone(), mode);
        let table = volumes.each_ref().map(|(kind, _)| (show(&format!("/{kind}/a/b")), expected));
        site.run(volumes.into_iter().fold(user, |pod, (kind, volume)| pod.mount(&format!("/{kind}"), volume))).await;
        site.expect(name, &table).await;
    }
}

async fn files_follow_their_sources(site: &Site) {
    let marked = |value| json!({"labels": {"mark": value}, "annotations": {"mark": value}});
    let (mut app, mut files) = (pod("app").metadata(marked("old")), Vec::new());
    for (name, before, after) in [("changed", "old", "new"), ("deleted", "old", "none"), ("created", "none", "new")] {
        for (kind, volume) in volumes(name, json!({"optional": name != "changed"}), None) {
            app = app.mount(&format!("/{name}/{kind}"), volume);
            files.push((format!("cat /{name}/{kind}/key 2>/dev/null || echo none"), before, after));
        }
    }
    let fields = ["labels", "annotations"];
    let items = fields.map(|field| json!({"path": field, "fieldRef": {"fieldPath": format!("metadata.{field}")}}));
    for (kind, volume) in downward_volumes(&json!(items), None) {
        app = app.mount(&format!("/{kind}"), volume);
        files.extend(fields.map(|field| (format!("grep ^mark= /{kind}/{field}"), "mark=\"old\"", "mark=\"new\"")));
    }
    write_both(site, "changed", &[("key", "old")]).await;
    write_both(site, "deleted", &[("key", "old")]).await;
    site.run(app).await;
    site.expect("app", &Vec::from_iter(files.iter().map(|(script, before, _)| (script, before)))).await;

    write_both(site, "changed", &[("key", "new")]).await;
    write_both(site, "created", &[("key", "new")]).await;
    site.delete(CONFIG_MAP, "deleted").await;
    site.delete(SECRET, "deleted").await;
    site.patch(POD, "app", json!({"metadata": marked("new")})).await;
    site.expect("app", &Vec::from_iter(files.iter().map(|(script, _, after)| (script, after)))).await;
}

async fn empty_directories_keep_modes_and_are_shared(site: &Site) {
    let mut app = pod("app").mount("/disk", json!({"emptyDir": {}}));
    app = app.mount("/memory", json!({"emptyDir": {"medium": "Memory"}}));
    let root = Value::from(app.clone())["spec"]["containers"][0].take();
    let user = merged(root.clone(), json!({"name": "user", "securityContext": {"runAsUser": 1001}}));
    site.run(app.spec(json!({"containers": [root, user]}))).await;

    for (container, user) in [("app/app", 0), ("app/user", 1001)] {
        let mut table = vec![("stat -fc %T /memory".to_owned(), "tmpfs".to_owned())];
        for directory in ["/disk", "/memory"] {
            table.push((format!("stat -c %a {directory} | tail -c 4"), "777".to_owned()));
            for mode in [644, 666, 777] {
                let file = format!("{directory}/{user}-{mode}");
                let script = format!("id -u >{file}; chmod {mode} {file}; {}", show(&file));
                table.push((script, format!("{mode} {user}")));
            }
        }
        site.expect(container, &table).await;
    }
    assert_eq!(site.exec("app/app", "cat /disk/1001-644 /memory/1001-644").await, "1001\n1001");
}

async fn pods_on_one_node_mount_fifty_config_maps_each(site: &Site) {
    let mut reader = pod("reader").spec(on_node(NODES[1]));
    for number in 0..50 {
        let name = format!("map-{number}");
        site.create(CONFIG_MAP, config_map(&name, &[("key", &format!("{name}\n"))])).await;
        reader = reader.mount(&format!("/maps/{name}"), json!({"configMap": {"name": name}}));
    }
    site.create(DEPLOYMENT, deployment(reader, 5)).await;
    for reader in site.ready_pods("app=reader", 5, json!({})).await {
        assert_eq!(site.exec(name(&reader), "sort -u /maps/*/key | wc -l").await, "50");
    }
}
