//! Runs a credential plugin (`client.authentication.k8s.io`).
//!
//! kube's own runner blocks without a deadline, runs the plugin several times per client, never renews
//! a certificate, and puts the plugin's output in its errors.

use std::{
    io::{self, IsTerminal},
    process::Stdio,
    time::Duration,
};

use jiff::Timestamp;
use kube::config::{Cluster, ExecAuthCluster, ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;
use tokio::process::Command;

use super::Cause;
use super::profile::{Credentials, present};

const DEADLINE: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
struct Output {
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<String>,
}

/// The plugin's credentials, and when they expire.
pub(super) async fn run(exec: &ExecConfig, cluster: &Cluster) -> Result<(Credentials, Option<Timestamp>), Cause> {
    let program = exec.command.clone().ok_or(Cause::Field("exec plugin", "has no command"))?;
    let fail = |problem: String| Cause::Plugin { command: program.clone(), problem };

    let interactive = exec.interactive_mode != Some(ExecInteractiveMode::Never) && io::stdin().is_terminal();
    if exec.interactive_mode == Some(ExecInteractiveMode::Always) && !interactive {
        return Err(fail("needs a terminal (interactiveMode: Always)".to_owned()));
    }
    let mut info =
        json!({"apiVersion": exec.api_version, "kind": "ExecCredential", "spec": {"interactive": interactive}});
    if exec.provide_cluster_info {
        info["spec"]["cluster"] = json!(ExecAuthCluster::try_from(cluster).ok());
    }
    let variables = exec.env.iter().flatten().filter_map(|entry| entry.get("name").zip(entry.get("value")));
    let child = Command::new(&program)
        .args(exec.args.iter().flatten())
        .envs(variables)
        .env("KUBERNETES_EXEC_INFO", info.to_string())
        .stdin(if interactive { Stdio::inherit() } else { Stdio::null() })
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .map_err(|error| {
            let hint = exec.install_hint.iter().flat_map(|hint| hint.split_whitespace());
            fail(hint.fold(format!("cannot be started: {error}"), |text, word| text + " " + word))
        })?;
    let output = tokio::time::timeout(DEADLINE, child.wait_with_output())
        .await
        .map_err(|_| fail(format!("did not finish in {DEADLINE:?}")))?
        .map_err(|error| fail(format!("cannot be read: {error}")))?;
    if !output.status.success() {
        return Err(fail(format!("failed ({})", output.status)));
    }

    let Output { status } = serde_json::from_slice(&output.stdout)
        .map_err(|_| fail("did not print an ExecCredential with a status, in JSON".to_owned()))?;
    let expiry = present(status.expiration_timestamp).map(|time| time.parse()).transpose();
    let expiry = expiry.map_err(|_| fail("printed an expirationTimestamp that is not RFC 3339".to_owned()))?;
    let credentials = Credentials {
        token: present(status.token),
        certificate: present(status.client_certificate_data),
        key: present(status.client_key_data),
    };
    if credentials.token.is_none() && credentials.certificate.is_none() {
        return Err(fail("printed neither a token nor a client certificate".to_owned()));
    }
    Ok((credentials, expiry))
}
