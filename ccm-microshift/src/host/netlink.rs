//! The host's links and their addresses, from the kernel.

use std::{collections::BTreeMap, io, time::Duration};

use futures::{FutureExt, StreamExt, TryStreamExt};
use rtnetlink::{
    Handle, MulticastGroup,
    packet_route::{address::AddressAttribute, link::LinkAttribute},
};

use super::Link;

/// Every link, by interface index.
pub(crate) async fn links() -> io::Result<Vec<Link>> {
    // A socket of its own, since one that also takes notifications can overflow and lose the reply.
    let (connection, handle, _) = rtnetlink::new_connection()?;
    tokio::select! {
        links = dump(&handle) => links.map_err(io::Error::other),
        () = connection => Err(closed()),
    }
}

/// Hands the links to `seen` now and after each change, for ever.
pub(crate) async fn follow(seen: impl Fn(Vec<Link>)) {
    loop {
        let Err(error) = subscribe(&seen).await;
        tracing::warn!("cannot follow the host's addresses, and keep the last ones seen: {error}");
        tokio::time::sleep(Duration::from_secs(5)).await;
    }
}

async fn subscribe(seen: &impl Fn(Vec<Link>)) -> io::Result<std::convert::Infallible> {
    let groups = [MulticastGroup::Link, MulticastGroup::Ipv4Ifaddr, MulticastGroup::Ipv6Ifaddr];
    let (connection, _handle, mut changes) = rtnetlink::new_multicast_connection(&groups)?;
    // A notification only says when to read again, so a lost one, which the kernel reports, does no harm.
    let read = async {
        loop {
            seen(links().await?);
            changes.next().await.ok_or_else(closed)?;
            // A network manager changes an address by removing one and adding one.
            tokio::time::sleep(Duration::from_millis(100)).await;
            while let Some(Some(_)) = changes.next().now_or_never() {}
        }
    };
    tokio::select! {
        failed = read => failed,
        () = connection => Err(closed()),
    }
}

async fn dump(handle: &Handle) -> Result<Vec<Link>, rtnetlink::Error> {
    let mut links = BTreeMap::new();
    let mut messages = handle.link().get().execute();
    while let Some(message) = messages.try_next().await? {
        let mut link = Link { name: String::new(), has_master: false, addresses: Vec::new() };
        for attribute in message.attributes {
            match attribute {
                LinkAttribute::IfName(name) => link.name = name,
                LinkAttribute::Controller(index) => link.has_master = index != 0,
                _ => {}
            }
        }
        links.insert(message.header.index, link);
    }
    let mut messages = handle.address().get().execute();
    while let Some(message) = messages.try_next().await? {
        let (mut local, mut address) = (None, None);
        for attribute in message.attributes {
            match attribute {
                AddressAttribute::Local(ip) => local = Some(ip),
                AddressAttribute::Address(ip) => address = Some(ip),
                _ => {}
            }
        }
        // On a point-to-point link, `address` is the peer's.
        if let Some(link) = links.get_mut(&message.header.index) {
            link.addresses.extend(local.or(address));
        }
    }
    Ok(links.into_values().collect())
}

fn closed() -> io::Error {
    io::Error::other("the netlink socket has closed")
}
