//! Leader election, among our own replicas and with client-go's candidates.

use anyhow::{Context, Result};
use ccm_tests::harness::{Account, ApiRequest, Daemon, Launch, Process, Relay, Sandbox, Suite};
use ccm_tests::hcloud::{Fault, Pattern, World, located_service};
use ccm_tests::suite;
use k8s_openapi::api::coordination::v1::LeaseSpec;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::api::{Patch, PatchParams};
use nix::sys::signal::Signal;
use serde_json::json;

use super::{LEASE, SHORT_LEASE, serve, wait_targets, world};

const SHORT_SECONDS: i64 = 6;
/// Longer than any test waits, so that only a release lets another candidate in.
const ENDLESS: [&str; 2] = ["--leader-elect-lease-duration=10m", "--leader-elect-renew-deadline=9m"];

pub(super) fn suite() -> Suite {
    suite![
        one_of_two_replicas_acts_and_sigterm_hands_over,
        a_lease_is_shared_with_kube_controller_manager_which_lets_it_expire,
        a_lease_is_shared_with_kube_scheduler_which_releases_it,
        a_lease_is_waited_out_on_our_own_clock_whatever_its_times_say,
        a_leader_whose_lease_is_taken_or_out_of_reach_exits_with_1,
        a_leader_that_was_frozen_past_its_lease_writes_nothing,
        the_lease_is_released_only_after_writes_have_drained,
    ]
}

/// A candidate with credentials of its own, so that its requests can be told from the others'.
struct Replica {
    daemon: Daemon,
    account: Account,
    cloud: Pattern,
}

impl Replica {
    async fn start(world: &World, flags: &[&str]) -> Result<Self> {
        let (account, token) = (world.cluster.account("hcloud/rbac.yaml").await?, world.cloud.new_token());
        let launch = world.ccm_with_defaults().account(&account).env("HCLOUD_TOKEN", &token);
        let daemon = launch.args(flags.iter().copied()).start()?;
        let cloud = Pattern::cloud().and(move |request| request.token.as_ref() == Some(&token));
        Ok(Self { daemon, account, cloud })
    }

    /// Starts one, and waits until it has become holder number `transitions`.
    async fn leading(world: &World, flags: &[&str], transitions: i32) -> Result<Self> {
        let replica = Self::start(world, flags).await?;
        world.cluster.wait_leader(LEASE, transitions).await?;
        Ok(replica)
    }

    /// How many writes it has sent to the cloud and to Kubernetes, Leases apart.
    fn writes(&self, world: &World) -> Result<(usize, usize)> {
        Ok((world.cloud.requests().matching(&self.cloud).writes().len(), self.account.writes()?.len()))
    }

    fn lease_requests(&self, verb: &str) -> Result<Vec<ApiRequest>> {
        Ok(self.account.requests()?.into_iter().filter(|request| request.is(verb, "leases")).collect())
    }

    async fn wait_status(&self, leading: bool) -> Result<()> {
        let value = Some(f64::from(u8::from(leading)));
        self.daemon.wait_metric("leader_election_master_status", &[("name", LEASE)], value).await
    }
}

fn acquired(lease: &LeaseSpec) -> Result<Timestamp> {
    Ok(lease.acquire_time.as_ref().context("the Lease has no acquireTime")?.0)
}

async fn one_of_two_replicas_acts_and_sigterm_hands_over(sandbox: Sandbox) -> Result<()> {
    let world = world(&sandbox).await?;
    let leader = Replica::leading(&world, &ENDLESS, 0).await?;
    let standby = Replica::start(&world, &ENDLESS).await?;
    standby.account.wait_requests("get", "leases", 1).await?;
    serve(&world, "first").await?;

    let lease = world.cluster.wait_renewed(LEASE, 1).await?;
    assert_eq!(lease.lease_duration_seconds, Some(600));
    let holder = lease.holder_identity.unwrap_or_default();
    let (host, id) = holder.rsplit_once('_').context("the identity is not <hostname>_<UUID>")?;
    assert_eq!(host, std::fs::read_to_string("/proc/sys/kernel/hostname")?.trim());
    uuid::Uuid::parse_str(id)?;
    leader.wait_status(true).await?;
    standby.wait_status(false).await?;
    standby.daemon.wait_ok("/healthz").await?;

    standby.account.wait_requests("get", "leases", 4).await?;
    let looks = standby.lease_requests("get")?;
    let mut gaps: Vec<_> =
        looks.windows(2).map(|two| two[1].received.duration_since(two[0].received)).collect();
    gaps.sort();
    // The median, since a busy machine stretches single gaps. The retry period is 2 s.
    assert!(gaps[gaps.len() / 2] <= SignedDuration::from_millis(1050), "the standby looks seldom: {gaps:?}");
    assert_eq!(standby.writes(&world)?, (0, 0));

    leader.daemon.terminate().await?.with_code(0)?;
    assert_ne!(world.cluster.wait_leader(LEASE, 1).await?.holder_identity, Some(holder));
    let release = leader.lease_requests("update")?.pop().context("the Lease was never written")?.body;
    assert_eq!(release["spec"]["holderIdentity"].as_str().unwrap_or_default(), "");
    assert_eq!(release["spec"]["leaseDurationSeconds"], 1);
    standby.wait_status(true).await?;
    serve(&world, "second").await?;
    assert_eq!(world.cloud.load_balancers().len(), 2);
    Ok(())
}

/// One of Kubernetes' own programs, as a candidate for our Lease.
fn go_candidate(sandbox: &Sandbox, world: &World, program: &str) -> Result<Launch> {
    let launch = sandbox.launch_installed(program)?.kubeconfig(world.cluster.admin_kubeconfig());
    Ok(launch.arg("--secure-port=0").arg(format!("--leader-elect-resource-name={LEASE}")))
}

/// Starts the Go candidate beside our leader, and sees it wait for longer than a lease.
async fn go_standby(world: &World, go: &Launch) -> Result<Process> {
    let process = go.spawn(&[])?;
    process.wait_log("to acquire leader lease").await?;
    world.cluster.wait_renewed(LEASE, SHORT_SECONDS + 2).await?;
    Ok(process)
}

async fn a_lease_is_shared_with_kube_controller_manager_which_lets_it_expire(sandbox: Sandbox) -> Result<()> {
    let world = World::on(&sandbox, sandbox.own_cluster().await?).await?;
    world.add_workers(1).await?;
    let go = go_candidate(&sandbox, &world, "kube-controller-manager")?;
    let go = go.arg("--controllers=ttl-after-finished").args(SHORT_LEASE);
    let go_leader = go.spawn(&[])?;
    world.cluster.wait_leader(LEASE, 0).await?;

    let ours = Replica::start(&world, &SHORT_LEASE).await?;
    ours.account.wait_requests("get", "leases", 1).await?;
    world.cluster.add_service(located_service("web", &[])).await?;
    world.cluster.wait_renewed(LEASE, SHORT_SECONDS + 2).await?;
    assert_eq!(ours.writes(&world)?, (0, 0));

    go_leader.terminate().await?;
    let last = world.cluster.lease(LEASE).await?.renew_time.context("the Lease has no renewTime")?.0;
    let waited = acquired(&world.cluster.wait_leader(LEASE, 1).await?)?.duration_since(last);
    assert!(waited >= SignedDuration::from_secs(SHORT_SECONDS), "took over after only {waited:?}");
    world.cluster.wait_ready("web").await?;

    let go_standby = go_standby(&world, &go).await?;
    ours.daemon.kill();
    world.cluster.wait_leader(LEASE, 2).await?;
    go_standby.wait_log("uccessfully acquired lease").await
}

async fn a_lease_is_shared_with_kube_scheduler_which_releases_it(sandbox: Sandbox) -> Result<()> {
    let world = world(&sandbox).await?;
    let go = go_candidate(&sandbox, &world, "kube-scheduler")?.args(ENDLESS);
    let go_leader = go.spawn(&[])?;
    world.cluster.wait_leader(LEASE, 0).await?;

    let ours = Replica::start(&world, &SHORT_LEASE).await?;
    ours.account.wait_requests("get", "leases", 3).await?;
    ours.wait_status(false).await?;
    go_leader.terminate().await?;
    world.cluster.wait_leader(LEASE, 1).await?;
    serve(&world, "web").await?;

    let go_standby = go_standby(&world, &go).await?;
    ours.daemon.terminate().await?.with_code(0)?;
    world.cluster.wait_leader(LEASE, 2).await?;
    go_standby.wait_log("uccessfully acquired lease").await
}

async fn a_lease_is_waited_out_on_our_own_clock_whatever_its_times_say(sandbox: Sandbox) -> Result<()> {
    let world = world(&sandbox).await?;
    // The record's duration counts, not ours.
    let seconds = SHORT_SECONDS + 2;
    let take_over = async |name: &str, time: &str| {
        let spec = json!({
            "holderIdentity": "another-host_1",
            "leaseDurationSeconds": seconds,
            "leaseTransitions": 7,
            "acquireTime": time,
            "renewTime": time,
        });
        let metadata = json!({"name": name, "namespace": "kube-system"});
        let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec});
        world.cluster.apply(&lease).await?;

        let named = format!("--leader-elect-resource-name={name}");
        let replica = Replica::start(&world, &[&SHORT_LEASE[..], &[&named]].concat()).await?;
        let lease = world.cluster.wait_leader(name, 8).await?;
        let waited = acquired(&lease)?.duration_since(replica.lease_requests("get")?[0].received);
        assert!(waited >= SignedDuration::from_secs(seconds), "{name} was taken after only {waited:?}");
        anyhow::Ok(())
    };
    tokio::try_join!(
        take_over("ancient", "2001-01-01T00:00:00.000000Z"),
        take_over("future", "2101-01-01T00:00:00.000000Z"),
    )?;
    Ok(())
}

async fn a_leader_whose_lease_is_taken_or_out_of_reach_exits_with_1(sandbox: Sandbox) -> Result<()> {
    let world = world(&sandbox).await?;
    let relay = Relay::start(&world.account).await?;
    let cut_off = world.ccm_with_defaults().kubeconfig(relay.kubeconfig()).args(SHORT_LEASE);
    let cut_off = cut_off.arg("--leader-elect-resource-name=far").start()?;
    let ousted = Replica::leading(&world, &SHORT_LEASE, 0).await?;
    world.cluster.wait_leader("far", 0).await?;

    relay.hold(&["/leases"]);
    let usurp = Patch::Merge(json!({"spec": {"holderIdentity": "usurper", "leaseDurationSeconds": 600}}));
    world.cluster.leases().patch(LEASE, &PatchParams::default(), &usurp).await?;

    for daemon in [&ousted.daemon, &cut_off] {
        let log = daemon.exit().await?.with_code(1)?.output();
        assert!(log.lines().last().is_some_and(|last| last.contains("Lease")), "it does not say why:\n{log}");
    }
    assert_eq!(world.cluster.lease(LEASE).await?.holder_identity.as_deref(), Some("usurper"));
    Ok(())
}

async fn a_leader_that_was_frozen_past_its_lease_writes_nothing(sandbox: Sandbox) -> Result<()> {
    let world = world(&sandbox).await?;
    let old = Replica::leading(&world, &SHORT_LEASE, 0).await?;
    let _new = Replica::start(&world, &SHORT_LEASE).await?;
    let web = serve(&world, "web").await?;
    world.cluster.wait_service_event("web", "EnsuredLoadBalancer").await?;

    // It is frozen between two tries of a write, so the next is due the moment it wakes. The write is for a Node,
    // since a Service's first comes with an Event, which could be in flight.
    let writes = old.cloud.clone().and(|request| request.is_write());
    let conflict = world.cloud.inject(writes, Fault::Error(409, "conflict"));
    world.cluster.delete_node("worker-2").await?;
    conflict.hit(1).await?;
    old.daemon.freeze()?;
    conflict.clear();

    world.cluster.wait_leader(LEASE, 1).await?;
    wait_targets(&world, &web, 1).await?;
    serve(&world, "unseen").await?;
    let before = old.writes(&world)?;
    old.daemon.thaw()?;
    old.daemon.exit().await?.with_code(1)?;
    world.cluster.wait_renewed(LEASE, 1).await?;
    assert_eq!(old.writes(&world)?, before, "{}", world.cloud.requests().matching(&old.cloud));
    assert_eq!(world.cloud.load_balancers().len(), 2);
    Ok(())
}

async fn the_lease_is_released_only_after_writes_have_drained(sandbox: Sandbox) -> Result<()> {
    let world = world(&sandbox).await?;
    let leader = Replica::leading(&world, &ENDLESS, 0).await?;
    let standby = Replica::start(&world, &ENDLESS).await?;
    standby.account.wait_requests("get", "leases", 1).await?;
    let holder = world.cluster.lease(LEASE).await?.holder_identity;

    let slow_write = world.cloud.inject(Pattern::writes(), Fault::HoldBefore);
    world.cluster.add_service(located_service("web", &[])).await?;
    slow_write.hit(1).await?;
    leader.daemon.signal(Signal::SIGTERM)?;
    standby.account.wait_requests("get", "leases", 3).await?;
    assert_eq!(world.cluster.lease(LEASE).await?.holder_identity, holder, "a write is still on its way");

    slow_write.clear();
    leader.daemon.exit().await?.with_code(0)?;
    world.cluster.wait_leader(LEASE, 1).await?;
    world.cluster.wait_ready("web").await?;
    assert_eq!(world.cloud.requests().writes().operations(), ["POST load_balancers"]);
    Ok(())
}
