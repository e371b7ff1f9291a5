//! Reading and changing the Node's network over netlink. The image has neither `ip` nor `nft`.

mod changes;
mod nftables;
mod read;
mod socket;
mod write;

use std::{fmt::Display, io};

pub(super) use changes::Changes;
pub(super) use read::observe;
pub(super) use write::{Applied, apply};

/// The message for an `action` that the kernel has refused.
pub(super) fn failure(action: impl Display, error: &io::Error) -> String {
    const EPERM: i32 = 1;
    let hint =
        if error.raw_os_error() == Some(EPERM) { "; the agent needs the capability NET_ADMIN" } else { "" };
    format!("cannot {action}: {error}{hint}")
}
