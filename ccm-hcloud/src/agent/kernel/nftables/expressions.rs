//! Each [`Rule`] as a program of nftables' virtual machine.

use super::encoding::Attributes;
use crate::agent::{item::LinkId, tables::Rule};

const LIST_ELEMENT: u16 = 1;
const EXPRESSION_NAME: u16 = 1;
const EXPRESSION_DATA: u16 = 2;
const DATA_VALUE: u16 = 1;
const DATA_VERDICT: u16 = 2;
const VERDICT_CODE: u16 = 1;

const VERDICT_REGISTER: u32 = 0;
const REGISTER: u32 = 1;
const DROP: u32 = 0;
const ACCEPT: u32 = 1;

const IPV6: [u8; 2] = [0x86, 0xdd];
const ICMPV6: u8 = 58;
const SOLICITATION: u8 = 135;
const ADVERTISEMENT: u8 = 136;
/// Where the target is in a solicitation, and the destination in an IPv6 header.
const TARGET_OFFSET: u32 = 8;
const DESTINATION_OFFSET: u32 = 24;

#[derive(Clone, Copy)]
enum Meta {
    EtherType = 1,
    TransportProtocol = 16,
}

#[derive(Clone, Copy)]
enum Header {
    Network = 1,
    Transport = 2,
}

pub(super) fn of(rule: Rule) -> Attributes {
    let program = Program::default();
    let program = match rule {
        Rule::ForwardSolicitations { target, to } => program
            .if_icmpv6(SOLICITATION)
            .if_field(Header::Transport, TARGET_OFFSET, &target.octets())
            .forward(to),
        Rule::ForwardAdvertisements { to } => program.if_icmpv6(ADVERTISEMENT).forward(to),
        Rule::AcceptSolicitations => program.if_icmpv6(SOLICITATION).verdict(ACCEPT),
        Rule::DropTo(ip) => program.if_field(Header::Network, DESTINATION_OFFSET, &ip.octets()).verdict(DROP),
    };
    program.0
}

#[derive(Default)]
struct Program(Attributes);

impl Program {
    fn if_icmpv6(self, kind: u8) -> Self {
        self.if_meta(Meta::EtherType, &IPV6).if_meta(Meta::TransportProtocol, &[ICMPV6]).if_field(
            Header::Transport,
            0,
            &[kind],
        )
    }

    fn if_meta(self, key: Meta, value: &[u8]) -> Self {
        const DESTINATION: u16 = 1;
        const KEY: u16 = 2;
        self.then("meta", Attributes::default().number(DESTINATION, REGISTER).number(KEY, key as u32))
            .if_equal(value)
    }

    fn if_field(self, header: Header, offset: u32, value: &[u8]) -> Self {
        const DESTINATION: u16 = 1;
        const BASE: u16 = 2;
        const OFFSET: u16 = 3;
        const LENGTH: u16 = 4;
        let load = Attributes::default().number(DESTINATION, REGISTER).number(BASE, header as u32);
        self.then("payload", load.number(OFFSET, offset).number(LENGTH, value.len() as u32)).if_equal(value)
    }

    fn if_equal(self, value: &[u8]) -> Self {
        const SOURCE: u16 = 1;
        const OPERATOR: u16 = 2;
        const DATA: u16 = 3;
        const EQUAL: u32 = 0;
        let comparison = Attributes::default().number(SOURCE, REGISTER).number(OPERATOR, EQUAL);
        self.then("cmp", comparison.nested(DATA, Attributes::default().bytes(DATA_VALUE, value)))
    }

    fn forward(self, to: LinkId) -> Self {
        const DEVICE_SOURCE: u16 = 1;
        self.set(REGISTER, Attributes::default().bytes(DATA_VALUE, &to.to_ne_bytes()))
            .then("fwd", Attributes::default().number(DEVICE_SOURCE, REGISTER))
    }

    fn verdict(self, code: u32) -> Self {
        let verdict = Attributes::default().number(VERDICT_CODE, code);
        self.set(VERDICT_REGISTER, Attributes::default().nested(DATA_VERDICT, verdict))
    }

    fn set(self, register: u32, data: Attributes) -> Self {
        const DESTINATION: u16 = 1;
        const DATA: u16 = 2;
        self.then("immediate", Attributes::default().number(DESTINATION, register).nested(DATA, data))
    }

    fn then(self, name: &str, data: Attributes) -> Self {
        let expression = Attributes::default().text(EXPRESSION_NAME, name).nested(EXPRESSION_DATA, data);
        Self(self.0.nested(LIST_ELEMENT, expression))
    }
}
