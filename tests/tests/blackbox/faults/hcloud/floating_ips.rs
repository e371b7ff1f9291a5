//! What a run does with Floating IPs, and what must hold of them.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Context, Result, ensure};
use ccm_tests::harness::{ServiceFacts, ServiceFixture};
use ccm_tests::hcloud::{FloatingIp, Id, Pattern, Project, World, annotation, located_service, uid};
use fastrand::Rng;
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::super::edits::NAMES;
use super::super::part::{Excused, View, pick, ports};
use super::{Hetzner, groups};

pub(super) const NO_AGENT: &str = "--floating-ip-agent=false";
const FLOATING_IP: &str = "floating-ip";
const RDNS: &str = "ipv4-rdns";
/// These two Services are in every run, whatever the dice say.
const AUTOMATIC: &str = "automatic";
const CLAIMING: &str = "claiming";
/// Addresses that no Service may get: one has no label, and a server that is no Node has the other.
const FOREIGN: [&str; 2] = ["unlabelled", "in-use"];

/// The claimable address that the Service of this name may ask for.
fn spare_of(service: &str) -> String {
    format!("spare-{service}")
}

pub(super) fn seed(project: &mut Project, foreign_server: Id) {
    project.add_floating_ip(FOREIGN[0], false);
    project.add_floating_ip(FOREIGN[1], false).make_claimable().assign(Some(foreign_server));
    for name in NAMES.into_iter().chain([CLAIMING]) {
        project.add_floating_ip(&spare_of(name), false).make_claimable();
    }
}

pub(super) async fn add_first_services(world: &World) -> Result<()> {
    let dual = automatic(AUTOMATIC).spec(|spec| spec.ip_family_policy = Some("RequireDualStack".into()));
    world.cluster.add_service(dual).await?;
    world.cluster.add_service(claiming(CLAIMING)).await.map(drop)
}

pub(super) fn automatic(name: &str) -> ServiceFixture {
    located_service(name, &[(FLOATING_IP, "auto")])
}

pub(super) fn claiming(name: &str) -> ServiceFixture {
    located_service(name, &[(FLOATING_IP, &spare_of(name))])
}

pub(super) fn member(name: &str) -> ServiceFixture {
    automatic(name).annotation(&annotation("group"), "floating")
}

fn request(service: &Service) -> Option<&str> {
    service.annotations().get(&annotation(FLOATING_IP)).map(String::as_str).filter(|it| *it != "none")
}

pub(super) fn asks(service: &Service) -> bool {
    request(service).is_some()
}

fn annotate(name: &str, value: Option<&str>) -> Value {
    json!({"metadata": {"annotations": {annotation(name): value}}})
}

pub(super) fn edit(dice: &mut Rng) -> Value {
    annotate(RDNS, pick(dice, &[Some("one.example.com"), Some("two.example.com"), None]))
}

/// The Service asks for somebody else's address.
pub(super) fn mistake(service: &Service, dice: &mut Rng) -> (Value, Value) {
    (annotate(FLOATING_IP, Some(pick(dice, &FOREIGN))), annotate(FLOATING_IP, request(service)))
}

/// The patch that takes a Service from a load balancer of its own to a Floating IP, or back.
pub(super) fn switch(service: &Service) -> Option<Value> {
    let value = match request(service) {
        _ if groups::has_annotation(service) || !NAMES.contains(&&*service.name_any()) => return None,
        None => "auto",
        Some("auto") => "none",
        Some(_) => return None,
    };
    Some(annotate(FLOATING_IP, Some(value)))
}

fn is_in_group(floating_ip: &FloatingIp) -> bool {
    floating_ip.labels.contains_key("ccm.internal/group")
}

/// Whether a running server has it whose Node was deleted. A process that never saw that Node must leave it alone.
fn is_on_former_node(floating_ip: &FloatingIp, project: &Project, view: &View) -> bool {
    let server = floating_ip.server.and_then(|id| project.servers.get(&id));
    server.is_some_and(|it| it.name.starts_with("joiner-") && !view.nodes.contains_key(&it.name))
}

impl Hetzner {
    pub(super) fn edit_floating_ip_by_hand(
        &self,
        service: &Service,
        view: &View,
        excused: &mut Excused,
        dice: &mut Rng,
    ) -> &'static str {
        let Some(found) = dice.choice(self.world.cloud.floating_ips_of(uid(service))) else {
            return "find no Floating IP";
        };
        self.world.cloud.edit(|project| {
            let nodes = project.servers.values().filter(|it| view.nodes.contains_key(&it.name));
            let server = dice.choice(Vec::from_iter(nodes.map(|it| it.id)));
            let Some(floating_ip) = project.floating_ips.get_mut(&found.id) else {
                return "miss the Floating IP";
            };
            match dice.u8(..3) {
                0 if !self.foreign.floating_ips.contains_key(&found.id) => {
                    let is_member = |it: &&Service| floating_ip.members().any(|member| member == uid(it));
                    view.services.values().filter(is_member).for_each(|it| excused.grant(it));
                    project.floating_ips.remove(&found.id);
                    "delete the Floating IP"
                }
                1 => {
                    floating_ip.assign(server);
                    "move the Floating IP"
                }
                _ => {
                    floating_ip.assign(None);
                    "unassign the Floating IP"
                }
            }
        })
    }

    /// None is doubled, none that was there is deleted, and nothing is sent about one that is somebody else's.
    pub(super) fn check_floating_ips(&self, project: &Project) -> Result<()> {
        let mut seen = HashSet::new();
        for floating_ip in project.floating_ips.values() {
            for user in floating_ip.members().chain(is_in_group(floating_ip).then_some("the group")) {
                let is_first = seen.insert((user, floating_ip.address().is_ipv6()));
                ensure!(is_first, "{user} has two Floating IPs of one family: {:#?}", project.floating_ips);
            }
        }
        for (id, before) in &self.foreign.floating_ips {
            ensure!(project.floating_ips.contains_key(id), "Floating IP {} was deleted", before.name);
            if FOREIGN.contains(&before.name.as_str()) {
                let writes = self.world.cloud.requests_matching(&Pattern::writes().mentioning(id));
                ensure!(writes.is_empty(), "Floating IP {} was written to:\n{writes}", before.name);
            }
        }
        Ok(())
    }

    /// `servers` are those of the Nodes that may hold an address.
    pub(super) fn has_floating_ips(
        &self,
        service: &Service,
        view: &View,
        servers: &BTreeMap<&String, Id>,
        project: &Project,
    ) -> Result<()> {
        let ready = service.ready_condition().context("it has no condition")?;
        self.unassign_as_told(&ready.message, project, view);
        if groups::has_annotation(service) && lacks_a_port(service, project) {
            ensure!(ready.reason == "PortConflict", "it does not say PortConflict: {ready:?}");
            return Ok(());
        }
        ensure!(ready.status == "True", "it is not ready: {ready:?}");
        let found = self.world.cloud.floating_ips_of(uid(service));
        let addresses = Vec::from_iter(found.iter().map(|it| it.address().to_string()));
        let families = service.spec.iter().flat_map(|spec| &spec.ip_families).flatten().count();
        ensure!(
            service.ingress() == addresses && found.len() == families,
            "it is at {:?}, and has {found:?}",
            service.ingress()
        );
        for floating_ip in &found {
            let is_held = floating_ip.routed_to.is_some_and(|id| view.required(servers).contains(&id));
            let is_as_asked = request(service).is_some_and(|it| it == "auto" || it == floating_ip.name)
                && is_in_group(floating_ip) == groups::has_annotation(service);
            ensure!(is_held && is_as_asked, "it has {floating_ip:?}");
        }
        let rdns = service.annotations().get(&annotation(RDNS)).filter(|_| !groups::has_annotation(service));
        ensure!(rdns.is_none_or(|it| found[0].dns_ptr.values().eq([it])), "it has {:?}", found[0].dns_ptr);
        let balancer = self.world.cloud.load_balancer_of(uid(service));
        ensure!(balancer.is_none(), "leaked: {balancer:?}");
        Ok(())
    }

    /// Takes the step that a condition names, as the operator who has deleted the Node would.
    fn unassign_as_told(&self, message: &str, project: &Project, view: &View) {
        let is_named = |it: &&FloatingIp| message.contains(&format!("floating-ip unassign {}", it.id));
        let named = project.floating_ips.values().find(is_named);
        if let Some(FloatingIp { id, .. }) = named.filter(|it| is_on_former_node(it, project, view)) {
            self.world.cloud.edit(|project| project.floating_ip(*id).assign(None).id);
        }
    }

    /// Each serves only Services that ask for one, or is as it was before the run.
    pub(super) fn no_floating_ip_is_leaked(&self, project: &Project, view: &View) -> Result<()> {
        let is_served = |member: &str| view.served().into_iter().any(|it| asks(it) && uid(it) == member);
        for floating_ip in project.floating_ips.values() {
            let is_wanted = floating_ip.members().next().is_some() && floating_ip.members().all(is_served);
            let is_given_back = self.foreign.floating_ips.get(&floating_ip.id).is_some_and(|before| {
                (&before.name, &before.labels, before.server)
                    == (&floating_ip.name, &floating_ip.labels, floating_ip.server)
            });
            let is_left_alone = floating_ip.members().any(|member| view.is_anothers(member))
                || is_on_former_node(floating_ip, project, view);
            ensure!(is_wanted || is_given_back || is_left_alone, "leaked: {floating_ip:?}");
        }
        Ok(())
    }
}

/// Whether another member of its group holds one of its ports.
fn lacks_a_port(service: &Service, project: &Project) -> bool {
    let labels = project.floating_ips.values().filter(|it| is_in_group(it)).flat_map(|it| &it.labels);
    let others = labels.filter(|(key, _)| key.contains("/member-") && !key.ends_with(uid(service)));
    let mut held = others.flat_map(|(_, ports)| ports.split(['_', '-']).filter_map(|it| it.parse().ok()));
    held.any(|port: u16| ports(service).contains(&port))
}
