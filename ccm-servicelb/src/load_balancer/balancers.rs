//! What the passes of all Services share, and the changes that wake them.

use std::sync::Arc;

use ccm_core::{Cause, Problem, Runtime, Trigger, node, ports::Name, service};
use k8s_openapi::api::{
    apps::v1::DaemonSet,
    core::v1::{self, Node, Pod, Service},
};
use kube::ResourceExt;

use super::{
    allocation::Allocator,
    direct::{self, Choice, Support, Switches},
    excluded::Exclusions,
    identify::Identity,
    inventory::Inventory,
    misspelt,
    mode::{self, Circumstances},
    namespace,
    parse::{self, Context, Wanted},
    placement::Enabled,
    records::Records,
};
use crate::{
    config::{Config, Mode},
    extra_addresses,
};

pub(super) struct Balancers {
    pub(super) config: Arc<Config>,
    pub(super) inventory: Arc<Inventory>,
    pub(super) allocator: Arc<Allocator>,
    pub(super) support: Support,
    pub(super) exclusions: Exclusions,
    pub(super) switches: Switches,
    /// `None` without the permission to run pods.
    pub(super) namespace_trigger: Option<Trigger<namespace::Key>>,
    records: Records,
    predates_1_30: bool,
}

impl Balancers {
    pub(super) async fn start(runtime: &mut Runtime, config: &Arc<Config>) -> Result<Self, Problem> {
        let version = runtime.client().apiserver_version().await?;
        // Some distributions append a `+`.
        let predates_1_30 = version.minor.trim_end_matches('+').parse().is_ok_and(|minor: u32| minor < 30);

        let namespace = Some(config.namespace.as_str());
        let may_run_pods = config.mode == Mode::Pods
            || (runtime.may::<DaemonSet>(&["watch"], namespace).await?
                && runtime.may::<Pod>(&["watch"], namespace).await?);
        if may_run_pods {
            runtime.needs::<DaemonSet>(&["get", "create", "update", "delete"], namespace);
            runtime.needs::<DaemonSet>(&["list"], None);
            runtime.needs::<v1::Event>(&["list"], namespace);
        }
        let allocator = Arc::<Allocator>::default();
        let inventory = Inventory::watch(runtime, config, &allocator, may_run_pods);
        let balancers = Self {
            config: config.clone(),
            support: Support::start(config.clone(), runtime.cluster(), runtime.client()).await?,
            exclusions: Exclusions::default(),
            switches: Switches::default(),
            namespace_trigger: may_run_pods.then(|| namespace::register(runtime, config)),
            records: Records::follow(inventory.cluster.services()),
            allocator,
            inventory,
            predates_1_30,
        };
        balancers.follow_services();
        balancers.follow_nodes();
        Ok(balancers)
    }

    pub(super) fn wanted(&self, service: &Service) -> Wanted {
        let (config, inventory) = (&*self.config, &self.inventory);
        let daemon_set = inventory.daemon_set(&Identity::of(service).daemon_set);
        let context = Context {
            record: self.records.of(service, daemon_set.as_deref()),
            daemon_set: daemon_set.as_deref(),
            enabled: Enabled::of(&inventory.cluster, config.program),
            predates_1_30: self.predates_1_30,
        };
        let mut want = parse::parse(config, service, context);
        misspelt::hold(config.program, service, daemon_set.as_deref(), &mut want);
        if let Err(mistake) =
            inventory.check_opt_in_label(want.direct.as_ref().is_some_and(|it| it.is_confined))
        {
            (want.pods, want.placement) = (want.pods.and(Err(mistake.clone())), Err(mistake));
        }
        let (placement, families) = (want.placement.clone(), want.sources.families.clone());
        let check_choice = |choice: &Choice| {
            let nodes =
                placement.as_ref().map(|it| it.nodes(&inventory.cluster, config.program)).unwrap_or_default();
            let matches_nothing =
                !nodes.is_empty() && direct::sites(config, choice, &families, &nodes).is_empty();
            if matches_nothing { Err(choice.matches_nothing()) } else { Ok(()) }
        };
        let circumstances = Circumstances {
            default: config.mode,
            has_daemon_set: daemon_set.is_some(),
            is_forwarded: daemon_set.is_none()
                && want.direct.is_none()
                && !want.is_proxied
                && inventory.is_on_a_node(&want),
            may_run_pods: inventory.daemon_sets.is_some(),
            unsupported: self.support.obstacle(),
            check_choice: &check_choice,
        };
        mode::resolve(service, &circumstances, &mut want);
        want
    }

    /// By the Service alone. One that has addresses and was never in direct mode had pods behind them.
    pub(super) fn had_daemon_set(&self, id: &Identity) -> bool {
        self.inventory.cluster.services().get(Some(&id.namespace), &id.name).is_some_and(|service| {
            let direct = self.records.of(&service, None).and_then(|record| record.direct);
            direct.map_or(!service::published(&service).is_empty(), |direct| direct.may_have_daemon_set)
        })
    }

    /// The runtime wakes a Service for its own changes, and we its competitors.
    fn follow_services(&self) {
        let (allocator, cluster) = (self.allocator.clone(), self.inventory.cluster.clone());
        self.inventory.cluster.services().on_change(move |old, new| {
            let Some(name) = new.or(old).map(|service| Name::of(service)) else { return };
            if old.map(|it| allocation_inputs(it)) != new.map(|it| allocation_inputs(it)) {
                for other in allocator.update(&name, new.map(Arc::as_ref)) {
                    cluster.wake(&other.namespace, &other.name, Cause::Related);
                }
            }
        });
    }

    /// A heartbeat changes none of the inputs.
    fn follow_nodes(&self) {
        let (allocator, cluster) = (self.allocator.clone(), self.inventory.cluster.clone());
        let args = self.config.program.node_key("node-args");
        self.inventory.cluster.nodes().on_change(move |old, new| {
            if old.map(|it| node_inputs(it, &args)) != new.map(|it| node_inputs(it, &args)) {
                allocator.invalidate_all();
                cluster.wake_all(Cause::Related);
            }
        });
    }
}

fn allocation_inputs(service: &Service) -> impl PartialEq {
    let is_deleted = service.metadata.deletion_timestamp.is_some();
    (&service.spec, service.labels(), service.annotations(), service::published(service), is_deleted)
}

fn node_inputs<'a>(node: &'a Node, args: &str) -> impl PartialEq + use<'a> {
    let annotations = [args, extra_addresses::ANNOTATION].map(|key| node.annotations().get(key));
    (node.labels(), annotations, node::addresses(node), node::taints(node), node::is_ready(node))
}
