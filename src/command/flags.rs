//! Every flag. Each also has a `SYNCER_*` variable.

use super::logging;
use crate::api::Cluster;
use crate::sync::CopyMode;
use crate::translate::names::TenantName;
use crate::translate::policy::PodSecurity;
use clap::Args;
use ipnet::IpNet;
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

#[derive(Debug, Args)]
pub struct Flags {
    #[command(flatten)]
    pub connection: Connection,
    #[command(flatten)]
    pub syncing: Syncing,
    #[command(flatten)]
    pub network: Network,
    #[command(flatten)]
    pub policy: Policy,
    #[command(flatten)]
    pub operation: Operation,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// The kubeconfig of the tenant's control plane
    #[arg(long, env = "SYNCER_TENANT_KUBECONFIG", value_name = "FILE", required = true)]
    pub tenant_kubeconfig: Option<PathBuf>,
    /// The kubeconfig of the super cluster [default: in-cluster, else $KUBECONFIG, else ~/.kube/config]
    #[arg(long, env = "SYNCER_SUPER_KUBECONFIG", value_name = "FILE")]
    pub super_kubeconfig: Option<PathBuf>,
    /// The context to use in the tenant's kubeconfig [default: its current one]
    #[arg(long, env = "SYNCER_TENANT_CONTEXT", value_name = "NAME")]
    pub tenant_context: Option<String>,
    /// The context to use in the super cluster's kubeconfig [default: its current one]
    #[arg(long, env = "SYNCER_SUPER_CONTEXT", value_name = "NAME")]
    pub super_context: Option<String>,
    /// The prefix of the tenant's super namespaces [default: "t" and 8 digits of the tenant's identity]
    #[arg(long, env = "SYNCER_TENANT_NAME", value_name = "NAME")]
    pub tenant_name: Option<TenantName>,
    /// Requests per second to the tenant, retries included
    #[arg(long, env = "SYNCER_TENANT_QPS", value_name = "N", default_value = "2000")]
    pub tenant_qps: NonZeroU32,
    /// Requests to the tenant that may go at once
    #[arg(long, env = "SYNCER_TENANT_BURST", value_name = "N", default_value = "8000")]
    pub tenant_burst: NonZeroU32,
    /// Requests per second to the super cluster, retries included
    #[arg(long, env = "SYNCER_SUPER_QPS", value_name = "N", default_value = "1000")]
    pub super_qps: NonZeroU32,
    /// Requests to the super cluster that may go at once
    #[arg(long, env = "SYNCER_SUPER_BURST", value_name = "N", default_value = "5000")]
    pub super_burst: NonZeroU32,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Syncing")]
pub struct Syncing {
    /// Which Secrets and ConfigMaps to copy
    #[arg(long, env = "SYNCER_COPY", value_name = "WHICH", default_value = "all")]
    pub copy: CopyMode,
    /// How long a pod waits for a Secret or ConfigMap that cannot be copied; with 0, only tokens go first
    #[arg(long, env = "SYNCER_DEPENDENCY_TIMEOUT", value_name = "TIME", default_value = "10s", value_parser = duration)]
    pub dependency_timeout: Duration,
    /// Also copy this namespaced kind down, and its status up; repeatable
    #[arg(long, env = "SYNCER_SYNC", value_name = "RESOURCE[.GROUP]", value_delimiter = ',')]
    pub sync: Vec<String>,
    /// Mark mirrored Nodes unschedulable, for a tenant that has a scheduler
    #[arg(long, env = "SYNCER_CORDON_MIRRORS")]
    pub cordon_mirrors: bool,
    /// How long a mirrored Node stays when only DaemonSet pods use it
    #[arg(long, env = "SYNCER_MIRROR_IDLE_TIMEOUT", value_name = "TIME", default_value = "10m", value_parser = duration)]
    pub mirror_idle_timeout: Duration,
    /// The image, with sh and sed, that gives a pod with a subdomain its full host name
    #[arg(long, env = "SYNCER_HELPER_IMAGE", value_name = "IMAGE", default_value = "busybox:1")]
    pub helper_image: String,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Network")]
pub struct Network {
    /// Where pods (DNS) and the tenant's API server (logs, exec) reach the syncer; without it both are off
    #[arg(long, env = "SYNCER_ADVERTISE_ADDRESS", value_name = "IP")]
    pub advertise_address: Option<IpAddr>,
    /// Advertise the ClusterIP of this Service of the super cluster, which leads to the syncer
    #[arg(long, env = "SYNCER_ADVERTISE_SERVICE", value_name = "NAMESPACE/NAME", conflicts_with = "advertise_address")]
    #[arg(value_parser = super::advertise::service_name)]
    pub advertise_service: Option<(String, String)>,
    /// The port of the kubelet API
    #[arg(long, env = "SYNCER_KUBELET_PORT", value_name = "PORT", default_value_t = 10550)]
    pub kubelet_port: u16,
    /// The kubelet API's certificate [default: self-signed]
    #[arg(long, env = "SYNCER_KUBELET_CERT", value_name = "FILE", requires = "kubelet_key")]
    pub kubelet_cert: Option<PathBuf>,
    /// The key of --kubelet-cert
    #[arg(long, env = "SYNCER_KUBELET_KEY", value_name = "FILE", requires = "kubelet_cert")]
    pub kubelet_key: Option<PathBuf>,
    /// The port on which DNS listens; pods always ask port 53, so another needs a Service in front
    #[arg(long, env = "SYNCER_DNS_PORT", value_name = "PORT", default_value_t = 53)]
    pub dns_port: u16,
    /// A server for names outside the cluster; repeatable [default: those in /etc/resolv.conf]
    #[arg(long, env = "SYNCER_DNS_UPSTREAM", value_name = "IP[:PORT]", value_delimiter = ',', value_parser = name_server)]
    pub dns_upstream: Vec<SocketAddr>,
    /// The tenant's cluster domain
    #[arg(long, env = "SYNCER_CLUSTER_DOMAIN", value_name = "DOMAIN", default_value = "cluster.local", value_parser = domain)]
    pub cluster_domain: String,
    /// Point pods at this DNS server of the tenant's own, and not at the syncer
    #[arg(long, env = "SYNCER_CLUSTER_DNS", value_name = "IP")]
    pub cluster_dns: Option<IpAddr>,
    /// Where pods reach the tenant's API server [default: through the copy of Service default/kubernetes]
    #[arg(long, env = "SYNCER_TENANT_API_ADDRESS", value_name = "HOST[:PORT]", value_parser = host_and_port)]
    pub tenant_api_address: Option<(String, u16)>,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Policy")]
pub struct Policy {
    /// The Pod Security Standard that super namespaces enforce
    #[arg(long, env = "SYNCER_POD_SECURITY", value_name = "LEVEL", default_value = "baseline")]
    pub pod_security: PodSecurity,
    /// The super cluster's PriorityClass for all of the tenant's pods
    #[arg(long, env = "SYNCER_PRIORITY_CLASS", value_name = "NAME")]
    pub priority_class: Option<String>,
    /// Confine the tenant's pods, and the nodes that it sees, to these node labels
    #[arg(long, env = "SYNCER_NODE_SELECTOR", value_name = "KEY=VALUE", value_delimiter = ',', value_parser = label)]
    pub node_selector: Vec<(String, String)>,
    /// Let pods tolerate this taint; repeatable, and a final * matches any ending
    #[arg(long, env = "SYNCER_ALLOW_TOLERATION", value_name = "KEY", value_delimiter = ',')]
    pub allow_toleration: Vec<String>,
    /// Let pods use this type of volume or projection, such as csi or nfs; repeatable
    #[arg(long, env = "SYNCER_ALLOW_VOLUME", value_name = "TYPE", value_delimiter = ',')]
    pub allow_volume: Vec<String>,
    /// Let endpoints point into this range; repeatable
    #[arg(long, env = "SYNCER_ALLOW_ENDPOINT_CIDR", value_name = "CIDR", value_delimiter = ',')]
    pub allow_endpoint_cidr: Vec<IpNet>,
    /// Pass on this annotation of Services, Ingresses or a CNI; repeatable, and a final * matches any ending
    #[arg(long, env = "SYNCER_ALLOW_ANNOTATION", value_name = "KEY", value_delimiter = ',')]
    pub allow_annotation: Vec<String>,
    /// The domain that the hosts of the tenant's Ingresses must be under; repeatable
    #[arg(long, env = "SYNCER_INGRESS_DOMAIN", value_name = "DOMAIN", value_delimiter = ',', value_parser = domain)]
    pub ingress_domain: Vec<String>,
    /// The ClusterRole that the syncer binds to itself in each super namespace [default: none, for a user with rights everywhere]
    #[arg(long, env = "SYNCER_NAMESPACE_ROLE", value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub namespace_role: Option<String>,
    /// Objects, in YAML or JSON, to put into each super namespace before its first pod; $(TENANT) is the tenant's name
    #[arg(long, env = "SYNCER_NAMESPACE_TEMPLATE", value_name = "FILE")]
    pub namespace_template: Option<PathBuf>,
    /// The most namespaces that get a super namespace
    #[arg(long, env = "SYNCER_MAX_NAMESPACES", value_name = "N", default_value_t = 1000)]
    pub max_namespaces: usize,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Operation")]
pub struct Operation {
    /// Write only while holding the Lease syncer-<tenant> in the super cluster, so that replicas can stand by
    #[arg(long, env = "SYNCER_LEADER_ELECT")]
    pub leader_elect: bool,
    #[command(flatten)]
    pub lease: Lease,
    /// Where to serve /healthz, /readyz and /metrics; :PORT means every address
    #[arg(long, env = "SYNCER_METRICS_ADDRESS", value_name = "[IP]:PORT", value_parser = listen_address)]
    pub metrics_address: Option<SocketAddr>,
    /// How long DNS and the kubelet API keep answering after SIGTERM, while /readyz fails
    #[arg(long, env = "SYNCER_SHUTDOWN_DELAY", value_name = "TIME", default_value = "0", value_parser = duration)]
    pub shutdown_delay: Duration,
    /// The format of log lines; RUST_LOG sets their level
    #[arg(long, env = "SYNCER_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    pub log_format: logging::Format,
}

#[derive(Debug, Args)]
pub struct Lease {
    /// The namespace of the Lease [default: the super kubeconfig's, or the pod's own]
    #[arg(long, env = "SYNCER_LEASE_NAMESPACE", value_name = "NAME", value_parser = namespace)]
    lease_namespace: Option<String>,
}

impl Lease {
    pub fn namespace(&self, host: &Cluster) -> String {
        self.lease_namespace.clone().unwrap_or_else(|| host.transport.namespace())
    }
}

pub fn namespace(text: &str) -> Result<String, String> {
    let is_valid = domain(text).is_ok_and(|name| name == text) && !text.contains('.');
    is_valid.then(|| text.into()).ok_or_else(|| "expected the name of a namespace".into())
}

fn listen_address(text: &str) -> Result<SocketAddr, String> {
    let whole = if text.starts_with(':') { format!("[::]{text}") } else { text.into() };
    whole.parse().map_err(|_| "expected IP:PORT or :PORT".into())
}

pub fn duration(text: &str) -> Result<Duration, String> {
    let duration = humantime::parse_duration(text).map_err(|_| "expected a time with its unit, such as 10s or 5m")?;
    (duration.as_secs() <= u32::MAX.into()).then_some(duration).ok_or_else(|| "that is too long".into())
}

fn name_server(text: &str) -> Result<SocketAddr, String> {
    text.parse()
        .or_else(|_| text.parse().map(|ip: IpAddr| (ip, 53).into()))
        .map_err(|_| "expected IP or IP:PORT".into())
}

fn domain(text: &str) -> Result<String, String> {
    let domain = text.trim_matches('.').to_ascii_lowercase();
    let is_label =
        |label: &str| (1..=63).contains(&label.len()) && label.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'-');
    domain.split('.').all(is_label).then_some(domain).ok_or_else(|| "expected a DNS name, such as example.org".into())
}

fn host_and_port(text: &str) -> Result<(String, u16), String> {
    let expected = "expected HOST or HOST:PORT, without https://";
    let authority: http::uri::Authority = text.parse().map_err(|_| expected)?;
    let port = if authority.host() == text { 443 } else { authority.port_u16().ok_or(expected)? };
    Ok((authority.host().trim_matches(['[', ']']).into(), port))
}

fn label(text: &str) -> Result<(String, String), String> {
    let (key, value) = text
        .split_once('=')
        .filter(|(key, value)| !key.is_empty() && !key.ends_with('!') && !value.contains('='))
        .ok_or("expected KEY=VALUE")?;
    Ok((key.trim().into(), value.trim().into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_flag_has_its_variable() {
        let command = Flags::augment_args(clap::Command::new("syncer"));
        for (flag, variable) in command.get_arguments().filter_map(|flag| Some((flag.get_long()?, flag.get_env()))) {
            assert_eq!(
                variable.and_then(|name| name.to_str()),
                Some(&*format!("SYNCER_{}", flag.replace('-', "_").to_uppercase()))
            );
        }
        command.debug_assert();
    }

    #[test]
    fn values_are_read_as_people_write_them() {
        assert_eq!((duration("0"), duration("1m 30s")), (Ok(Duration::ZERO), Ok(Duration::from_secs(90))));
        assert_eq!(
            (host_and_port("[::1]:6443"), host_and_port("api")),
            (Ok(("::1".into(), 6443)), Ok(("api".into(), 443)))
        );
        assert_eq!(domain("Cluster.Local."), Ok("cluster.local".into()));
        assert!(duration("10").is_err() && host_and_port("https://api").is_err() && host_and_port("api:x").is_err());
        assert!(domain("a/b").is_err() && label("a!=b").is_err());
    }
}
