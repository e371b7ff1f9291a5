//! One netlink request and its replies.
//!
//! The kernel answers during the calls that send and receive, so nothing here waits. A dump is handled message by
//! message, and a Node's many routes are never all in memory.

use std::io;

use rtnetlink::{
    packet_core::{NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR, NetlinkBuffer, NetlinkMessage, NetlinkPayload},
    packet_route::RouteNetlinkMessage,
    sys::{Socket, protocols::NETLINK_ROUTE},
};

/// The kernel makes no part of a dump larger.
const LARGEST_DATAGRAM: usize = 32 * 1024;

/// Sends `request`, and hands each whole message of the reply to `each`. Fails with the first refusal.
pub(super) fn exchange(protocol: isize, request: &[u8], mut each: impl FnMut(&[u8])) -> io::Result<()> {
    let socket = Socket::new(protocol)?;
    socket.set_non_blocking(true)?;
    socket.send(request, 0)?;
    let mut datagram = Vec::with_capacity(LARGEST_DATAGRAM);
    loop {
        datagram.clear();
        match socket.recv(&mut datagram, 0) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
            other => other?,
        };
        let mut rest = &datagram[..];
        while !rest.is_empty() {
            let message = NetlinkBuffer::new_checked(rest).map_err(io::Error::other)?;
            let length = message.length() as usize;
            if [NLMSG_ERROR, NLMSG_DONE].contains(&message.message_type()) {
                let code = message.payload().first_chunk().copied().map_or(0, i32::from_ne_bytes);
                if code < 0 {
                    return Err(io::Error::from_raw_os_error(code.saturating_neg()));
                }
            } else {
                each(&rest[..length]);
            }
            rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
        }
    }
}

/// An exchange about links, addresses, routes, rules or neighbours.
pub(super) fn route_exchange(
    request: RouteNetlinkMessage,
    flags: u16,
    mut each: impl FnMut(RouteNetlinkMessage),
) -> io::Result<()> {
    let mut request = NetlinkMessage::from(request);
    request.header.flags = NLM_F_REQUEST | flags;
    request.finalize();
    let mut bytes = vec![0; request.buffer_len()];
    request.serialize(&mut bytes);
    exchange(NETLINK_ROUTE, &bytes, |reply| {
        // An exotic link or route of somebody else's must not stop the agent.
        if let Ok(NetlinkPayload::InnerMessage(reply)) =
            NetlinkMessage::deserialize(reply).map(|it| it.payload)
        {
            each(reply);
        }
    })
}
