//! The older WebSocket protocol of browsers and client libraries. An API server translates kubectl's WebSockets to
//! SPDY, but hands these to the kubelet as they are.

use std::collections::BTreeMap;
use std::sync::Arc;

use e2e::prelude::*;
use e2e::wait::PATIENCE;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

/// Opens a subresource of the pod `app`, sends `messages`, and collects each channel until `is_done`.
async fn talk(
    ns: &Namespace,
    subresource: &str,
    messages: &[&[u8]],
    is_done: impl Fn(&BTreeMap<u8, String>) -> bool,
) -> BTreeMap<u8, String> {
    let kubeconfig = ns.tenant.kubeconfig();
    let host = kubeconfig.address().split(':').next().unwrap().to_owned();
    let socket = TcpStream::connect(kubeconfig.address()).await.unwrap();
    let stream = TlsConnector::from(Arc::new(kubeconfig.tls())).connect(host.try_into().unwrap(), socket);
    let mut stream = BufReader::new(stream.await.unwrap());
    let request = format!(
        "GET {}/app/{subresource} HTTP/1.1\r\nHost: tenant\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\
         Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nOrigin: http://localhost\r\n\
         Sec-WebSocket-Protocol: v4.channel.k8s.io\r\n\r\n",
        ns.tenant.path(POD)
    );
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut channels = BTreeMap::new();
    let conversation = async {
        let mut head = String::new();
        while stream.read_line(&mut head).await.unwrap() > 2 {}
        assert!(head.starts_with("HTTP/1.1 101") && head.contains("v4.channel.k8s.io"), "{head}");
        for message in messages {
            // A short binary frame, masked with zeros.
            stream.write_all(&[&[0x82, 0x80 | message.len() as u8, 0, 0, 0, 0], *message].concat()).await.unwrap();
        }
        while !is_done(&channels) {
            let length = match stream.read_u16().await.unwrap_or_else(|error| panic!("{error}: {channels:?}")) & 0x7f {
                126 => stream.read_u16().await.unwrap(),
                length => length,
            };
            let mut frame = vec![0; length.into()];
            stream.read_exact(&mut frame).await.unwrap();
            if let Some((channel, data)) = frame.split_first() {
                *channels.entry(*channel).or_default() += &*String::from_utf8_lossy(data);
            }
        }
    };
    let outcome = tokio::time::timeout(PATIENCE, conversation).await;
    assert!(outcome.is_ok(), "{subresource} said only {channels:?}");
    channels
}

#[tokio::test]
async fn a_client_library_runs_commands_and_forwards_ports() {
    needs!(Need::Kubelet);
    let ns = Rig::shared().await.namespace("library").await;
    let servers = "cd /tmp; for port in 8080 8081; do mkdir $port; echo at $port >$port/index.html; httpd -p $port -h $port; done";
    let app = pod("app").script(&format!("{servers}; sleep 9999"));
    ns.run(app).await;
    ns.wait_output("app", "curl -s 127.0.0.1:8081", "at 8081").await;
    let says =
        |channels: &BTreeMap<u8, String>, channel, text| channels.get(&channel).is_some_and(|said| said.contains(text));

    let exec = "exec?command=sh&stdin=true&stdout=true&tty=true";
    let channels = talk(&ns, exec, &[b"\0tty; exit 7\n"], |channels| says(channels, 3, "}")).await;
    assert!(says(&channels, 1, "/dev/pts/") && says(&channels, 3, r#""ExitCode","message":"7""#), "{channels:?}");

    let gets: [&[u8]; 2] = [b"\0GET / HTTP/1.0\r\n\r\n", b"\x02GET / HTTP/1.0\r\n\r\n"];
    talk(&ns, "portforward?ports=8080,8081", &gets, |channels| {
        says(channels, 0, "at 8080") && says(channels, 2, "at 8081")
    })
    .await;
}
