//! A UDP socket that replies from the address that was asked.
//!
//! On the wildcard address the system would choose the source by its routes, and a client drops a reply from an
//! address that it did not ask.

use std::{
    io::{self, IoSlice, IoSliceMut},
    net::{IpAddr, Ipv6Addr, SocketAddr},
    os::fd::AsRawFd,
};

use nix::{
    cmsg_space,
    libc::{in_pktinfo, in6_pktinfo},
    sys::socket::{
        ControlMessage, ControlMessageOwned, MsgFlags, SockaddrStorage, recvmsg, sendmsg, setsockopt, sockopt,
    },
};
use tokio::{io::Interest, net::UdpSocket};

pub(super) struct Socket(UdpSocket);

/// The two ends of a datagram that came in.
pub(super) struct ReturnPath {
    pub client: SocketAddr,
    /// `None` on a socket that has only one address.
    source: Option<Source>,
}

enum Source {
    V4(in_pktinfo),
    /// Also for IPv4 on a socket of both families, as a mapped address.
    V6(in6_pktinfo),
}

impl Socket {
    pub fn new(socket: UdpSocket) -> io::Result<Self> {
        match socket.local_addr()?.ip() {
            address if !address.is_unspecified() => {}
            IpAddr::V4(_) => setsockopt(&socket, sockopt::Ipv4PacketInfo, &true)?,
            IpAddr::V6(_) => setsockopt(&socket, sockopt::Ipv6RecvPacketInfo, &true)?,
        }
        Ok(Self(socket))
    }

    /// The length of the next datagram, and the way back to its sender.
    pub async fn receive(&self, buffer: &mut [u8]) -> io::Result<(usize, ReturnPath)> {
        let mut control = cmsg_space!(in6_pktinfo);
        let receive = || {
            let mut parts = [IoSliceMut::new(buffer)];
            let message = recvmsg(self.0.as_raw_fd(), &mut parts, Some(&mut control), MsgFlags::empty())?;
            let client = message.address.and_then(socket_address).ok_or(io::ErrorKind::InvalidData)?;
            Ok((message.bytes, ReturnPath { client, source: message.cmsgs()?.find_map(reply_source) }))
        };
        self.0.async_io(Interest::READABLE, receive).await
    }

    pub async fn reply(&self, bytes: &[u8], path: &ReturnPath) -> io::Result<()> {
        let client = SockaddrStorage::from(path.client);
        let send = || {
            let control = path.source.as_ref().map(|source| match source {
                Source::V4(info) => ControlMessage::Ipv4PacketInfo(info),
                Source::V6(info) => ControlMessage::Ipv6PacketInfo(info),
            });
            sendmsg(self.0.as_raw_fd(), &[IoSlice::new(bytes)], control.as_slice(), MsgFlags::empty(), Some(&client))?;
            Ok(())
        };
        self.0.async_io(Interest::WRITABLE, send).await
    }
}

/// Leaves the interface to the routes, since the way back may differ. Only a link-local address needs its own.
fn reply_source(received: ControlMessageOwned) -> Option<Source> {
    match received {
        ControlMessageOwned::Ipv4PacketInfo(info) => {
            Some(Source::V4(in_pktinfo { ipi_ifindex: 0, ipi_spec_dst: info.ipi_addr, ..info }))
        }
        ControlMessageOwned::Ipv6PacketInfo(mut info) => {
            if !Ipv6Addr::from(info.ipi6_addr.s6_addr).is_unicast_link_local() {
                info.ipi6_ifindex = 0;
            }
            Some(Source::V6(info))
        }
        _ => None,
    }
}

fn socket_address(address: SockaddrStorage) -> Option<SocketAddr> {
    let v4 = address.as_sockaddr_in().map(|address| SocketAddr::V4((*address).into()));
    v4.or_else(|| address.as_sockaddr_in6().map(|address| SocketAddr::V6((*address).into())))
}
