//! A load balancer before a cluster's two API servers.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::net::TcpStream;

use crate::kubeconfig::Kubeconfig;
use crate::runtime::Task;

/// It sends all new connections to one server. On drop, it closes its port and all its connections.
pub struct Balancer {
    kubeconfig: Kubeconfig,
    switches: Arc<AtomicUsize>,
    _server: Task,
}

impl Balancer {
    pub(crate) fn start(user: &Kubeconfig, twin: String) -> Self {
        let (servers, switches) = ([twin, user.address().to_owned()], Arc::<AtomicUsize>::default());
        let count = switches.clone();
        let (server, address) = Task::serve(move |mut client| {
            let chosen = servers[count.load(Ordering::Relaxed) % servers.len()].clone();
            async move {
                let mut server = TcpStream::connect(chosen).await?;
                client.set_nodelay(true).and(server.set_nodelay(true))?;
                tokio::io::copy_bidirectional(&mut client, &mut server).await
            }
        });
        let kubeconfig =
            user.edited(|config| config["clusters"][0]["cluster"]["server"] = format!("https://{address}").into());
        Self { kubeconfig, switches, _server: server }
    }

    /// The kubeconfig file that leads through it.
    pub fn kubeconfig(&self) -> &Path {
        self.kubeconfig.path()
    }

    /// Sends new connections to the other server. Open ones stay.
    pub fn switch(&self) {
        self.switches.fetch_add(1, Ordering::Relaxed);
    }
}
