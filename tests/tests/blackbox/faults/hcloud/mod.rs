//! ccm-hcloud's part: load balancers, managed certificates, groups, Floating IPs, Nodes and, with every other seed,
//! routes.

mod floating_ips;
mod groups;
mod project;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ccm_tests::harness::{
    Cluster, Launch, NodeFacts, NodeFixture, Process, Relay, Sandbox, ServiceFacts, ServiceFixture, node,
};
use ccm_tests::hcloud::{
    AMPLE_RATE_LIMIT, Certificate, Fault, Id, Injection, Issuance, Labels, NETWORK, Pattern, Project,
    Reassign, SERVICE_UID_LABEL, Target, World, annotation, located_service, uid,
};
use fastrand::Rng;
use ipnet::Ipv4Net;
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::edits::{EXCLUDED, NAMES};
use super::part::{Advice, Excused, Part, View, pick, ports};

const DOMAINS: &str = "http-managed-certificate-domains";
const OTHER_CLUSTERS: &str = "another-clusters";
const FOREIGN_ROUTE: (Ipv4Net, Ipv4Addr) =
    (Ipv4Net::new_assert(Ipv4Addr::new(10, 99, 0, 0), 24), Ipv4Addr::new(10, 0, 3, 200));
const FAULTS: [Fault; 12] = [
    Fault::Error(503, "unavailable"),
    Fault::Error(409, "conflict"),
    Fault::Error(423, "locked"),
    Fault::Error(429, "rate_limit_exceeded"),
    Fault::Gateway(502),
    Fault::Gateway(404),
    Fault::Disconnect,
    Fault::LoseReply,
    Fault::LoseReply,
    Fault::TimeOutAfter,
    Fault::Delay(Duration::from_millis(700)),
    Fault::FailAction("action_failed"),
];

pub(super) struct Hetzner {
    world: World,
    sandbox: Sandbox,
    routes: bool,
    /// The project before the run: nothing in it is the daemon's.
    foreign: Project,
    /// Each process has a token of its own, in a file of its own.
    tokens: Vec<String>,
    second_token: String,
    wrong_token: String,
    swapped: bool,
    faults: Vec<Injection>,
    holdings: groups::Holdings,
}

impl Hetzner {
    /// With routes, the daemon is told the network, and Services may ask for private targets.
    fn with_network(&self, launch: Launch) -> Launch {
        match self.routes {
            true => {
                launch.env("HCLOUD_NETWORK", NETWORK).env("HCLOUD_NETWORK_DISABLE_ATTACHED_CHECK", "true")
            }
            false => launch,
        }
    }

    fn edit_by_hand(
        &self,
        service: &Service,
        view: &View,
        excused: &mut Excused,
        dice: &mut Rng,
    ) -> &'static str {
        if floating_ips::asks(service) {
            return self.edit_floating_ip_by_hand(service, view, excused, dice);
        }
        let Some(found) = self.world.cloud.load_balancer_of(uid(service)).filter(|it| it.provisioned) else {
            return "find no load balancer";
        };
        self.world.cloud.edit(|project| {
            let Some(balancer) = project.load_balancers.get_mut(&found.id) else {
                return "miss the load balancer";
            };
            match dice.u8(..4) {
                0 => {
                    balancer.listeners.pop_first();
                    "delete a listener"
                }
                1 => {
                    balancer.listeners.values_mut().for_each(|listener| listener.destination_port = 1);
                    "redirect the listeners"
                }
                2 => {
                    // The anchor goes last: without it, the targets might be those of another cluster.
                    balancer.targets.pop_last();
                    "remove a target"
                }
                _ => {
                    view.services
                        .values()
                        .filter(|it| balancer.is_of(uid(it)))
                        .for_each(|it| excused.grant(it));
                    project.load_balancers.remove(&found.id);
                    "delete the load balancer"
                }
            }
        })
    }

    fn is_served(
        &self,
        service: &Service,
        view: &View,
        servers: &BTreeMap<&String, Id>,
        project: &Project,
    ) -> Result<()> {
        if floating_ips::asks(service) {
            return self.has_floating_ips(service, view, servers, project);
        }
        if groups::waits(service, project)? {
            return Ok(());
        }
        let ready = service.ready_condition();
        ensure!(ready.is_some_and(|it| it.status == "True"), "it is not ready: {ready:?}");
        let balancer = self.world.cloud.load_balancer_of(uid(service)).context("it has no load balancer")?;
        ensure!(
            service.ingress().first() == Some(&&*balancer.ipv4.to_string()),
            "it is at {:?}",
            service.ingress()
        );
        let wanted: Vec<_> = ports(service).into_iter().map(|port| (port, service.node_port(port))).collect();
        let listeners = balancer.listeners.iter().map(|(port, it)| (*port, Some(it.destination_port)));
        let is_member = balancer.members().next().is_some();
        ensure!(is_member == groups::asks(service), "its load balancer has {:?}", balancer.labels);
        let listeners = listeners.filter(|(port, _)| !is_member || ports(service).contains(port));
        ensure!(listeners.eq(wanted), "its listeners are {:?}", balancer.listeners);
        let private = service.annotations().get(&annotation("use-private-ip")).is_some_and(|it| it == "true");
        // Targets of a group are as any member has ever asked.
        let private = if groups::has_annotation(service) {
            balancer.targets.iter().any(|it| matches!(it, Target::Private(_)))
        } else {
            private
        };
        let target = if private { Target::Private } else { Target::Public };
        let stayed = servers.values().map(|id| target(*id)).filter(|it| balancer.targets.contains(it));
        let targets: BTreeSet<_> = view.required(servers).into_iter().map(target).chain(stayed).collect();
        ensure!(balancer.targets == targets, "its targets are {:?}, not {targets:?}", balancer.targets);

        let owned = project.certificates.values().filter(|it| owner(&it.labels) == Some(uid(service)));
        let owned: Vec<_> =
            owned.map(|it| (balancer.certificates().contains(&it.id), it.domains.join(","))).collect();
        let wanted =
            Vec::from_iter(service.annotations().get(&annotation(DOMAINS)).map(|it| (true, it.clone())));
        ensure!(owned == wanted, "its certificates are {owned:?}");
        Ok(())
    }
}

fn owner(labels: &Labels) -> Option<&str> {
    labels.get(SERVICE_UID_LABEL).map(String::as_str)
}

fn with_pods(node: NodeFixture, number: u8) -> NodeFixture {
    node.spec(|spec| spec.pod_cidrs = Some(vec![format!("10.244.{number}.0/24")]))
}

impl Part for Hetzner {
    const NAME: &str = "hcloud";
    const LEASE: Option<&str> = Some("cloud-controller-manager");
    const ANCHOR: &str = "anchor";

    async fn set_up(sandbox: &Sandbox, dice: &mut Rng) -> Result<Self> {
        let world = World::new(sandbox).await?;
        world.cluster.add_node(with_pods(world.add_server(Self::ANCHOR).node(), 0)).await?;
        world.cluster.add_node(node("foreign").provider_id("metal://1").ready(false)).await?;
        let foreign = world.cloud.edit(|project| {
            let server = project.add_server("not-a-node").id;
            project.add_cluster_api_load_balancer("other", &[server]);
            let theirs = project.add_hccm_load_balancer("their-uid", &[(8080, 30080)], &[server]);
            theirs.name = OTHER_CLUSTERS.into();
            project.add_certificate("theirs", &["one.example.com"]);
            project.network(world.network).routes.extend([FOREIGN_ROUTE]);
            floating_ips::seed(project, server);
            project.clone()
        });
        // The same names, so that only IDs tell the projects apart.
        let wrong_token = world.cloud.add_project(|project| {
            project.add_network(NETWORK);
            project.add_server(Self::ANCHOR);
            for number in 1..20 {
                project.add_server(&format!("joiner-{number}"));
            }
        });
        world.cloud.set_rate_limit(AMPLE_RATE_LIMIT, AMPLE_RATE_LIMIT);
        world
            .cloud
            .configure(|it| (it.latency, it.issuance_time) = (Duration::from_millis(10), it.action_time));
        let (sandbox, routes) = (sandbox.clone(), dice.bool());
        world.cloud.configure(|it| {
            it.reassign = pick(dice, &[Reassign::Moves, Reassign::IsRefused]);
            it.assign_locks_server = dice.bool();
        });
        floating_ips::add_first_services(&world).await?;
        Ok(Self {
            second_token: world.cloud.new_token(),
            world,
            sandbox,
            routes,
            foreign,
            tokens: vec![],
            wrong_token,
            swapped: false,
            faults: vec![],
            holdings: groups::Holdings::default(),
        })
    }

    fn cluster(&self) -> &Cluster {
        &self.world.cluster
    }

    async fn spawn(&mut self, relay: &Relay, args: &[&str]) -> Result<Process> {
        self.tokens.push(self.world.cloud.new_token());
        let mut launch = (self.world.ccm_with_defaults().kubeconfig(relay.kubeconfig()))
            .without_env("HCLOUD_TOKEN")
            .env("HCLOUD_TOKEN_FILE", self.write_token(self.tokens.len() - 1)?)
            .env("HCLOUD_METRICS_ENABLED", "false")
            .env("HCLOUD_SERVER_CACHE_MAX_AGE", "1s")
            .arg(floating_ips::NO_AGENT)
            .args(["--resync-period=1s", "--node-monitor-period=500ms", "--secure-port=0"]);
        if self.routes {
            launch = launch.args(["--allocate-node-cidrs=true", "--cluster-cidr=10.244.0.0/16"]);
        }
        self.with_network(launch).spawn(args)
    }

    fn shares_address(service: &Service) -> bool {
        groups::has_annotation(service)
    }

    fn advice_to_a_copy(service: &Service) -> Advice {
        match floating_ips::asks(service) {
            true => Advice { to_take: "hcloud floating-ip unassign", to_delete: "delete the Node" },
            false => Advice::ABOUT_A_LOAD_BALANCER,
        }
    }

    fn new_service(&self, name: &str, dice: &mut Rng) -> ServiceFixture {
        let https = [("protocol", "https"), ("certificate-type", "managed"), (DOMAINS, "one.example.com")];
        // What the steady Service or an orphan has must be its own alone.
        let may_share = NAMES.contains(&name);
        match dice.u8(..10) {
            3..6 if may_share => located_service(name, &groups::MEMBER),
            6 | 7 if may_share => floating_ips::member(name),
            8 if may_share => floating_ips::claiming(name),
            6.. => floating_ips::automatic(name),
            0 => located_service(name, &https),
            1 => located_service(name, &[("name", &format!("named-{name}"))]),
            _ => located_service(name, &[]),
        }
    }

    fn edit_of(&self, service: &Service, dice: &mut Rng) -> Value {
        if floating_ips::asks(service) {
            return floating_ips::edit(dice);
        }
        let (name, value) = match dice.u8(..5) {
            0..3 if service.annotations().contains_key(&annotation(DOMAINS)) => {
                (DOMAINS, Some(pick(dice, &["one.example.com", "two.example.com", "three.example.com"])))
            }
            0 if self.routes => ("use-private-ip", pick(dice, &[Some("true"), Some("true"), None])),
            0 | 1 => ("type", Some(pick(dice, &["lb11", "lb21"]))),
            2 | 3 => ("labels", pick(dice, &[Some("team=a"), Some("team=b,tier=edge"), None])),
            _ => ("algorithm-type", pick(dice, &[Some("least_connections"), None])),
        };
        json!({"metadata": {"annotations": {annotation(name): value}}})
    }

    fn mistake(&self, service: &Service, dice: &mut Rng) -> Option<(Value, Value)> {
        if floating_ips::asks(service) {
            return Some(floating_ips::mistake(service, dice));
        }
        let (name, value) = pick(dice, &[("name", OTHER_CLUSTERS), ("health-check-retries", "many")]);
        let set = |value: Option<&str>| json!({"metadata": {"annotations": {annotation(name): value}}});
        Some((set(Some(value)), set(None)))
    }

    fn new_node(&mut self, name: &str, number: u8, dice: &mut Rng) -> Option<NodeFixture> {
        let (server, node) = (self.world.add_server(name), with_pods(node(name).uninitialized(), number));
        Some(if dice.bool() { node.provider_id(server.provider_id()) } else { node })
    }

    async fn delete_server(&mut self, node: &str) -> Result<bool> {
        Ok(self.world.cloud.edit(|project| {
            let id = project.servers.values().find(|server| server.name == node).map(|server| server.id);
            id.map(|id| project.delete_server(id)).is_some()
        }))
    }

    async fn disturb(&mut self, view: &View, excused: &mut Excused, dice: &mut Rng) -> Result<String> {
        let cloud = &self.world.cloud;
        let service = view.any_served(dice);
        let (choice, switch) = (dice.u8(..14), service.and_then(floating_ips::switch));
        if let (12.., Some(service), Some(patch)) = (choice, service, switch) {
            excused.grant(service);
            self.world.cluster.patch_service(&service.name_any(), patch.clone()).await?;
            return Ok(format!("patch Service {} with {patch}", service.name_any()));
        }
        Ok(match (choice, service) {
            // A name would be that of both load balancers.
            (10.., Some(service))
                if !service.annotations().contains_key(&annotation("name"))
                    && !floating_ips::asks(service) =>
            {
                excused.grant(service);
                let [(_, group), (limit, most)] = groups::MEMBER;
                let group = if groups::asks(service) { "none" } else { group };
                let annotations = json!({annotation("group"): group, annotation(limit): most});
                let patch = json!({"metadata": {"annotations": annotations}});
                self.world.cluster.patch_service(&service.name_any(), patch).await?;
                format!("Service {} goes to group {group}", service.name_any())
            }
            (0..3 | 12.., Some(service)) => {
                format!(
                    "by hand, {} of Service {}",
                    self.edit_by_hand(service, view, excused, dice),
                    service.name_any()
                )
            }
            (3, _) if self.routes => {
                let is_ours = |range: &Ipv4Net| *range != FOREIGN_ROUTE.0;
                cloud.edit(|it| {
                    it.network(self.world.network).routes.retain(|to, _| !is_ours(to) || dice.bool())
                });
                "by hand, delete some routes".into()
            }
            (3 | 4, _) => cloud.edit(|project| {
                // IDs count up, so this also hides some of what is made next.
                let known = [
                    project.servers.keys().max(),
                    project.load_balancers.keys().max(),
                    project.floating_ips.keys().max(),
                ];
                let newest = known.into_iter().flatten().max().copied().unwrap_or_default();
                project.unlisted = (newest - 30..newest + 10).filter(|_| dice.bool()).collect();
                project.unlisted.remove(&self.world.network);
                format!("lists leave out {:?}", project.unlisted)
            }),
            _ => {
                let (fault, times) = (pick(dice, &FAULTS), dice.usize(1..=3));
                let patterns = [
                    ("writes", Pattern::writes()),
                    ("writes", Pattern::writes()),
                    ("creates", Pattern::writes().and(|it| it.path.matches('/').count() == 1)),
                    ("reads", Pattern::reads()),
                    ("reads of servers", Pattern::reads().mentioning("/servers")),
                ];
                let (what, pattern) = pick(dice, &patterns);
                self.faults.push(cloud.inject_at(0..times, pattern, fault));
                format!("{fault:?} for the next {times} {what}")
            }
        })
    }

    fn project(&mut self) -> Option<&mut dyn super::project::Project> {
        Some(self)
    }

    async fn calm(&mut self) -> Result<()> {
        self.faults.iter().for_each(Injection::clear);
        self.world.cloud.edit(|project| project.unlisted.clear());
        Ok(())
    }

    async fn check(&mut self, view: &View, excused: &Excused) -> Result<()> {
        // The daemon would wait half an hour, for the authority's limits. This is the fix that its Warning names.
        let has_failed = |it: &Certificate| matches!(it.issuance, Some(Issuance::Failed(_)));
        self.world.cloud.edit(|project| project.certificates.retain(|_, it| !has_failed(it)));

        let (project, foreign) = (self.world.cloud.project(), &self.foreign);
        self.holdings.nothing_is_taken(&project, view, excused)?;
        self.check_floating_ips(&project)?;
        let mut seen = HashSet::new();
        let balancers = project.load_balancers.values().map(|it| (owner(&it.labels), None));
        let certificates = project.certificates.values().map(|it| (owner(&it.labels), Some(&it.domains)));
        for (owner, domains) in balancers.chain(certificates).filter(|(owner, _)| owner.is_some()) {
            ensure!(
                seen.insert((owner, domains)),
                "{owner:?} has a load balancer or certificate twice: {domains:?}"
            );
        }
        ensure!(
            foreign.load_balancers.iter().all(|(id, it)| project.load_balancers.get(id) == Some(it))
                && foreign.certificates.iter().all(|(id, it)| project.certificates.get(id) == Some(it))
                && project.networks[&self.world.network].routes.contains_key(&FOREIGN_ROUTE.0)
                && view.nodes.get("foreign").is_some_and(|node| node.taint_keys().is_empty()),
            "something foreign was touched:\n{}",
            self.world.cloud.requests().writes()
        );
        let astray = self.sent_with(&self.wrong_token, Pattern::writes());
        ensure!(astray.is_empty(), "the other project was written to:\n{astray}");
        Ok(())
    }

    async fn converged(&self, view: &View) -> Result<()> {
        let project = self.world.cloud.project();
        let (mut targets, mut routes) = (BTreeMap::new(), BTreeMap::from([FOREIGN_ROUTE]));
        for (name, node) in view.nodes.iter().filter(|(name, _)| *name != "foreign") {
            let server =
                project.servers.values().find(|it| it.name == *name).context("a Node has no server")?;
            let is_initialised =
                node.provider_id() == Some(&server.provider_id()) && node.taint_keys().is_empty();
            ensure!(is_initialised, "Node {name} is not initialised as {}", server.id);
            targets.extend(node.label(EXCLUDED).is_none().then_some((name, server.id)));
            for range in node.spec.iter().flat_map(|spec| &spec.pod_cidrs).flatten().filter(|_| self.routes) {
                routes.insert(range.parse()?, server.private_ips[&self.world.network]);
            }
        }
        let found = &project.networks[&self.world.network].routes;
        ensure!(*found == routes, "the routes are {found:?}, not {routes:?}");
        for service in view.served() {
            self.is_served(service, view, &targets, &project)
                .with_context(|| format!("Service {}", service.name_any()))?;
        }
        self.no_floating_ip_is_leaked(&project, view)?;
        groups::shared(&project)?.map_or(Ok(()), |balancer| groups::ensure_tidy(balancer, view))?;
        let balancers = project.load_balancers.values().filter(|it| it.members().next().is_none());
        let balancers = balancers.map(|it| (it.id, &it.name, &it.labels));
        for (id, name, labels) in
            balancers.chain(project.certificates.values().map(|it| (it.id, &it.name, &it.labels)))
        {
            let owner = owner(labels).unwrap_or_default();
            let is_wanted = view.served().iter().any(|service| owner == uid(service));
            let is_foreign =
                self.foreign.load_balancers.contains_key(&id) || self.foreign.certificates.contains_key(&id);
            ensure!(is_wanted || is_foreign || view.is_anothers(owner), "leaked: {id} {name} {labels:?}");
        }
        Ok(())
    }
}
