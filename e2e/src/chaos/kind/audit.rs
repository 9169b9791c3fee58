//! The syncer's writes, from an API server's audit log. No proxy stands in its way here.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::machines::Machines;
use crate::chaos::history::Side;
use crate::objects::text;
use crate::proxy::{ApiRequest, Exchange};
use crate::runtime::Task;

type Observer = Box<dyn Fn(Exchange) + Send>;

pub struct Audit {
    observer: Arc<Mutex<Option<Observer>>>,
    _reader: Task,
}

impl Audit {
    pub fn follow(machines: &Machines, side: Side) -> Self {
        let file = format!("/var/log/audit/{side:?}.log").to_lowercase();
        let mut tail = Machines::on(&machines.control_plane, &format!("exec tail -n 0 -F {file}")).into_inner();
        let observer: Arc<Mutex<Option<Observer>>> = Arc::default();
        let shared = observer.clone();
        let reader = Task::spawn(async move {
            let mut tail = tail.stdout(Stdio::piped()).spawn().expect("docker starts");
            let mut lines = BufReader::new(tail.stdout.take().expect("a pipe")).lines();
            while let Ok(Some(line)) = lines.next_line().await {
                // A server that is killed may leave half a line.
                let exchange = serde_json::from_str(&line).ok().and_then(exchange);
                if let Some((exchange, observer)) = exchange.zip(shared.lock().as_ref()) {
                    observer(exchange);
                }
            }
        });
        Self { observer, _reader: reader }
    }

    /// Tells `observer`, and no earlier one, of each write from now on.
    pub fn observe(&self, observer: impl Fn(Exchange) + Send + 'static) {
        *self.observer.lock() = Some(Box::new(observer));
    }
}

fn exchange(mut event: Value) -> Option<Exchange> {
    let instant = |field: &str| {
        let age = Timestamp::now().duration_since(text(&event[field]).parse().ok()?);
        Instant::now().checked_sub(age.try_into().unwrap_or_default())
    };
    let (target, answered) = (&event["objectRef"], instant("stageTimestamp")?);
    let parts = [text(&target["resource"]), text(&target["subresource"])];
    let request = ApiRequest {
        verb: ["create", "update", "patch"].into_iter().find(|verb| event["verb"] == *verb).unwrap_or("delete"),
        resource: parts.join("/").trim_end_matches('/').to_owned(),
        // The log has a namespace as being within itself.
        namespace: if parts[0] == "namespaces" { String::new() } else { text(&target["namespace"]).to_owned() },
        name: text(&target["name"]).to_owned(),
        query: String::new(),
        at: instant("requestReceivedTimestamp")?,
    };
    let code = event["responseStatus"]["code"].as_u64()?.try_into().ok()?;
    Some(Exchange { request, body: event["requestObject"].take(), code, answered })
}
