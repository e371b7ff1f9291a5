//! The Services that can affect each other: those that are linked, directly or through others, by a port number.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::parse::PortRequest;
use crate::name::Name;

#[derive(Default)]
pub(super) struct RequestIndex {
    by_name: HashMap<Name, PortRequest>,
    by_number: HashMap<u16, BTreeSet<Name>>,
}

impl RequestIndex {
    pub(super) fn get(&self, name: &Name) -> Option<&PortRequest> {
        self.by_name.get(name)
    }

    /// Returns the Services whose decision may change by it.
    pub(super) fn set(&mut self, name: &Name, new: Option<PortRequest>) -> BTreeSet<Name> {
        let mut affected = self.linked_to(name);
        for port in self.by_name.remove(name).iter().flat_map(|old| &old.ports) {
            if let Some(users) = self.by_number.get_mut(&port.number) {
                users.remove(name);
                if users.is_empty() {
                    self.by_number.remove(&port.number);
                }
            }
        }
        if let Some(new) = new {
            for port in &new.ports {
                self.by_number.entry(port.number).or_default().insert(name.clone());
            }
            self.by_name.insert(name.clone(), new);
        }
        affected.extend(self.linked_to(name));
        affected
    }

    /// The Service and its competitors, which is all that its decision depends on besides the host.
    pub(super) fn with_competitors(&self, name: &Name) -> Vec<PortRequest> {
        self.linked_to(name).iter().filter_map(|name| self.get(name)).cloned().collect()
    }

    fn linked_to(&self, name: &Name) -> BTreeSet<Name> {
        let (mut found, mut numbers, mut open) = (BTreeSet::new(), HashSet::new(), vec![name]);
        while let Some(name) = open.pop() {
            found.insert(name.clone());
            let ports = self.get(name).into_iter().flat_map(|request| &request.ports);
            let unseen = ports.filter(|port| numbers.insert(port.number));
            open.extend(unseen.filter_map(|port| self.by_number.get(&port.number)).flatten());
        }
        found
    }
}
