//! One tenant namespace and its counterpart in the super cluster.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::client::Client;
use crate::command::keep;
use crate::kinds::{EVENT, NAMESPACE, POD};
use crate::objects::is_ready;
use crate::runtime;
use crate::syncer::tail;
use crate::wait::{ensure, eventually};

/// Both sides of a namespace. One in the shared tenant is deleted on drop. If the test is failing, it first shows
/// its Events and its part of the syncer's log.
pub struct Namespace {
    /// Its name in the tenant.
    pub name: String,
    /// Its name in the super cluster.
    pub super_name: String,
    /// The originals.
    pub tenant: Client,
    /// The copies.
    pub super_: Client,
    pub(crate) shared_log: Option<PathBuf>,
}

impl Namespace {
    /// Both sides of a namespace of any tenant, also one that is no [`crate::rig::Rig`].
    pub fn between(tenant: &Client, super_: &Client, tenant_name: &str, name: &str) -> Self {
        let super_name = format!("{tenant_name}--{name}");
        assert!(super_name.len() <= 62, "the name {super_name} would be cut: look it up by its marks");
        let (tenant, super_) = (tenant.within(name), super_.within(&super_name));
        Self { name: name.to_owned(), super_name, tenant, super_, shared_log: None }
    }

    /// Creates a pod in the tenant, and waits until the tenant shows it Ready.
    #[track_caller]
    pub fn run(&self, pod: impl Into<Value>) -> impl Future<Output = Value> {
        let (pod, caller) = (pod.into(), std::panic::Location::caller());
        async move {
            let created = self.tenant.create(POD, pod).await;
            let name = crate::objects::name(&created);
            eventually(format!("the pod {name} of {caller} is Ready"), async || {
                let pod = self.tenant.try_get(POD, name).await?.ok_or("it is gone")?;
                ensure(is_ready(&pod), &pod["status"]).map(|()| pod)
            })
            .await
        }
    }

    /// Runs a shell script in a pod's copy, through the super cluster, and gives its output.
    pub async fn try_exec(&self, pod: &str, script: &str) -> Result<String, String> {
        self.super_.kubectl(&["exec", pod, "--", "sh", "-c", script]).try_run().await
    }

    /// Like [`Namespace::try_exec`], and must succeed.
    pub async fn exec(&self, pod: &str, script: &str) -> String {
        self.try_exec(pod, script).await.unwrap_or_else(|error| panic!("{error}"))
    }

    /// Waits until a script in a pod's copy prints `expected`, surrounding white space aside.
    #[track_caller]
    pub fn wait_output(&self, pod: &str, script: &str, expected: &str) -> impl Future<Output = ()> {
        eventually(format!("`{script}` in {pod} prints {expected:?}"), async move || {
            let output = self.try_exec(pod, script).await?;
            ensure(output.trim() == expected, output)
        })
    }

    fn show_events(&self) {
        let (lines, received) = std::sync::mpsc::channel();
        let sides = [self.tenant.clone(), self.super_.clone()];
        runtime::block_on(async move {
            for side in sides {
                let events = side.try_list(EVENT, "").await.unwrap_or_default();
                let _ = lines.send(format!("--- last Events in {}", side.namespace()));
                for event in &events[events.len().saturating_sub(15)..] {
                    let object = &event["involvedObject"]["name"];
                    let _ = lines.send(format!("{object} {} {}", event["reason"], event["message"]));
                }
            }
        });
        // Printed from the test's thread, so that it lands in this test's output.
        received.try_iter().for_each(|line| eprintln!("{line}"));
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.show_events();
        }
        let Some(log) = &self.shared_log else { return };
        if std::thread::panicking() {
            let text = std::fs::read_to_string(log).unwrap_or_default();
            let relevant = |line: &&str| line.contains(&self.name) || line.contains("ERROR") || line.contains("panic");
            eprintln!("--- {} on {}\n{}", log.display(), self.name, tail(text.lines().filter(relevant)));
        }
        if !keep() {
            let (tenant, name) = (self.tenant.clone(), self.name.clone());
            runtime::block_on(async move { drop(tenant.try_delete(NAMESPACE, &name, json!({})).await) });
        }
    }
}
