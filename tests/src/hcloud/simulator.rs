//! The handle through which a test runs, edits and watches the simulated cloud.

use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::{Mutex, MutexGuard};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use super::faults::{Fault, Injection, Rule};
use super::floating_ip::FloatingIp;
use super::log::{Pattern, Requests};
use super::model::{LoadBalancer, Project};
use super::openapi::Description;
use super::robot::Robot;
use super::serve::{self, CLOUD_PATH, METADATA_PATH, ROBOT_PATH};
use super::settings::Settings;
use super::state::{Grant, State};

/// Hetzner's Cloud API, Robot API and metadata service on one loopback port.
///
/// With `HCLOUD_OPENAPI` naming Hetzner's OpenAPI description, all Cloud API traffic is checked against it, and
/// dropping a simulator that saw a violation panics.
pub struct Simulator {
    state: Arc<Mutex<State>>,
    address: SocketAddr,
    token: String,
    server: JoinHandle<()>,
}

impl Simulator {
    /// Starts with one empty project and the real rate limit.
    pub async fn start() -> Result<Self> {
        Self::checked_against(Description::from_env()?).await
    }

    pub(super) async fn checked_against(description: Option<&'static Description>) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        let state = Arc::<Mutex<State>>::default();
        let router = serve::router(Arc::clone(&state), description);
        let server = tokio::spawn(async move { drop(axum::serve(listener, router).await) });
        let mut simulator = Self { state, address, token: String::new(), server };
        simulator.token = simulator.add_project(|_| ());
        Ok(simulator)
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The value for `HCLOUD_ENDPOINT`.
    pub fn endpoint(&self) -> String {
        format!("http://{}{CLOUD_PATH}", self.address)
    }

    /// The value for `ROBOT_ENDPOINT`.
    pub fn robot_endpoint(&self) -> String {
        format!("http://{}{ROBOT_PATH}", self.address)
    }

    /// The value for `HCLOUD_METADATA_ENDPOINT`; `/private-networks` lies below it.
    pub fn metadata_endpoint(&self) -> String {
        format!("http://{}{METADATA_PATH}", self.address)
    }

    /// A token that reads and writes the first project.
    pub fn token(&self) -> &str {
        &self.token
    }

    /// Another token that reads and writes the first project.
    pub fn new_token(&self) -> String {
        self.grant(Grant { tenant: 0, may_write: true })
    }

    /// A token that only reads the first project.
    pub fn read_only_token(&self) -> String {
        self.grant(Grant { tenant: 0, may_write: false })
    }

    /// Adds a further project, lets `fill` put objects into it, and returns its token.
    pub fn add_project(&self, fill: impl FnOnce(&mut Project)) -> String {
        let tenant = self.state().add_tenant();
        fill(&mut self.state().tenants[tenant].project);
        self.grant(Grant { tenant, may_write: true })
    }

    /// Makes a token invalid.
    pub fn revoke(&self, token: &str) {
        self.state().tokens.remove(token);
    }

    /// Reads or changes the first project by hand, with no request and no check.
    pub fn edit<T>(&self, edit: impl FnOnce(&mut Project) -> T) -> T {
        edit(&mut self.state().tenants[0].project)
    }

    /// Reads or changes the Robot account by hand.
    pub fn robot<T>(&self, edit: impl FnOnce(&mut Robot) -> T) -> T {
        edit(&mut self.state().robot)
    }

    /// Changes how the cloud behaves.
    pub fn configure(&self, edit: impl FnOnce(&mut Settings)) {
        edit(&mut self.state().settings);
    }

    /// Gives every project this hourly limit, of which `remaining` is left, and twice both for actions.
    pub fn set_rate_limit(&self, per_hour: u32, remaining: u32) {
        self.state().tenants.iter_mut().for_each(|tenant| tenant.bucket.set(per_hour, remaining));
        self.set_action_rate_limit(2 * per_hour, 2 * remaining);
    }

    /// Sets only the limit of the paths with `/actions` in them.
    pub fn set_action_rate_limit(&self, per_hour: u32, remaining: u32) {
        self.state().tenants.iter_mut().for_each(|tenant| tenant.action_bucket.set(per_hour, remaining));
    }

    /// Lets other clients take this many requests a second from each of the first project's limits.
    pub fn set_neighbour(&self, per_second: f64) {
        let tenant = &mut self.state().tenants[0];
        tenant.bucket.set_neighbour(per_second);
        tenant.action_bucket.set_neighbour(per_second);
    }

    /// A copy of the first project as it is now.
    pub fn project(&self) -> Project {
        self.edit(|project| project.clone())
    }

    /// The first project's load balancers, oldest first.
    pub fn load_balancers(&self) -> Vec<LoadBalancer> {
        self.edit(|project| project.load_balancers.values().cloned().collect())
    }

    /// The load balancer that is labelled with this Service UID.
    pub fn load_balancer_of(&self, service_uid: &str) -> Option<LoadBalancer> {
        self.edit(|project| project.load_balancers.values().find(|it| it.is_of(service_uid)).cloned())
    }

    /// The first project's Floating IPs, oldest first.
    pub fn floating_ips(&self) -> Vec<FloatingIp> {
        self.edit(|project| project.floating_ips.values().cloned().collect())
    }

    /// The Floating IPs that are labelled with this Service UID, IPv4 first.
    pub fn floating_ips_of(&self, service_uid: &str) -> Vec<FloatingIp> {
        let mut found = self.floating_ips();
        found.retain(|it| it.members().any(|uid| uid == service_uid));
        found.sort_by_key(FloatingIp::address);
        found
    }

    /// Whether no action is running.
    pub fn idle(&self) -> bool {
        self.state().tenants.iter().all(|tenant| tenant.actions.idle())
    }

    /// Makes every matching request fail, until cleared. A request meets only the oldest fault that hits it.
    pub fn inject(&self, pattern: Pattern, fault: Fault) -> Injection {
        self.inject_at(0..usize::MAX, pattern, fault)
    }

    /// Makes some of the matching requests fail, counted from 0: `0..1` is the next one alone.
    pub fn inject_at(&self, which: Range<usize>, pattern: Pattern, fault: Fault) -> Injection {
        let (rule, injection) = Rule::new(pattern, fault, which);
        self.state().rules.push(rule);
        injection
    }

    /// The requests to all three services since the start, or since [`Self::forget_requests`].
    pub fn requests(&self) -> Requests {
        let state = self.state();
        Requests(state.log[state.log_start..].to_vec())
    }

    /// Those of [`Self::requests`] that fit, without a copy of all the others.
    pub fn requests_matching(&self, pattern: &Pattern) -> Requests {
        let state = self.state();
        Requests(state.log[state.log_start..].iter().filter(|it| pattern.matches(it)).cloned().collect())
    }

    /// Starts the log afresh.
    pub fn forget_requests(&self) {
        let mut state = self.state();
        state.log_start = state.log.len();
    }

    /// Removes and returns the departures from the OpenAPI description seen so far.
    pub fn take_violations(&self) -> Vec<String> {
        std::mem::take(&mut self.state().violations)
    }

    fn grant(&self, grant: Grant) -> String {
        let token = uuid::Uuid::new_v4().simple().to_string().repeat(2);
        self.state().tokens.insert(token.clone(), grant);
        token
    }

    fn state(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        state.settle();
        state
    }
}

impl Drop for Simulator {
    fn drop(&mut self) {
        self.server.abort();
        let violations = self.take_violations();
        if !std::thread::panicking() {
            assert!(
                violations.is_empty(),
                "traffic departs from the API description:\n{}",
                violations.join("\n")
            );
        }
    }
}
