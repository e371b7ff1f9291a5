//! `[Networking]`: which of a server's addresses its Node shows, and in what order.

use ipnet::IpNet;

use super::{
    Remarks,
    document::{Document, NETWORKING},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Networking {
    pub(crate) without_ipv6: bool,
    /// Fixed addresses on these networks are external.
    pub(crate) public_networks: Vec<String>,
    /// If there are any, fixed addresses on all others are left out.
    pub(crate) internal_networks: Vec<String>,
    /// Addresses in these ranges come first.
    pub(crate) sort_order: Vec<IpNet>,
}

impl Networking {
    pub(super) fn read(document: &Document, remarks: &mut Remarks) -> Self {
        const ORDER: &str = "address-sort-order";
        let section = document.section(NETWORKING);
        let mut sort_order = Vec::new();
        let words = section.text(ORDER).unwrap_or_default().split(|c: char| c == ',' || c.is_whitespace());
        for word in words.filter(|word| !word.is_empty()) {
            match word.parse() {
                Ok(range) => sort_order.push(range),
                Err(_) => section.warn(
                    ORDER,
                    format!("{word:?} is no range such as 10.0.0.0/8, and is skipped"),
                    remarks,
                ),
            }
        }
        Self {
            without_ipv6: section.boolean("ipv6-support-disabled").unwrap_or(false),
            public_networks: section.list("public-network-name").to_vec(),
            internal_networks: section.list("internal-network-name").to_vec(),
            sort_order,
        }
    }
}
