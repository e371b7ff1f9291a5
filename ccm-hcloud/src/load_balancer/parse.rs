//! From a Service and its Nodes to what is wanted.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr},
};

use ccm_core::{
    Notice, Problem,
    service::{self, Family, Selection},
    text::{self, LabelSelector},
};
use ipnet::Ipv4Net;
use k8s_openapi::api::core::v1::{Service, ServiceSpec};

use super::{
    annotations::{PER_PORT, PREFIX},
    certificate::{self, ManagedCertificate},
    floating_ip::{self, FLOATING_IP},
    group::{GROUP, GroupRequest, SHARED_SETTINGS},
    identify::Managed,
    interface::{DISABLE_PUBLIC, PublicSetting},
    labels::OUR_PREFIX,
    listeners::ListenerSpec,
    primary_ip::{self, PrimaryIpRequest},
    reader::Annotations,
    selection,
};
use crate::{
    client::{Algorithm, Labels},
    config::{Config, Defaults, values},
    project::SERVICE_UID,
    reason,
};

/// `None` leaves a setting as it is found.
#[derive(Clone, Debug)]
pub(crate) struct Wanted {
    pub(super) adopt_foreign: bool,
    /// What cannot be honoured. Those settings stay as they are, and no load balancer is made or adopted.
    pub(super) mistakes: Vec<Problem>,
    /// The annotations for the whole load balancer that the Service sets itself, by which a group's members agree or not.
    /// `location` stands for `network-zone` too.
    pub(super) stated: BTreeSet<&'static str>,
    pub(super) has_unreadable_group: bool,
    pub(super) name: Option<String>,
    pub(super) may_rename: bool,
    pub(super) type_: Option<String>,
    pub(super) type_rule: TypeRule,
    pub(super) max_type: Option<String>,
    /// For IPv4, and for IPv6.
    pub(super) primary_ips: [Option<PrimaryIpRequest>; 2],
    pub(super) placement: Option<Placement>,
    pub(super) algorithm: Option<Algorithm>,
    pub(super) protected: Option<bool>,
    pub(super) labels: Option<Labels>,
    pub(super) public: PublicSetting,
    /// For the IPv4 and the IPv6 address. The inner `None` takes away a name that we have set.
    pub(super) rdns: [Option<Option<String>>; 2],
    pub(super) private_ipv4: Option<Ipv4Addr>,
    pub(super) subnet: Option<Ipv4Net>,
    /// False if it is not known where in the network the load balancer is to be.
    pub(super) may_attach: bool,
    pub(super) private_targets: Option<bool>,
    pub(super) load_balancer_ip: Option<String>,
    pub(super) listeners: BTreeMap<u16, ListenerSpec>,
    /// Whether a port is not among them for want of a node port.
    pub(super) lacks_node_port: bool,
    /// `healthCheckNodePort`, under `externalTrafficPolicy: Local`.
    pub(super) local_port: Option<u16>,
    pub(super) certificate: Option<ManagedCertificate>,
    pub(super) status: StatusOptions,
    pub(super) backends: Selection,
    /// The selector that chose them.
    pub(super) node_selector: Option<String>,
    /// The annotations that are set, of those whose removal brings back a default.
    pub(super) settings: BTreeSet<String>,
    pub(super) notices: Vec<Notice>,
}

/// What the wanted type means for a load balancer that has another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum TypeRule {
    Exactly,
    /// It is the controller's default, and somebody may have had a reason to choose a larger one.
    AtLeast,
    Held,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Placement {
    Location(String),
    Zone(String),
}

/// What the Service's status holds.
#[derive(Clone, Debug)]
pub(super) struct StatusOptions {
    pub(super) hostname: Option<String>,
    pub(super) ipv6: bool,
    pub(super) private: bool,
}

/// `before` is the record of an earlier pass.
pub(super) fn parse(
    service: &Service,
    before: &Managed,
    backends: impl Fn(&LabelSelector) -> Selection,
    config: &Config,
) -> Wanted {
    let (spec, defaults) = (service.spec.as_ref(), &config.defaults);
    let read = &mut Annotations::new(service, &before.settings);
    let (mut notices, mut mistakes) = (unsupported_fields(service), Vec::new());

    read.get(GROUP, GroupRequest::parse);
    read.get(FLOATING_IP, floating_ip::Request::parse);
    let name = read.text("name", |name| match name.chars().count() {
        ..=128 => one_line(name),
        _ => Err("must be at most 128 characters".into()),
    });
    let (algorithm, protected) =
        (read.get("algorithm-type", values::algorithm), read.get("delete-protection", text::boolean));
    let (node_selector, backends) = selection::select(read, before, backends, config, &mut notices);
    let (public, private_targets) = interfaces(read, service, config, !backends.is_empty());
    read.unused_because = config.network.is_none().then_some("the controller has no HCLOUD_NETWORK");
    let private_ipv4 = read.text("private-ipv4", values::ipv4);
    let subnet = read.text("private-subnet-ip-range", values::subnet).or(defaults.subnet);
    read.unused_because = None;

    let is_managed = certificate::is_managed(read, &mut notices);
    let mut listeners =
        listeners(read, spec, is_managed == Some(true), defaults, &mut notices, &mut mistakes);
    let lacks_node_port = !mistakes.is_empty();
    let certificate = certificate::parse(read, is_managed, service, &mut listeners);
    let (labels, type_) = (read.get("labels", labels), cancellable(read, "type", &defaults.type_));
    let max_type = read.text("max-type", values::lower_case);
    let primary_ips = PrimaryIpRequest::parse(read, service, private_ipv4.map(IpAddr::V4));
    mistakes.extend(misspelt_address(read, service));
    let mut wanted = Wanted {
        stated: BTreeSet::new(),
        has_unreadable_group: read.is_held(GROUP),
        name,
        primary_ips,
        adopt_foreign: service::switch(service, service::ADOPT).map_err(|it| mistakes.push(it)) == Ok(true),
        may_rename: !read.is_held("name"),
        type_,
        type_rule: match read.raw("type") {
            // It may have grown.
            Some(_) if max_type.is_some() || read.is_held("max-type") => TypeRule::AtLeast,
            Some(_) => TypeRule::Exactly,
            None if read.is_held("type") => TypeRule::Held,
            None => TypeRule::AtLeast,
        },
        max_type,
        placement: placement(read, defaults),
        algorithm: read.kept("algorithm-type", algorithm, defaults.algorithm, Algorithm::RoundRobin),
        protected: read.kept("delete-protection", protected, None, false),
        labels: (!read.is_held("labels")).then(|| labels.unwrap_or_default()),
        public,
        rdns: ["ipv4-rdns", "ipv6-rdns"]
            .map(|name| Some(read.text(name, text::host_name)).filter(|_| !read.is_held(name))),
        private_ipv4,
        subnet,
        may_attach: !read.is_refused("private-ipv4") && !read.is_refused("private-subnet-ip-range"),
        private_targets,
        load_balancer_ip: service::load_balancer_ip(service).map(String::from),
        local_port: service::local_check_port(service),
        certificate,
        status: status_options(read, service, defaults),
        backends,
        node_selector,
        listeners,
        lacks_node_port,
        settings: std::mem::take(&mut read.set),
        mistakes,
        notices,
    };
    let is_stated = |name: &&str| {
        read.raw(name).is_some_and(|value| !text::clean(value).is_empty()) && !read.is_held(name)
    };
    wanted.stated.extend(SHARED_SETTINGS.iter().map(|setting| setting.name).filter(is_stated));
    wanted.stated.extend(["location", "network-zone"].iter().any(is_stated).then_some("location"));
    wanted.notices.extend(read.warnings());
    wanted.mistakes.splice(..0, read.mistakes());
    wanted
}

/// These choose the address, and whether it is public. So a new Service that misspells one gets none.
pub(super) fn misspelt_address(read: &Annotations, service: &Service) -> Option<Problem> {
    let mut names = primary_ip::ANNOTATIONS.into_iter().chain([GROUP, FLOATING_IP]);
    let misspelt = names.find_map(|name| Some((read.misspelt_as(name)?, name)));
    let (key, meant) = misspelt.filter(|_| service::published(service).is_empty())?;
    let message = format!("{key} seems to be meant as {PREFIX}{meant}: correct or remove it");
    Some(Problem::fix(reason::INVALID_ANNOTATION, message))
}

/// A Warning for each field of the spec that no load balancer of Hetzner's can honour.
fn unsupported_fields(service: &Service) -> Vec<Notice> {
    let mut notices = Vec::new();
    if service.spec.as_ref().is_some_and(|spec| spec.session_affinity.as_deref() == Some("ClientIP")) {
        let why = format!(
            "Hetzner does not choose a target by the client's address. With protocol http or https, \
             {PREFIX}http-sticky-sessions keeps a client on one Node"
        );
        notices.push(service::ignored("spec.sessionAffinity", why));
    }
    if service::families(service) == [Family::IPv6] {
        let why = "Hetzner reaches cloud servers over IPv4, where this Service has no node port. Make it dual-stack";
        notices.push(service::ignored("spec.ipFamilies", why));
    }
    notices
}

/// The public interface, and whether targets are private.
fn interfaces(
    read: &mut Annotations,
    service: &Service,
    config: &Config,
    has_targets: bool,
) -> (PublicSetting, Option<bool>) {
    let public = PublicSetting::parse(read, service.metadata.annotations.as_ref(), &config.defaults);
    let private = read.get("use-private-ip", text::boolean).unwrap_or(config.defaults.use_private_ip);
    if private && config.network.is_none() {
        read.refuse("use-private-ip", "private targets need the controller to have HCLOUD_NETWORK");
    }
    let private = (!read.is_held("use-private-ip")).then_some(private);
    if public == PublicSetting::Off && config.network.is_none() {
        read.refuse(DISABLE_PUBLIC, "without HCLOUD_NETWORK, the load balancer would have no address at all");
    } else if public == PublicSetting::Off && private != Some(true) && has_targets {
        read.refuse(
            DISABLE_PUBLIC,
            "it needs use-private-ip, since public targets are reached through the public interface",
        );
    }
    (if read.is_refused(DISABLE_PUBLIC) { PublicSetting::Held } else { public }, private)
}

/// With a mistake, an option is as the status shows it.
fn status_options(read: &mut Annotations, service: &Service, defaults: &Defaults) -> StatusOptions {
    let ips: Vec<_> = service::published_ips(service).collect();
    let mut shows = |name, cluster_wide: bool, is_it: fn(&IpAddr) -> bool| {
        let is_disabled = read.get(name, text::boolean).unwrap_or(cluster_wide);
        if read.is_held(name) { ips.iter().any(is_it) } else { !is_disabled }
    };
    let ipv6 = shows("ipv6-disabled", defaults.disable_ipv6, IpAddr::is_ipv6);
    let is_private = |ip: &IpAddr| matches!(ip, IpAddr::V4(ip) if ip.is_private());
    let private = shows("disable-private-ingress", defaults.disable_private_ingress, is_private);
    let mut hostname = read.text("hostname", text::host_name);
    if read.is_held("hostname") {
        hostname = service::published(service).iter().find_map(|entry| entry.hostname.clone());
    }
    StatusOptions { hostname, ipv6, private }
}

/// An empty annotation cancels the cluster-wide default.
fn cancellable(read: &mut Annotations, name: &str, default: &Option<String>) -> Option<String> {
    read.get(name, values::lower_case).or(default.clone()).filter(|value| !value.is_empty())
}

pub(super) fn placement(read: &mut Annotations, defaults: &Defaults) -> Option<Placement> {
    let location = cancellable(read, "location", &defaults.location);
    let zone = cancellable(read, "network-zone", &defaults.network_zone);
    location.map(Placement::Location).or(zone.map(Placement::Zone))
}

fn listeners(
    read: &mut Annotations,
    spec: Option<&ServiceSpec>,
    is_managed: bool,
    defaults: &Defaults,
    notices: &mut Vec<Notice>,
    mistakes: &mut Vec<Problem>,
) -> BTreeMap<u16, ListenerSpec> {
    let mut listeners = BTreeMap::new();
    let mut redirecting = Vec::new();
    for port in spec.iter().flat_map(|spec| spec.ports.iter().flatten()) {
        if let Some(protocol) = port.protocol.as_deref().filter(|protocol| *protocol != "TCP") {
            let message = format!(
                "port {}/{protocol} is skipped, since Hetzner's load balancers carry only TCP. A Floating IP carries \
                 UDP too: set {PREFIX}{FLOATING_IP} to auto",
                port.port
            );
            notices.push(Notice::new(reason::UNSUPPORTED_PROTOCOL_CONFIGURED, message));
            continue;
        }
        let (Ok(number), Some(Ok(node_port @ 1..))) =
            (port.port.try_into(), port.node_port.map(u16::try_from))
        else {
            let message = format!(
                "port {} has no node port to forward to: set spec.allocateLoadBalancerNodePorts to true",
                port.port
            );
            mistakes.push(Problem::fix(reason::INVALID_SERVICE, message));
            continue;
        };
        read.port = Some(number);
        let mut spec = ListenerSpec::parse(read, node_port, is_managed, defaults);
        spec.if_new =
            read.without_holds(|read| Box::new(ListenerSpec::parse(read, node_port, is_managed, defaults)));
        if spec.redirect == Some(true) && spec.may_be_https() {
            redirecting.push((!read.is_for_this_port("http-redirect-http"), number != 443, number));
        }
        listeners.insert(number, spec);
    }
    read.port = None;

    // A redirect occupies port 80, so one listener can have it: the one named, else 443, else the lowest.
    if let Some(&(.., chosen)) = redirecting.iter().min() {
        for (port, spec) in &mut listeners {
            if *port != chosen && spec.redirect == Some(true) {
                spec.drop_redirect();
                read.ignore(&format!("http-redirect-http.{port}"), "port 80 redirects to another port");
            }
        }
        listeners.remove(&80);
        for known in PER_PORT {
            read.ignore(&format!("{}.80", known.name), "port 80 redirects to HTTPS, and has no listener");
        }
    }
    listeners
}

pub(super) fn one_line(name: &str) -> Result<String, String> {
    let is_plain = !name.contains(|c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}'));
    is_plain.then(|| name.to_owned()).ok_or_else(|| "must be one line, with no control character".into())
}

fn labels(value: &str) -> Result<Labels, String> {
    let label = |item: &str| {
        let (key, value) =
            item.split_once('=').map_or((item, ""), |(key, value)| (text::clean(key), text::clean(value)));
        if !text::is_label_key(key) || !text::is_label_value(value) {
            return Err("must be labels such as team=a,tier=edge".to_owned());
        }
        if key == SERVICE_UID || [OUR_PREFIX, "hetzner.cloud/"].iter().any(|prefix| key.starts_with(prefix)) {
            return Err(format!("the key {key} is reserved"));
        }
        Ok((key.to_owned(), value.to_owned()))
    };
    text::list(value).map(label).collect()
}
