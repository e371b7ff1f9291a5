//! The kernel's notifications. They only say when to look again, so they are not parsed, and a lost one does no harm.

use std::{io, time::Duration};

use futures::FutureExt;
use rtnetlink::{
    MulticastGroup,
    sys::{
        AsyncSocket, AsyncSocketExt, TokioSocket,
        protocols::{NETLINK_NETFILTER, NETLINK_ROUTE},
    },
};

const NFNLGRP_NFTABLES: u32 = 7;
/// Changes come in bursts, as when a pod starts or a network manager reloads.
const BURST: Duration = Duration::from_millis(100);

pub(in crate::agent) struct Changes {
    routing: TokioSocket,
    nftables: TokioSocket,
}

impl Changes {
    pub(in crate::agent) fn subscribe() -> io::Result<Self> {
        use MulticastGroup::{Ipv4Ifaddr, Ipv4Route, Ipv6Ifaddr, Ipv6Route, Ipv6Rule, Link};
        let groups = [Link, Ipv4Ifaddr, Ipv6Ifaddr, Ipv4Route, Ipv6Route, Ipv6Rule].map(|group| group as u32);
        Ok(Self {
            routing: join(NETLINK_ROUTE, &groups)?,
            nftables: join(NETLINK_NETFILTER, &[NFNLGRP_NFTABLES])?,
        })
    }

    /// Waits for a notification.
    pub(in crate::agent) async fn next(&self) {
        tokio::select! {
            () = discard_one(&self.routing) => {}
            () = discard_one(&self.nftables) => {}
        }
    }

    /// Lets a burst pass, and discards its notifications.
    pub(in crate::agent) async fn settle(&self) {
        tokio::time::sleep(BURST).await;
        // tokio would otherwise report no more input after some reads, to give other tasks a turn.
        while tokio::task::unconstrained(self.next()).now_or_never().is_some() {}
    }
}

fn join(protocol: isize, groups: &[u32]) -> io::Result<TokioSocket> {
    let mut socket = TokioSocket::new(protocol)?;
    socket.socket_mut().bind_auto()?;
    groups.iter().try_for_each(|group| socket.socket_ref().add_membership(*group))?;
    Ok(socket)
}

async fn discard_one(socket: &TokioSocket) {
    // The only error is that notifications were lost, which is as good as one.
    let _ = socket.recv(&mut &mut [0; 16][..]).await;
}
