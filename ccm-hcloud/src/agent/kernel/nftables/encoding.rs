//! The framing of nftables' netlink messages.

use rtnetlink::packet_core::{NLA_F_NESTED, NLM_F_REQUEST, NlasIterator};

const SUBSYSTEM: u16 = 10;
const BATCH_BEGIN: u16 = 16;
const BATCH_END: u16 = 17;
/// Netlink's header, and then netfilter's.
const HEADERS: usize = 16 + 4;

#[derive(Clone, Copy)]
pub(super) enum Operation {
    NewTable = 0,
    DeleteTable = 2,
    NewChain = 3,
    NewRule = 6,
    GetRule = 7,
}

#[derive(Clone, Copy)]
pub(super) enum Family {
    Unspecified = 0,
    Netdev = 5,
    Ipv6 = 10,
}

/// Encoded attributes. None of the agent's comes near the 64 KiB that one can hold.
#[derive(Default)]
pub(super) struct Attributes(Vec<u8>);

impl Attributes {
    pub(super) fn bytes(mut self, kind: u16, value: &[u8]) -> Self {
        self.0.extend((4 + value.len() as u16).to_ne_bytes());
        self.0.extend(kind.to_ne_bytes());
        self.0.extend(value);
        self.0.resize(self.0.len().next_multiple_of(4), 0);
        self
    }

    pub(super) fn number(self, kind: u16, value: u32) -> Self {
        self.bytes(kind, &value.to_be_bytes())
    }

    pub(super) fn text(self, kind: u16, value: &str) -> Self {
        self.bytes(kind, &[value.as_bytes(), &[0]].concat())
    }

    pub(super) fn nested(self, kind: u16, inner: Self) -> Self {
        self.bytes(kind | NLA_F_NESTED, &inner.0)
    }
}

pub(super) fn message(operation: Operation, family: Family, flags: u16, attributes: Attributes) -> Vec<u8> {
    frame(SUBSYSTEM << 8 | operation as u16, family, flags, &attributes.0)
}

/// Makes one transaction of the messages.
pub(super) fn batch(messages: &[Vec<u8>]) -> Vec<u8> {
    let mark = |kind| frame(kind, Family::Unspecified, 0, &[]);
    [mark(BATCH_BEGIN), messages.concat(), mark(BATCH_END)].concat()
}

fn frame(kind: u16, family: Family, flags: u16, attributes: &[u8]) -> Vec<u8> {
    let (length, sequence_and_port, version) = ((HEADERS + attributes.len()) as u32, [0; 8], 0);
    [
        &length.to_ne_bytes()[..],
        &kind.to_ne_bytes(),
        &(NLM_F_REQUEST | flags).to_ne_bytes(),
        &sequence_and_port,
        &[family as u8, version],
        &SUBSYSTEM.to_be_bytes(),
        attributes,
    ]
    .concat()
}

/// The value of one of a whole message's attributes.
pub(super) fn attribute_of(message: &[u8], kind: u16) -> Option<&[u8]> {
    let found =
        NlasIterator::new(message.get(HEADERS..)?).map_while(Result::ok).find(|it| it.kind() == kind)?;
    let length = found.length().into();
    found.into_inner().get(4..length)
}
