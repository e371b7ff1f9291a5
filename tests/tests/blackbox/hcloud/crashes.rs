//! `kill -9` at each step of a create and of a delete. The steps are those of an undisturbed run.

use anyhow::{Context, Result};
use ccm_tests::harness::{Cluster, Daemon, Launch, Sandbox, ServiceFacts, ServiceFixture, Suite};
use ccm_tests::hcloud::{Fault, Injection, LoadBalancer, Pattern, Requests, World, located_service};
use ccm_tests::suite;

use super::support::*;

pub(super) fn suite() -> Suite {
    suite![
        a_create_in_one_call_survives_a_kill_at_each_step,
        a_create_in_many_calls_survives_a_kill_at_each_step,
        a_delete_survives_a_kill_at_each_step,
        a_release_survives_a_kill_at_each_step,
        a_service_deleted_while_its_creator_is_dead_leaks_nothing,
    ]
}

/// A moment to die at: before or after the cloud has applied the `nth` request of its kind.
#[derive(Debug)]
struct Moment {
    operation: String,
    nth: usize,
    is_write: bool,
    fault: Fault,
}

/// Both sides of every write, and the first read of each kind.
fn moments(undisturbed: &Requests) -> Vec<Moment> {
    let operations = undisturbed.operations();
    let mut moments = Vec::new();
    for (index, (request, operation)) in undisturbed.iter().zip(&operations).enumerate() {
        let nth = operations[..index].iter().filter(|earlier| *earlier == operation).count();
        let is_write = request.is_write();
        let faults: &[Fault] = match (is_write, nth) {
            (true, _) => &[Fault::HoldBefore, Fault::HoldAfter],
            (false, 0) => &[Fault::HoldAfter],
            (false, _) => &[],
        };
        moments.extend(faults.iter().map(|&fault| Moment {
            operation: operation.clone(),
            nth,
            is_write,
            fault,
        }));
    }
    println!("{} requests give {} moments to die at", undisturbed.len(), moments.len());
    moments
}

struct Stage {
    world: World,
    launch: Launch,
    daemon: Daemon,
}

impl Stage {
    async fn new(sandbox: &Sandbox) -> Result<Self> {
        let world = World::new(sandbox).await?;
        world.add_workers(2).await?;
        let launch = world.ccm_with_network().arg("--resync-period=0");
        let daemon = launch.start()?;
        // Whatever a daemon reads only once is no step of what follows.
        world.serve(located_service("warm-up", &[])).await?;
        world.remove("warm-up").await?;
        world.cloud.forget_requests();
        Ok(Self { world, launch, daemon })
    }

    fn trap(&self, moment: &Moment) -> Injection {
        let operation = moment.operation.clone();
        let pattern = Pattern::cloud().and(move |request| request.operation() == operation);
        self.world.cloud.inject_at(moment.nth..moment.nth + 1, pattern, moment.fault)
    }

    /// Every write comes again, but a cache may spare a read: then the work is `done` with no kill.
    async fn kill_and_restart<T>(
        &mut self,
        trap: &Injection,
        moment: &Moment,
        done: impl AsyncFnOnce(&Cluster) -> Result<T>,
    ) -> Result<()> {
        tokio::select! {
            hit = trap.hit(1) => hit.with_context(|| format!("{moment:?} never came"))?,
            done = done(&self.world.cluster), if !moment.is_write => return done.map(drop),
        }
        self.daemon.kill();
        self.daemon = self.launch.start()?;
        Ok(())
    }
}

/// All but what the cloud and the API server choose anew each time.
fn shape(lb: &LoadBalancer) -> String {
    let names: Vec<_> = lb.dns_ptr.values().collect();
    format!("{:?}", (lb.ports(), &lb.targets, lb.public, lb.private, names, lb.labels.keys()))
}

async fn create_with_kills(sandbox: Sandbox, service: ServiceFixture) -> Result<()> {
    let mut stage = Stage::new(&sandbox).await?;
    let undisturbed = stage.world.serve(service.clone()).await?;
    for moment in moments(&stage.world.cloud.requests()) {
        stage.world.remove("web").await?;
        assert_eq!(stage.world.cloud.load_balancers(), []);

        let trap = stage.trap(&moment);
        stage.world.cluster.add_service(service.clone()).await?;
        stage.kill_and_restart(&trap, &moment, async |cluster| cluster.wait_ready("web").await).await?;
        let balancer = stage.world.served("web").await.with_context(|| format!("{moment:?}"))?;
        trap.discard();

        assert_eq!(shape(&balancer), shape(&undisturbed), "{moment:?}");
        assert_eq!(stage.world.cluster.service("web").await?.ingress(), addresses(&balancer), "{moment:?}");
        assert_eq!(stage.world.cloud.load_balancers(), [balancer], "{moment:?}");
    }
    Ok(())
}

async fn a_create_in_one_call_survives_a_kill_at_each_step(sandbox: Sandbox) -> Result<()> {
    create_with_kills(sandbox, located_service("web", &[]).ports([80, 443])).await
}

async fn a_create_in_many_calls_survives_a_kill_at_each_step(sandbox: Sandbox) -> Result<()> {
    let annotations =
        [("use-private-ip", "true"), ("private-ipv4", "10.0.1.77"), ("ipv4-rdns", "web.example.com")];
    create_with_kills(sandbox, located_service("web", &annotations)).await
}

/// Serves and deletes a Service at each moment. `prepare` sets up the cloud, and `left` describes it afterwards.
async fn delete_with_kills(sandbox: Sandbox, prepare: impl Fn(&World), left: &[&[u16]]) -> Result<()> {
    let mut stage = Stage::new(&sandbox).await?;
    let serve = async |world: &World| {
        prepare(world);
        world.serve(located_service("web", &[("name", "web")]).ports([80, 443])).await?;
        world.cloud.forget_requests();
        anyhow::Ok(())
    };
    let remains = |world: &World| {
        let remains = world.cloud.edit(|project| std::mem::take(&mut project.load_balancers));
        assert_eq!(remains.values().map(LoadBalancer::ports).collect::<Vec<_>>(), left);
        remains.values().map(shape).collect::<Vec<_>>()
    };
    serve(&stage.world).await?;
    stage.world.remove("web").await?;
    let undisturbed = remains(&stage.world);

    for moment in moments(&stage.world.cloud.requests()) {
        serve(&stage.world).await?;
        let trap = stage.trap(&moment);
        stage.world.cluster.delete_service("web").await?;
        stage
            .kill_and_restart(&trap, &moment, async |cluster| cluster.wait_service_gone("web").await)
            .await?;
        stage.world.cluster.wait_service_gone("web").await.with_context(|| format!("{moment:?}"))?;
        trap.discard();
        assert_eq!(remains(&stage.world), undisturbed, "{moment:?}");
    }
    Ok(())
}

async fn a_delete_survives_a_kill_at_each_step(sandbox: Sandbox) -> Result<()> {
    delete_with_kills(sandbox, |_| (), &[]).await
}

async fn a_release_survives_a_kill_at_each_step(sandbox: Sandbox) -> Result<()> {
    let shared =
        |world: &World| world.cloud.edit(|project| _ = project.add_serving("web", &[(6443, 6443)], &[]));
    delete_with_kills(sandbox, shared, &[&[6443]]).await
}

async fn a_service_deleted_while_its_creator_is_dead_leaks_nothing(sandbox: Sandbox) -> Result<()> {
    let Stage { world, launch, daemon } = Stage::new(&sandbox).await?;
    let trap = world.cloud.inject(Pattern::operation("POST load_balancers"), Fault::HoldAfter);
    world.cluster.add_service(located_service("web", &[])).await?;
    trap.hit(1).await?;
    daemon.kill();
    world.cluster.delete_service("web").await?;
    assert_eq!(world.cloud.load_balancers().len(), 1);

    launch.start()?;
    world.cluster.wait_service_gone("web").await?;
    assert_eq!(world.cloud.load_balancers(), []);
    Ok(())
}
