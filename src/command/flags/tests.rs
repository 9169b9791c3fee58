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

fn parse(flag: &str) -> Result<Flags, String> {
    let command = Flags::augment_args(clap::Command::new("syncer"));
    let matches = command.try_get_matches_from(["syncer", "--tenant-kubeconfig=file", flag]);
    matches.and_then(|matches| clap::FromArgMatches::from_arg_matches(&matches)).map_err(|error| error.to_string())
}

#[test]
fn an_address_that_nobody_can_call_is_refused_with_the_cause() {
    let assert_refused = |flag: &str, value: &str, cause: &str| {
        let message = parse(&format!("{flag}={value}")).expect_err(value);
        assert!(message.contains(flag) && message.contains(cause), "{message}");
    };
    for (cause, addresses) in [
        ("wildcard", &["0.0.0.0", "::", "0:0::0", "::ffff:0.0.0.0"][..]),
        ("multicast", &["224.0.0.1", "239.255.255.250", "ff02::1", "::ffff:224.0.0.1"]),
        ("broadcast", &["255.255.255.255", "::ffff:255.255.255.255"]),
    ] {
        for address in addresses {
            let with_port = SocketAddr::new(address.parse().unwrap(), 443).to_string();
            assert_refused("--advertise-address", address, cause);
            assert_refused("--cluster-dns", address, cause);
            assert_refused("--tenant-api-address", &with_port, cause);
            if cause != "wildcard" {
                assert_refused("--dns-upstream", address, cause);
                assert_refused("--metrics-address", &with_port, cause);
            }
        }
    }
    assert_refused("--tenant-api-address", "0.0.0.0", "wildcard");
    assert_refused("--tenant-api-address", "api:0", "port 0");
    assert_refused("--tenant-api-address", ":6443", "expected HOST");
    assert_refused("--dns-upstream", "10.0.0.1:0", "port 0");
    assert_refused("--advertise-address", "10.0.0.1:53", "without a port");
}

#[test]
fn unusual_addresses_that_work_are_taken() {
    for (given, taken) in [
        ("127.0.0.1", "127.0.0.1"),
        ("::1", "::1"),
        ("169.254.20.10", "169.254.20.10"),
        ("240.0.0.1", "240.0.0.1"),
        ("10.0.0.255", "10.0.0.255"),
        ("::ffff:10.0.0.5", "10.0.0.5"),
    ] {
        let network = |flag| parse(&format!("{flag}={given}")).unwrap().network;
        assert_eq!(network("--advertise-address").advertise_address, taken.parse().ok());
        assert_eq!(network("--cluster-dns").cluster_dns, taken.parse().ok());
    }
    for flag in ["--dns-upstream=0.0.0.0:5353", "--metrics-address=0.0.0.0:0", "--metrics-address=:8080"] {
        assert_eq!(parse(flag).err(), None);
    }
}
