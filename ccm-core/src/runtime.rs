//! Where a provider registers its watches and controllers.

use std::{collections::BTreeSet, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use k8s_openapi::{
    NamespaceResourceScope,
    api::core::v1::{Event, Node, Service},
};
use kube::{Api, Client};
use tokio::{sync::watch::Receiver, task::JoinSet};

use crate::{
    Fence, Problem, Profile, Project, Reconciler, Schedule, Settings, Store, Trigger, Watched,
    api::{Clients, Permission},
    config::{Purpose, controllers},
    engine::{Controller, Driver},
    events::Recorder,
    node::{self, Instances},
    route::{self, Routes},
    service::{self, Cluster, Inspector, LoadBalancers, Survey},
    watch::{Progress, Watch},
};

/// Collects a daemon's parts. Registering does no I/O, and nothing runs until every watch has synced.
pub struct Runtime {
    settings: Arc<Settings>,
    purpose: Purpose,
    component: &'static str,
    service_concurrency: usize,
    clients: Clients,
    fence: Fence,
    cluster: Cluster,
    watches: Vec<Watch>,
    tasks: Vec<BoxFuture<'static, ()>>,
    later_tasks: Vec<BoxFuture<'static, ()>>,
    preparations: Vec<BoxFuture<'static, ()>>,
    pub(crate) recorder: Recorder,
    pub(crate) permissions: BTreeSet<Permission>,
    pub(crate) controllers: Vec<Arc<dyn Controller>>,
    /// `None` without the service controller.
    pub(crate) survey: Option<Box<dyn Survey + Send + Sync>>,
}

impl Runtime {
    pub(crate) fn new(
        settings: Arc<Settings>,
        profile: &Profile,
        purpose: Purpose,
        clients: Clients,
        fence: Fence,
    ) -> Self {
        let client = &clients.fenced;
        let (recorder, writer) = Recorder::new(client.clone());
        let trim = move |service: &mut Service| {
            service::trim(service);
            if purpose == Purpose::QueryUnpaused {
                kube::ResourceExt::annotations_mut(service).remove(service::PAUSED);
            }
        };
        let (services, service_watch) = Store::new(Api::all(client.clone()), None, trim);
        let (nodes, node_watch) = Store::new(Api::all(client.clone()), None, node::trim);
        let cluster = Cluster::new(services, nodes, &settings, profile, fence.clone());
        let follow_cluster_id = cluster.cluster_id.clone().follow();
        let mut runtime = Self {
            cluster,
            service_concurrency: settings.service_concurrency.unwrap_or(profile.service_concurrency),
            settings,
            purpose,
            component: profile.component,
            clients,
            fence,
            watches: vec![service_watch, node_watch],
            tasks: vec![writer.boxed(), follow_cluster_id.boxed()],
            later_tasks: Vec::new(),
            preparations: Vec::new(),
            recorder,
            permissions: BTreeSet::new(),
            controllers: Vec::new(),
            survey: None,
        };
        runtime.needs::<Service>(&["list", "watch"], None);
        runtime.needs::<Node>(&["list", "watch"], None);
        runtime.needs::<Event>(&["create", "patch"], None);
        runtime
    }

    /// The common flags.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Whether the process was started to remove the load balancers, and not to serve them.
    pub fn is_uninstalling(&self) -> bool {
        self.purpose.is_uninstall()
    }

    /// Whether this is the daemon itself. The commands may run elsewhere, such as on the operator's machine.
    pub fn is_daemon(&self) -> bool {
        self.purpose == Purpose::Serve
    }

    /// A Kubernetes client whose writes are fenced.
    pub fn client(&self) -> Client {
        self.clients.fenced.clone()
    }

    /// For a cloud client that checks the fence again as it sends each write.
    pub fn fence(&self) -> Fence {
        self.fence.clone()
    }

    /// The shared view of Services and Nodes.
    pub fn cluster(&self) -> Cluster {
        self.cluster.clone()
    }

    /// Watches a further kind, in one namespace or in all, and only objects that match the label selector.
    /// `trim` drops what is not needed before an object is cached.
    pub fn watch<K: Watched + kube::Resource<Scope = NamespaceResourceScope>>(
        &mut self,
        namespace: Option<&str>,
        labels: Option<String>,
        trim: impl Fn(&mut K) + Send + Sync + 'static,
    ) -> Store<K> {
        self.needs::<K>(&["list", "watch"], namespace);
        let api = namespace
            .map_or_else(|| Api::all(self.client()), |namespace| Api::namespaced(self.client(), namespace));
        let (store, watch) = Store::new(api, labels, trim);
        self.watches.push(watch);
        store
    }

    /// Declares permissions on a kind, for `plan` to check.
    pub fn needs<K: k8s_openapi::Resource>(&mut self, verbs: &[&'static str], namespace: Option<&str>) {
        self.permissions.extend(verbs.iter().map(|verb| Permission::to::<K>(verb, namespace, None)));
    }

    /// Whether RBAC allows all these verbs on a kind, for a feature that is off without them.
    pub async fn may<K: k8s_openapi::Resource>(
        &mut self,
        verbs: &[&'static str],
        namespace: Option<&str>,
    ) -> Result<bool, Problem> {
        Permission::are_granted::<K>(verbs, namespace, &self.clients.direct).await
    }

    /// Runs `task` beside the watches, for `plan` too, so it must not write. If it ends, the process does.
    pub fn background(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.push(task.boxed());
    }

    /// Like [`background`](Self::background), but starts `task` only once every watch has synced.
    pub fn after_sync(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        self.later_tasks.push(task.boxed());
    }

    /// Runs `task` to its end just before the first pass. A replica may have stood by for weeks since its start, and
    /// must not act on the files of that time.
    pub fn before_first_pass(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        self.preparations.push(task.boxed());
    }

    /// Lets the runtime ask what the project holds, so that it can tell a wrong credential or an outage from a
    /// deletion even before it has found any one object.
    pub fn project<P: Project>(&mut self, project: Arc<P>) {
        self.cluster.guards.register(project);
    }

    /// Gives Services their load balancers, unless `--controllers` says otherwise.
    pub fn services<P: LoadBalancers>(&mut self, provider: P) {
        if !self.settings.runs(controllers::SERVICE) {
            return;
        }
        self.permissions.insert(Permission::to::<Service>("patch", None, Some("status")));
        if P::CHOOSES_TARGETS {
            self.watches.push(service::watch_pods(self.cluster(), self.clients.clone(), self.is_daemon()));
        }
        let (provider, cluster, clients) = (Arc::new(provider), self.cluster(), self.clients.clone());
        let inspector =
            || Inspector { provider: provider.clone(), cluster: cluster.clone(), clients: clients.clone() };
        self.survey = Some(Box::new(inspector()));
        let (reconciler, trigger) = service::Controller::new(
            inspector(),
            self.recorder.clone(),
            self.component,
            self.purpose,
            self.settings.resync_period.is_some(),
        );
        let schedule =
            Schedule { concurrency: self.service_concurrency, resync: self.settings.resync_period };
        let driver = self.driver(controllers::SERVICE, reconciler, trigger, schedule);
        self.add(Driver { component: service::COMPONENT, ..driver });
    }

    /// Initialises Nodes and keeps their addresses current, unless `--controllers` says otherwise.
    pub fn nodes<P: Instances>(&mut self, provider: Arc<P>) {
        if !self.wants(controllers::NODE) {
            return;
        }
        self.needs::<Node>(&["patch"], None);
        self.permissions.insert(Permission::to::<Node>("patch", None, Some("status")));
        let (reconciler, trigger) = node::Controller::new(provider, self.node_access());
        let schedule =
            Schedule { concurrency: self.settings.node_concurrency, resync: self.settings.node_refresh };
        let driver = self.driver(controllers::NODE, reconciler, trigger, schedule);
        self.add(Driver { queue: "Nodes", component: node::COMPONENT, ..driver });
    }

    /// Deletes Nodes whose servers are gone and taints those that are off, unless `--controllers` says otherwise.
    pub fn node_lifecycle<P: Instances>(&mut self, provider: Arc<P>) {
        if !self.wants(controllers::LIFECYCLE) {
            return;
        }
        self.needs::<Node>(&["patch", "delete"], None);
        let (reconciler, trigger) = node::Lifecycle::new(provider, self.node_access(), &self.settings);
        let schedule = Schedule { concurrency: self.settings.node_concurrency, resync: None };
        let driver = self.driver(controllers::LIFECYCLE, reconciler, trigger, schedule);
        self.add(Driver { component: node::LIFECYCLE_COMPONENT, ..driver });
    }

    /// Routes each Node's pod ranges to its server, unless the flags say otherwise.
    pub fn routes<P: Routes>(&mut self, provider: P) {
        if !self.wants(controllers::ROUTE) {
            return;
        }
        if self.settings.cluster_cidrs.is_empty() {
            return tracing::warn!(
                "routes are left alone, since there is no --cluster-cidr: pass it, or --configure-cloud-routes=false"
            );
        }
        self.permissions.insert(Permission::to::<Node>("patch", None, Some("status")));
        let (reconciler, trigger) =
            route::Controller::new(provider, self.node_access(), self.settings.cluster_cidrs.clone());
        let schedule = Schedule { concurrency: 1, resync: self.settings.resync_period };
        let driver = self.driver(controllers::ROUTE, reconciler, trigger, schedule);
        self.add(Driver {
            queue: "Routes",
            component: route::COMPONENT,
            plan_component: route::COMPONENT,
            ..driver
        });
    }

    /// Runs a controller of the provider's own. If `name` is among [`CONTROLLERS`](crate::Provider::CONTROLLERS),
    /// `--controllers` decides whether it does.
    pub fn controller<R: Reconciler>(
        &mut self,
        name: &'static str,
        reconciler: R,
        trigger: Trigger<R::Key>,
        schedule: Schedule,
    ) {
        if self.wants(name) {
            self.add(self.driver(name, reconciler, trigger, schedule));
        }
    }

    /// Like [`controller`](Self::controller), for one that only deletes what deleted Services have left behind.
    /// `uninstall` runs it too, since nothing will do that work afterwards.
    pub fn cleanup_controller<R: Reconciler>(
        &mut self,
        name: &'static str,
        reconciler: R,
        trigger: Trigger<R::Key>,
        schedule: Schedule,
    ) {
        if self.settings.runs(name) {
            self.add(self.driver(name, reconciler, trigger, schedule));
        }
    }

    /// How each watch is doing. Call it before [`sync`](Self::sync).
    pub(crate) fn watch_progress(&self) -> Vec<Receiver<Progress>> {
        self.watches.iter().map(|watch| watch.progress.clone()).collect()
    }

    /// Starts the watches and waits for their first lists. With `patient`, an error only delays that.
    pub(crate) async fn sync(&mut self, tasks: &mut JoinSet<()>, patient: bool) -> Result<(), String> {
        let mut pending = Vec::new();
        for Watch { task, progress } in self.watches.drain(..) {
            tasks.spawn(task);
            pending.push(progress);
        }
        for task in self.tasks.drain(..) {
            tasks.spawn(task);
        }
        for mut progress in pending {
            let is_done = |now: &Progress| now.has_listed() || (!patient && *now != Progress::Listing);
            if let Progress::Failing(error) =
                &*progress.wait_for(is_done).await.map_err(|_| "a watch has ended")?
            {
                return Err(error.clone());
            }
        }
        for task in self.preparations.drain(..) {
            task.await;
        }
        for task in self.later_tasks.drain(..) {
            tasks.spawn(task);
        }
        Ok(())
    }

    fn wants(&self, name: &str) -> bool {
        !self.is_uninstalling() && self.settings.runs(name)
    }

    fn node_access(&self) -> node::Access {
        node::Access {
            store: self.cluster.nodes().clone(),
            api: Api::all(self.client()),
            recorder: self.recorder.clone(),
            cluster: self.cluster(),
        }
    }

    fn driver<R: Reconciler>(
        &self,
        name: &'static str,
        reconciler: R,
        trigger: Trigger<R::Key>,
        schedule: Schedule,
    ) -> Driver<R> {
        let (component, recorder, fence) = (self.component, self.recorder.clone(), self.fence());
        Driver {
            name,
            queue: name,
            component,
            plan_component: component,
            reconciler,
            trigger,
            schedule,
            recorder,
            fence,
        }
    }

    fn add<R: Reconciler>(&mut self, driver: Driver<R>) {
        let controller: Arc<dyn Controller> = Arc::new(driver);
        let woken = Arc::downgrade(&controller);
        self.cluster.wakers.add(move || woken.upgrade().iter().for_each(|controller| controller.wake_all()));
        self.controllers.push(controller);
    }
}
