//! What the syncer's own `/etc/resolv.conf` says.

use std::net::{IpAddr, SocketAddr};

const PATH: &str = "/etc/resolv.conf";

/// The parts of a `resolv.conf` that the DNS server needs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ResolvConf {
    /// The name servers.
    pub servers: Vec<SocketAddr>,
    /// The domain of the cluster that the syncer runs in, if the search list is a pod's.
    pub cluster_domains: Vec<String>,
}

impl ResolvConf {
    /// Reads the system's file. One that cannot be read counts as empty.
    pub fn of_system() -> Self {
        match std::fs::read(PATH) {
            Ok(bytes) => Self::parse(&String::from_utf8_lossy(&bytes)),
            Err(error) => {
                tracing::warn!(%error, "cannot read {PATH}");
                Self::default()
            }
        }
    }

    fn parse(text: &str) -> Self {
        let mut servers = Vec::new();
        let mut search = Vec::new();
        for line in text.lines() {
            let mut words = line.split(['#', ';']).next().unwrap_or_default().split_whitespace();
            match words.next() {
                Some("nameserver") => servers.extend(words.next().and_then(|word| word.parse::<IpAddr>().ok())),
                Some("search") => search = words.map(|word| word.trim_end_matches('.')).collect(),
                _ => {}
            }
        }
        // The kubelet writes `NAMESPACE.svc.DOMAIN svc.DOMAIN`. A lone `svc.example.com` is somebody's real zone.
        let cluster_domains = search
            .windows(2)
            .filter(|pair| pair[0].split_once('.').is_some_and(|(_, parent)| parent == pair[1]))
            .filter_map(|pair| pair[1].strip_prefix("svc.").map(str::to_owned))
            .collect();
        Self { servers: servers.into_iter().map(|ip| SocketAddr::new(ip, 53)).collect(), cluster_domains }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pods_file_gives_servers_and_the_cluster_domain() {
        let conf = ResolvConf::parse(
            "# generated\r\nsearch ops.svc.big.example. svc.big.example big.example\r\nnameserver 10.96.0.10 # one\n\
             nameserver fd00::a\nnameserver junk\nnameserver\n;nameserver 10.0.0.1\noptions ndots:5",
        );
        assert_eq!(conf.servers, ["10.96.0.10:53".parse().unwrap(), "[fd00::a]:53".parse().unwrap()]);
        assert_eq!(conf.cluster_domains, ["big.example"]);
    }

    #[test]
    fn an_ordinary_search_list_names_no_cluster() {
        assert_eq!(ResolvConf::parse("search svc.example.com example.com"), ResolvConf::default());
    }
}
