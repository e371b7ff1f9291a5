//! From a Service, the Nodes and `[LoadBalancer]`, to what is wanted.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use ccm_core::{
    Notice, Problem,
    service::{self, Selection},
    text::{self, LabelSelector},
};

use k8s_openapi::api::core::v1::{Service, ServiceSpec};

use super::{
    annotations::{self, Annotations, INTERNAL, full},
    exposure::{Exposure, SourceRanges},
    identify::{self, Managed, port_number},
    selection::{self, Target, select},
    tags::UserTags,
};
use crate::{
    client::{Id, ListenerSettings, Method, Protocol, Socket, Stored, Timing},
    config::{Placement, Services, SubnetChoice},
    reason,
};

pub(super) const CERTIFICATE: &str = "default-tls-container-ref";
/// A year, which is the most that Octavia takes.
const LONGEST_TIMEOUT: i64 = 31_536_000_000;

#[derive(Debug)]
pub(crate) struct Wanted {
    pub(super) settings: Arc<Services>,
    pub(super) ports: Vec<WantedPort>,
    /// Whether the first family is IPv6. Members are of that family.
    pub(super) ipv6: bool,
    pub(super) dual_stack: bool,
    /// The selected Nodes that are not going, whether or not they are to be members.
    pub(super) nodes: Vec<Target>,
    pub(super) backends: Selection,
    /// `None` if neither the Service nor `cloud.conf` says.
    pub(super) exposure: Option<Exposure>,
    pub(super) load_balancer_ip: Option<IpAddr>,
    pub(super) source_ranges: SourceRanges,
    /// Whether those keep somebody out, and the owner has not waived them.
    pub(super) restricts_sources: bool,
    pub(super) placement: Placement,
    pub(super) vip_port: Option<Id>,
    pub(super) flavor: Option<Id>,
    pub(super) zone: Option<String>,
    /// The annotation's: `Err` if it names no method.
    pub(super) method: Option<Result<Method, ()>>,
    /// The annotation as written, if Octavia would not take it so. The Go controller passes it on unchanged.
    pub(super) method_in_other_spelling: Option<String>,
    /// The connection limit and the timeouts that annotations set.
    pub(super) limits: ListenerSettings,
    pub(super) proxy: Option<Protocol>,
    pub(super) forwarded_for: bool,
    pub(super) certificate: Option<String>,
    /// Where Barbican should have the certificate.
    pub(super) stored_as: Option<Stored>,
    pub(super) monitor: Option<bool>,
    pub(super) timing: Timing,
    /// Set with `externalTrafficPolicy: Local`.
    pub(super) health_port: Option<u16>,
    pub(super) sticky: bool,
    pub(super) hostname: Option<String>,
    pub(super) adopt: bool,
    pub(super) notices: Vec<Notice>,
    /// The annotations whose settings stay as they are, since their values or their names have a mistake.
    pub(super) held: BTreeSet<String>,
    /// What cannot be honoured. With any, no load balancer is made or joined.
    pub(super) mistakes: Vec<Problem>,
    /// False if it is not known which floating IP the Service is to get.
    pub(super) may_allocate: bool,
    /// The `node-selector` in force: empty for all Nodes, and [`selection::KEY_SELECTS`] without the annotation.
    pub(super) node_selector: Option<String>,
    /// Those of the annotations that count only at creation which are set, with their values.
    pub(super) fixed: Vec<(&'static str, String)>,
    pub(super) has_timing: bool,
    pub(super) tags: UserTags,
}

#[derive(Debug)]
pub(super) struct WantedPort {
    pub(super) socket: Socket,
    pub(super) node_port: Option<u16>,
    /// Whether `appProtocol` says that clients speak TLS.
    pub(super) https: bool,
}

/// What the Service or `cloud.conf` says about a floating IP. With [`Exposure::Unclear`] comes the reason.
pub(super) fn exposure(service: &Service, settings: &Services) -> (Option<Exposure>, Option<Notice>) {
    let (notes, consequence) =
        (Annotations::of(service), "Until then no floating IP is attached or taken away");
    let mistake = match notes.raw(INTERNAL) {
        _ if settings.internal => return (Some(Exposure::Internal), None),
        Some("true") => return (Some(Exposure::Internal), None),
        Some("false") => return (Some(Exposure::External), None),
        None | Some("") => notes.misspelling_of(INTERNAL, consequence),
        Some(_) => Some(notes.invalid(INTERNAL, format!("must be exactly true or false. {consequence}"))),
    };
    (mistake.as_ref().map(|_| Exposure::Unclear), mistake)
}

fn source_ranges(service: &Service, spec: &ServiceSpec) -> Result<SourceRanges, Problem> {
    let ranges: Vec<_> = service::source_ranges(service)?.into_iter().collect();
    Ok(match spec.load_balancer_source_ranges.as_deref().unwrap_or_default() {
        _ if ranges.is_empty() => SourceRanges::Everybody,
        [] => SourceRanges::Annotation(ranges),
        _ => SourceRanges::Spec(ranges),
    })
}

/// `before` is the record of an earlier pass.
pub(super) fn parse(
    service: &Service,
    before: Option<&Managed>,
    backends: impl Fn(&LabelSelector) -> Selection,
    settings: Arc<Services>,
) -> Wanted {
    let (mut notes, no_spec) = (Annotations::of(service), ServiceSpec::default());
    let spec = service.spec.as_ref().unwrap_or(&no_spec);
    notes.note_unknown(!service::published(service).is_empty());
    notes.parsed::<Id>(annotations::ID);
    if notes.raw("keep-floatingip").is_some_and(|value| value.parse::<bool>().is_err()) {
        let why = "must be exactly true or false. Until then the floating IP is kept";
        notes.notices.push(notes.invalid("keep-floatingip", why));
    }
    let (exposure, mistake) = exposure(service, &settings);
    notes.notices.extend(mistake);
    let source_ranges = source_ranges(service, spec)
        .map_err(|it| notes.mistakes.push(it))
        .unwrap_or(SourceRanges::Unreadable);
    notes.notices.extend(affinity_timeout(spec));
    let method = method(&mut notes);
    let spelling =
        notes.raw("lb-method").filter(|text| matches!(method, Some(Ok(it)) if it.to_string() != *text));
    let families = service::families(service);
    let ipv6 = families.first() == Some(&service::Family::IPv6);
    let (node_selector, mut backends) = select(&mut notes, before, &settings, backends);
    backends.retain(|node| selection::address(node, ipv6).is_some());
    notes.notices.extend(backends.pods_out_of_reach());
    let ports = identify::ports(service).map(|(socket, port)| WantedPort {
        socket,
        node_port: port_number(port.node_port),
        https: port.app_protocol.as_ref().is_some_and(|protocol| protocol.eq_ignore_ascii_case("https")),
    });
    let (proxy, forwarded_for) = client_address(&mut notes);
    let (certificate, stored_as) = certificate(&mut notes, &settings);
    let mistakes_so_far = notes.mistakes.len();
    let load_balancer_ip =
        load_balancer_ip(service).map_err(|it| notes.mistakes.push(it)).unwrap_or_default();
    let placement = placement(&mut notes, &settings, exposure);
    let may_allocate = notes.mistakes.len() == mistakes_so_far;
    let flavor = notes.parsed("flavor-id");
    let fixed =
        ["subnet-id", "network-id", "port-id", "floating-network-id", "flavor-id", "availability-zone"];
    let timings = ["delay", "timeout", "max-retries", "max-retries-down"];
    Wanted {
        ports: ports.collect(),
        ipv6,
        dual_stack: families.len() > 1,
        node_selector,
        nodes: backends.nodes().filter_map(|node| Target::of(node, ipv6)).collect(),
        backends,
        exposure,
        load_balancer_ip,
        may_allocate,
        source_ranges,
        restricts_sources: service::restricts_sources(service),
        placement,
        vip_port: notes.parsed("port-id"),
        flavor: or_key(&notes, "flavor-id", flavor, &settings.flavor),
        zone: or_key(
            &notes,
            "availability-zone",
            notes.text("availability-zone").map(String::from),
            &settings.zone,
        ),
        method,
        method_in_other_spelling: spelling.map(String::from),
        limits: limits(&mut notes),
        proxy,
        forwarded_for,
        certificate,
        stored_as,
        monitor: notes.boolean("enable-health-monitor"),
        timing: timing(&mut notes, &settings),
        health_port: service::local_check_port(service),
        sticky: spec.session_affinity.as_deref() == Some("ClientIP"),
        hostname: hostname(&mut notes, service),
        adopt: service::switch(service, service::ADOPT).map_err(|it| notes.mistakes.push(it)) == Ok(true),
        tags: UserTags::parse(&mut notes),
        has_timing: timings
            .map(|name| format!("health-monitor-{name}"))
            .iter()
            .any(|name| notes.text(name).is_some() && !notes.held.contains(name)),
        fixed: (fixed.into_iter().filter(|name| !notes.held.contains(*name)))
            .filter_map(|name| Some((name, notes.text(name)?.to_owned())))
            .collect(),
        notices: notes.notices,
        held: notes.held,
        mistakes: notes.mistakes,
        settings,
    }
}

fn affinity_timeout(spec: &ServiceSpec) -> Option<Notice> {
    const FILLED_IN: i32 = 10_800;
    let seconds = spec.session_affinity_config.as_ref()?.client_ip.as_ref()?.timeout_seconds?;
    (seconds != FILLED_IN).then(|| {
        service::ignored("spec.sessionAffinityConfig", "Octavia decides how long a client stays with a Node")
    })
}

/// An annotation that is there but empty switches the key off.
fn or_key<T: Clone>(notes: &Annotations<'_>, name: &str, annotated: Option<T>, key: &Option<T>) -> Option<T> {
    if notes.raw(name).is_some() { annotated } else { key.clone() }
}

fn load_balancer_ip(service: &Service) -> Result<Option<IpAddr>, Problem> {
    let invalid =
        |it| Problem::fix(reason::INVALID_SERVICE, format!("spec.loadBalancerIP {it:?} is no IP address"));
    service::load_balancer_ip(service).map(|it| it.parse().map_err(|_| invalid(it))).transpose()
}

fn placement(notes: &mut Annotations<'_>, settings: &Services, exposure: Option<Exposure>) -> Placement {
    let (keys, no_class) = (&settings.placement, Placement::default());
    let class = notes.text("class").and_then(|name| {
        let class = settings.classes.get(name);
        if class.is_none() {
            notes.refuse("class", format!("cloud.conf has no [LoadBalancerClass {name:?}]"));
        }
        class
    });
    let class = class.unwrap_or(&no_class);
    let first = |choices: [&Option<Id>; 3]| choices.into_iter().find_map(Clone::clone);
    let mut vip = |name, class, key| {
        let annotated = notes.parsed(name);
        let internal = exposure == Some(Exposure::Internal);
        first(if internal { [&annotated, class, key] } else { [class, &annotated, key] })
    };
    let (subnet, network) =
        (vip("subnet-id", &class.subnet, &keys.subnet), vip("network-id", &class.network, &keys.network));
    let floating_subnet = SubnetChoice {
        id: notes.parsed("floating-subnet-id"),
        name: notes.parsed("floating-subnet"),
        tags: notes.parsed("floating-subnet-tags"),
    };
    let floating_subnet =
        [&class.floating_subnet, &floating_subnet].into_iter().find(|choice| choice.is_set());
    let member_subnet = first([&notes.parsed("member-subnet-id"), &class.member_subnet, &keys.member_subnet]);
    let holds_members = ["member-subnet-id", "class"].iter().any(|name| notes.held.contains(*name));
    let floating_network = notes.parsed("floating-network-id");
    Placement {
        subnet,
        network,
        member_subnet: member_subnet.or_else(|| keys.subnet.clone()).filter(|_| !holds_members),
        floating_network: first([&class.floating_network, &floating_network, &keys.floating_network]),
        floating_subnet: floating_subnet.unwrap_or(&keys.floating_subnet).clone(),
    }
}

fn method(notes: &mut Annotations<'_>) -> Option<Result<Method, ()>> {
    if notes.held.contains("lb-method") {
        return Some(Err(()));
    }
    Some(notes.text("lb-method")?.parse().map_err(|why| {
        let notice = notes.invalid("lb-method", format!("{why}, so the method stays as it is"));
        notes.notices.push(Notice { reason: reason::LOAD_BALANCER_LB_METHOD_UNKNOWN, ..notice });
    }))
}

fn limits(notes: &mut Annotations<'_>) -> ListenerSettings {
    ListenerSettings {
        connection_limit: notes.integer("connection-limit", -1..=i32::MAX.into()),
        timeout_client_data: notes.integer("timeout-client-data", 0..=LONGEST_TIMEOUT),
        timeout_member_data: notes.integer("timeout-member-data", 0..=LONGEST_TIMEOUT),
        timeout_member_connect: notes.integer("timeout-member-connect", 0..=LONGEST_TIMEOUT),
        timeout_tcp_inspect: notes.integer("timeout-tcp-inspect", 0..=LONGEST_TIMEOUT),
        ..ListenerSettings::default()
    }
}

fn timing(notes: &mut Annotations<'_>, Services { tuning, .. }: &Services) -> Timing {
    let mut read = |name, most, key: Option<u32>, default| {
        notes.integer(&format!("health-monitor-{name}"), 1..=most).or(key).unwrap_or(default)
    };
    Timing {
        delay: read("delay", 86_400, tuning.delay, 5),
        timeout: read("timeout", 86_400, tuning.timeout, 3),
        max_retries: read("max-retries", 10, tuning.max_retries, 1),
        max_retries_down: read("max-retries-down", 10, tuning.max_retries_down, 3),
    }
}

/// How members learn the client's address: by the PROXY protocol, or from a header.
fn client_address(notes: &mut Annotations<'_>) -> (Option<Protocol>, bool) {
    let proxy = notes.exactly("proxy-protocol", "exactly true, v1, v2 or false", |value| match value {
        "true" | "v1" => Some(Some(Protocol::Proxy)),
        "v2" => Some(Some(Protocol::ProxyV2)),
        "false" => Some(None),
        _ => None,
    });
    match (proxy.flatten(), notes.boolean("x-forwarded-for") == Some(true)) {
        (Some(_), true) => {
            notes.refuse("proxy-protocol", format!("cannot go with {}", full("x-forwarded-for")));
            notes.held.insert("x-forwarded-for".into());
            (None, false)
        }
        either => either,
    }
}

fn certificate(notes: &mut Annotations<'_>, settings: &Services) -> (Option<String>, Option<Stored>) {
    let reference =
        or_key(notes, CERTIFICATE, notes.text(CERTIFICATE).map(String::from), &settings.certificate);
    let checked = reference.as_deref().filter(|_| settings.barbican);
    let stored = checked.and_then(Stored::of);
    if let Some(reference) = checked.filter(|_| stored.is_none()) {
        let message = format!("{CERTIFICATE} is {reference:?}: must end in containers/ID or secrets/ID");
        notes.mistakes.push(Problem::fix(reason::INVALID_ANNOTATION, message));
        notes.held.insert(CERTIFICATE.into());
    }
    if notes.held.contains(CERTIFICATE) { (None, None) } else { (reference, stored) }
}

/// With a mistake it is the one that is published.
fn hostname(notes: &mut Annotations<'_>, service: &Service) -> Option<String> {
    let name = notes
        .text("hostname")
        .and_then(|it| text::host_name(it).map_err(|why| notes.refuse("hostname", why)).ok());
    if notes.held.contains("hostname") {
        return service::published(service).iter().find_map(|entry| entry.hostname.clone());
    }
    name
}
