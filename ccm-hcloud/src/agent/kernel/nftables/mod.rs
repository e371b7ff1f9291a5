//! Writing the agent's [`Tables`], and reading their fingerprint. The numbers are those of `linux/netfilter/nf_tables.h`.

mod encoding;
mod expressions;

use std::io;

use rtnetlink::{
    packet_core::{NLM_F_APPEND, NLM_F_CREATE, NLM_F_DUMP},
    sys::protocols::NETLINK_NETFILTER,
};

use self::encoding::{Attributes, Family, Operation, attribute_of, batch, message};
use super::socket::exchange;
use crate::agent::tables::{Chain, Fingerprint, Hook, NAME, Rule, Tables};

const FAMILIES: [Family; 2] = [Family::Netdev, Family::Ipv6];

/// The first attribute of a table, a chain and a rule alike.
const TABLE: u16 = 1;
const CHAIN_NAME: u16 = 3;
const CHAIN_HOOK: u16 = 4;
const CHAIN_TYPE: u16 = 7;
const HOOK_NUMBER: u16 = 1;
const HOOK_PRIORITY: u16 = 2;
const HOOK_DEVICE: u16 = 3;
const RULE_CHAIN: u16 = 2;
const RULE_EXPRESSIONS: u16 = 4;
const RULE_USERDATA: u16 = 7;

const NF_NETDEV_INGRESS: u32 = 0;
const NF_INET_LOCAL_IN: u32 = 1;
/// How `nft` tags a comment in a rule's user data. The length and the text follow.
const COMMENT: u8 = 0;

pub(super) fn fingerprint() -> io::Result<Fingerprint> {
    let mut comments = Fingerprint::new();
    for family in FAMILIES {
        let request = message(Operation::GetRule, family, NLM_F_DUMP, table());
        let read = exchange(NETLINK_NETFILTER, &request, |rule| {
            let text = attribute_of(rule, RULE_USERDATA).and_then(|data| data.get(2..)).unwrap_or_default();
            comments.insert(String::from_utf8_lossy(text).trim_end_matches('\0').to_owned());
        });
        match read {
            // A kernel without nftables has none of our rules, and can still serve IPv4.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => {}
            other => other?,
        }
    }
    Ok(comments)
}

/// It is one transaction, so no packet meets half of the rules.
pub(super) fn replace(tables: &Tables) -> io::Result<()> {
    let mut messages = Vec::new();
    for family in FAMILIES {
        // Deleting a table that is not there would fail the transaction.
        messages.push(message(Operation::NewTable, family, NLM_F_CREATE, table()));
        messages.push(message(Operation::DeleteTable, family, 0, table()));
    }
    for chain in &tables.chains {
        let (family, hook) = hook(&chain.hook);
        let attributes =
            table().text(CHAIN_NAME, chain.name).nested(CHAIN_HOOK, hook).text(CHAIN_TYPE, "filter");
        messages.push(message(Operation::NewTable, family, NLM_F_CREATE, table()));
        messages.push(message(Operation::NewChain, family, NLM_F_CREATE, attributes));
        let append =
            |it: &Rule| message(Operation::NewRule, family, NLM_F_CREATE | NLM_F_APPEND, rule(chain, *it));
        messages.extend(chain.rules.iter().map(append));
    }
    exchange(NETLINK_NETFILTER, &batch(&messages), |_| ())
}

fn table() -> Attributes {
    Attributes::default().text(TABLE, NAME)
}

fn hook(hook: &Hook) -> (Family, Attributes) {
    let at = |number| Attributes::default().number(HOOK_NUMBER, number).number(HOOK_PRIORITY, 0);
    match hook {
        Hook::Ingress(device) => (Family::Netdev, at(NF_NETDEV_INGRESS).text(HOOK_DEVICE, device)),
        Hook::Input => (Family::Ipv6, at(NF_INET_LOCAL_IN)),
    }
}

fn rule(chain: &Chain, rule: Rule) -> Attributes {
    let comment = rule.comment() + "\0";
    table()
        .text(RULE_CHAIN, chain.name)
        .nested(RULE_EXPRESSIONS, expressions::of(rule))
        .bytes(RULE_USERDATA, &[&[COMMENT, comment.len() as u8], comment.as_bytes()].concat())
}
