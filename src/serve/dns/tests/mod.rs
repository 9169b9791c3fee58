//! A small cluster that the tests of the zone and of the server share.

mod server;
mod zone;

use std::{net::IpAddr, rc::Rc};

use hickory_proto::rr::Record;
use serde_json::{Value, json};

use crate::kinds::service::records::{Records, Service, Slice};

/// Services of the namespace `shop`: name, spec and slices.
struct Fixture {
    ready: bool,
    services: Vec<(&'static str, Value, Vec<Value>)>,
}

const CROWD: usize = 200;

impl Fixture {
    fn new() -> Self {
        let ports =
            json!([{"name": "http", "protocol": "TCP", "port": 80}, {"name": "dns", "protocol": "UDP", "port": 53}]);
        let headless = json!({"clusterIPs": ["None"]});
        let alias = |target: &str| json!({"type": "ExternalName", "externalName": target});
        let web = json!({"ports": [{"name": "http", "port": 8080}], "endpoints": [{"addresses": ["10.244.0.9"]}]});
        let db = json!({"ports": [{"name": "sql", "protocol": "TCP", "port": 5432}], "endpoints": [
            {"addresses": ["10.244.0.1"], "hostname": "db-0", "conditions": {"ready": true}},
            {"addresses": ["10.244.0.2"], "conditions": {}},
            {"addresses": ["10.244.0.3"], "hostname": "db-2", "conditions": {"ready": false}},
        ]});
        let db_v6 = json!({"ports": null, "endpoints": [{"addresses": ["fd00::1"], "hostname": "db-0"}]});
        let crowd: Vec<_> = (0..CROWD).map(|host| json!({"addresses": [format!("10.244.1.{host}")]})).collect();
        let services = vec![
            ("web", json!({"clusterIPs": ["10.96.0.5", "fd01::5"], "ports": ports}), vec![web]),
            ("db", headless.clone(), vec![db, db_v6.clone(), db_v6]),
            ("empty", headless.clone(), vec![json!({"ports": null, "endpoints": null})]),
            ("crowd", headless, vec![json!({"ports": [{"port": 80}], "endpoints": crowd})]),
            ("outside", alias("www.example.com"), vec![]),
            ("inside", alias("web.shop.svc.tenant.test."), vec![]),
            ("twice", alias("outside.shop.svc.tenant.test"), vec![]),
            ("circle", alias("circle.shop.svc.tenant.test"), vec![]),
            ("dangling", alias("gone.shop.svc.tenant.test"), vec![]),
            ("neighbour", alias("vault.ops.svc.cluster.local"), vec![]),
            ("numeric", alias("10.0.0.1"), vec![]),
        ];
        Self { ready: true, services }
    }

    fn get(&self, namespace: &str, name: &str) -> Option<&(&'static str, Value, Vec<Value>)> {
        self.services.iter().find(|service| namespace == "shop" && service.0 == name)
    }
}

impl Records for Fixture {
    fn ready(&self) -> bool {
        self.ready
    }

    fn is_loading(&self, _: &str, name: &str) -> bool {
        name == "loading"
    }

    fn has_namespace(&self, namespace: &str) -> bool {
        namespace == "shop"
    }

    fn service(&self, namespace: &str, name: &str) -> Option<Rc<Service>> {
        self.get(namespace, name).map(|service| Rc::new(serde_json::from_value(json!({"spec": service.1})).unwrap()))
    }

    fn slices(&self, namespace: &str, service: &str) -> Vec<Rc<Slice>> {
        let slices = self.get(namespace, service).into_iter().flat_map(|service| &service.2);
        slices.map(|slice| Rc::new(serde_json::from_value(slice.clone()).unwrap())).collect()
    }

    fn services_at(&self, address: IpAddr) -> Option<Vec<(String, String)>> {
        let all = self.services.iter().map(|service| ("shop".to_owned(), service.0.to_owned()));
        (!address.is_unspecified()).then(|| all.collect())
    }
}

fn data(records: &[Record]) -> Vec<String> {
    records.iter().map(|record| record.data.to_string()).collect()
}
