//! Where to listen so that an advertised address leads here.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

/// The advertised address if it is this machine's, so that several syncers can share a machine.
/// Any other, such as a Service's, is translated on the way to one that we cannot know.
pub fn listen_address(advertised: IpAddr, port: u16) -> SocketAddr {
    let address = match advertised {
        _ if is_local(advertised) => advertised,
        IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    SocketAddr::new(address, port)
}

pub fn is_local(address: IpAddr) -> bool {
    UdpSocket::bind((address, 0)).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_address_of_this_machine_is_bound_as_it_is() {
        let listen = |address: &str| listen_address(address.parse().unwrap(), 1).to_string();
        assert_eq!(["127.0.0.1", "198.51.100.7", "2001:db8::7"].map(listen), ["127.0.0.1:1", "0.0.0.0:1", "[::]:1"]);
    }
}
