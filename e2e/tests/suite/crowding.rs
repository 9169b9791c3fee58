//! What some hang on to must not keep others out.

use std::io::ErrorKind;

use e2e::backend::backend;
use e2e::command::Command;
use e2e::prelude::*;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

#[tokio::test]
async fn namespaces_whose_requests_hang_get_workers_beyond_the_pool() {
    let rig = Rig::private(PlaneSpec::default()).await;
    let proxy = rig.super_.proxy();
    let _syncer = rig.syncer().super_kubeconfig(proxy.kubeconfig()).start().await;
    let well = rig.namespace("well").await;
    let hung = futures::future::join_all([(); 2].map(|()| rig.namespace("hung"))).await;
    let held =
        proxy.inject(Fault::Hold, |request| request.is("create", SECRET) && request.namespace.contains("--hung"));
    for (ns, number) in hung.iter().flat_map(|ns| (0..24).map(move |number| (ns, number))) {
        ns.tenant.create(SECRET, secret(&format!("s{number}"), &[])).await;
    }
    held.wait_hits(32).await;
    well.tenant.create(POD, pod("app").unschedulable()).await;
    well.super_.wait_exists(POD, "app").await;
    // Had it waited for one of them to give up, that one's worker would have gone on to the next.
    assert_eq!(held.hits(), 32);
}

#[tokio::test]
async fn idle_callers_make_room_at_the_kubelet_port() {
    needs!(Need::Network);
    let (rig, address) = (Rig::private(PlaneSpec::default()).await, backend().new_host_address().unwrap());
    let _syncer = rig.syncer().flag(format!("--advertise-address={address}")).start().await;
    let mut idle = Vec::new();
    for _ in 0..1100 {
        idle.push(TcpStream::connect((&*address, 10550)).await.unwrap());
    }
    let url = format!("https://{address}:10550/healthz");
    assert_ne!(Command::new("curl").args(["-sSk", "--noproxy", "*", "-w", "%{http_code}", &url]).run().await, "000");
    assert_eq!(idle[0].read(&mut [0]).await.unwrap(), 0);
    let newer = idle[1000].try_read(&mut [0]);
    assert_eq!(newer.map_err(|error| error.kind()), Err(ErrorKind::WouldBlock), "it was their deadline that made room");
}
