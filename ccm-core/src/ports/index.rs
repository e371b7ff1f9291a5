//! The Services that can affect each other: those that are linked, directly or through others, by a port number.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::Name;

/// What a provider keeps of a Service in a [`PortIndex`].
pub trait UsesPorts {
    /// The port numbers that it asks for or holds, whatever their protocol.
    fn numbers(&self) -> impl Iterator<Item = u16>;
}

/// Finds a Service's competitors, so that a decision costs only those.
pub struct PortIndex<T> {
    by_name: HashMap<Name, T>,
    by_number: HashMap<u16, Vec<Name>>,
}

impl<T> Default for PortIndex<T> {
    fn default() -> Self {
        Self { by_name: HashMap::new(), by_number: HashMap::new() }
    }
}

impl<T: UsesPorts> PortIndex<T> {
    /// The Service's entry.
    pub fn get(&self, name: &Name) -> Option<&T> {
        self.by_name.get(name)
    }

    /// Sets or removes an entry. Returns the Services whose decision may change by it.
    pub fn set(&mut self, name: &Name, new: Option<T>) -> BTreeSet<Name> {
        let mut affected = self.linked_to(name);
        for number in self.by_name.remove(name).iter().flat_map(T::numbers) {
            if let Some(users) = self.by_number.get_mut(&number) {
                users.retain(|user| user != name);
                if users.is_empty() {
                    self.by_number.remove(&number);
                }
            }
        }
        if let Some(new) = new {
            new.numbers().for_each(|number| self.by_number.entry(number).or_default().push(name.clone()));
            self.by_name.insert(name.clone(), new);
        }
        affected.extend(self.linked_to(name));
        affected
    }

    /// The entries of the Service and of its competitors.
    pub fn with_competitors(&self, name: &Name) -> impl Iterator<Item = &T> {
        self.linked_to(name).into_iter().filter_map(|name| self.get(&name))
    }

    /// The names of the Service and of its competitors.
    pub fn linked_to(&self, name: &Name) -> BTreeSet<Name> {
        let (mut found, mut numbers, mut open) = (BTreeSet::new(), HashSet::new(), vec![name]);
        while let Some(name) = open.pop() {
            found.insert(name.clone());
            let unseen = self.get(name).into_iter().flat_map(T::numbers).filter(|it| numbers.insert(*it));
            open.extend(unseen.filter_map(|number| self.by_number.get(&number)).flatten());
        }
        found
    }
}
