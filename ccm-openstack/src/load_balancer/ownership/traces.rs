//! What a load balancer itself shows of a Service: names, tags and addresses.

use std::net::IpAddr;

use crate::{
    client::Listener,
    inventory::balancers::Balancer,
    load_balancer::{
        identify::Identity,
        tags::{self, GUEST_UID, SERVICE_UID},
    },
    tree::Tree,
};

impl Balancer {
    /// The floating IP, and the VIPs.
    pub(in crate::load_balancer) fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.floating_ip.iter().map(|it| it.address).chain(self.tree.root.vips())
    }

    pub(in crate::load_balancer) fn is_published_by(&self, id: &Identity) -> bool {
        self.addresses().any(|address| id.published.contains(&address))
    }

    /// Whether the status singles it out. Another network can have a VIP of the same address.
    pub(super) fn is_identified_by(&self, id: &Identity) -> bool {
        self.floating_ip.iter().any(|it| id.published.contains(&it.address))
            || (self.is_published_by(id) && id.points_at(&self.tree.root.id))
    }

    /// Whether it carries the Service's UID, as that of its owner or of a guest.
    pub(in crate::load_balancer) fn has_uid_of(&self, id: &Identity) -> bool {
        [SERVICE_UID, GUEST_UID].iter().any(|key| key.has(&self.tree.root.tags, &id.uid))
    }

    /// Its name, its tags and those of its listeners.
    pub(super) fn names(&self) -> impl Iterator<Item = &String> {
        let Tree { root, listeners, .. } = &self.tree;
        [&root.name].into_iter().chain(&root.tags).chain(listeners.iter().flat_map(|it| &it.tags))
    }

    pub(super) fn has_name_of(&self, id: &Identity) -> bool {
        self.names().any(|name| *name == id.name)
    }

    /// The listeners of the Service that is called so here.
    pub(super) fn listeners_of(&self, name: &str) -> impl Iterator<Item = &Listener> {
        self.tree.listeners.iter().filter(move |listener| {
            let mut tags = tags::of_services(&listener.tags).peekable();
            if tags.peek().is_none() { self.tree.root.name == name } else { tags.any(|tag| tag == name) }
        })
    }

    /// Whether the Service that is called so is on it with no member, as between two steps of a change.
    pub(in crate::load_balancer) fn is_idle_for(&self, name: &str) -> bool {
        let mut tags = tags::of_services(&self.tree.root.tags).peekable();
        (tags.peek().is_none() || tags.any(|tag| tag == name))
            && self.listeners_of(name).all(|it| self.tree.members(it.socket()).is_empty())
    }

    /// Whether it was made for a Service of this name, which has left it to its guests.
    pub(in crate::load_balancer) fn is_left_by(&self, id: &Identity) -> bool {
        let tags = &self.tree.root.tags;
        self.tree.root.name == id.name
            && tags::of_services(tags).next().is_some()
            && !tags.contains(&id.name)
            && self.listeners_of(&id.name).next().is_none()
    }
}
