//! One set of scenarios, for each of the four daemons and for the example provider.

mod providers;

use anyhow::{Result, ensure};
use ccm_tests::harness::{ServiceFacts, Suite, Undo, eventually, service, trial};
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use providers::{Example, Hetzner, MicroShift, OpenStack, Provider, ServiceLb};
use serde_json::json;

use super::{PAUSED, RECORD, SHORT_LEASE, assert_mentions, idle};

pub(super) fn suite() -> Suite {
    macro_rules! scenarios {
        ($provider:ident: $($scenario:ident),*) => {
            vec![$(trial(
                &format!("{}::{}::{}", module_path!(), $provider::NAME, stringify!($scenario)),
                async |sandbox| $scenario(&$provider::set_up(&sandbox).await?).await,
            )),*]
        };
    }
    fn of<P: Provider>() -> Suite {
        let mut all = scenarios![P:
            a_service_is_planned_served_kept_over_a_restart_and_deleted,
            only_our_own_unpaused_services_of_type_load_balancer_are_served,
            uninstall_keeps_the_address_and_leaks_no_load_balancer,
            a_rival_for_the_address_is_named_and_not_fought
        ];
        all.extend(
            P::HAS_PROJECT
                .then(|| scenarios![P: another_project_destroys_and_replaces_nothing])
                .into_iter()
                .flatten(),
        );
        all.extend(P::LEASE.into_iter().flat_map(
            |_| scenarios![P: the_standby_takes_over, a_leader_that_wakes_without_its_lease_writes_nothing],
        ));
        all
    }
    [of::<Example>(), of::<Hetzner>(), of::<OpenStack>(), of::<ServiceLb>(), of::<MicroShift>()]
        .into_iter()
        .flatten()
        .collect()
}

async fn a_service_is_planned_served_kept_over_a_restart_and_deleted<P: Provider>(it: &P) -> Result<()> {
    let (cluster, account) = it.cluster();
    let created = cluster.add_service(service("web").ports([8080])).await?;
    assert_mentions(&it.run(&["plan"]).await?.with_code(2)?.stdout, &["default/web"]);
    assert_eq!((cluster.service("web").await?, it.load_balancers().await?), (created, 0));

    let daemon = it.start(&[])?;
    let served = wait_served(it, "web").await?;
    assert_eq!((served.finalizers().len(), it.load_balancers().await?), (P::FINALIZERS, 1));
    idle(&daemon).await?;
    daemon.terminate().await?.with_code(0)?;
    it.run(&["plan"]).await?.with_code(0)?;

    let writes = || anyhow::Ok(account.writes()?.iter().filter(|write| write.resource != "events").count());
    let before = writes()?;
    idle(&it.start(&[])?).await?;
    assert_eq!((writes()?, cluster.service("web").await?.ingress()), (before, served.ingress()));

    cluster.delete_service("web").await?;
    cluster.wait_service_gone("web").await?;
    wait_none_left(it).await
}

async fn only_our_own_unpaused_services_of_type_load_balancer_are_served(it: &impl Provider) -> Result<()> {
    let (cluster, _) = it.cluster();
    let theirs = cluster.add_service(service("theirs").ports([8081]).class("example.com/other")).await?;
    cluster.add_service(service("web").ports([8080]).annotation(PAUSED, "true")).await?;
    let daemon = it.start(&[])?;
    idle(&daemon).await?;
    assert_eq!((cluster.service("web").await?.ingress().len(), it.load_balancers().await?), (0, 0));

    cluster.annotate_service("web", PAUSED, None).await?;
    wait_served(it, "web").await?;
    cluster.patch_service("web", json!({"spec": {"type": "ClusterIP"}})).await?;
    cluster.wait_service("web", "released", is_released).await?;
    assert_eq!(cluster.service("theirs").await?, theirs);
    wait_none_left(it).await
}

async fn uninstall_keeps_the_address_and_leaks_no_load_balancer<P: Provider>(it: &P) -> Result<()> {
    let (cluster, _) = it.cluster();
    cluster.add_service(service("web").ports([8080])).await?;
    cluster.add_service(service("doomed").ports([8081])).await?;
    let daemon = it.start(&[])?;
    let served = wait_served(it, "web").await?;
    wait_served(it, "doomed").await?;
    daemon.terminate().await?.with_code(0)?;
    cluster.delete_service("doomed").await?;

    if P::LEASE.is_none() {
        // It looks for a Lease, which its account may not read.
        cluster.expect_forbidden("leases");
    }
    it.run(&["uninstall", "--yes"]).await?.with_code(0)?;
    cluster.wait_service_gone("doomed").await?;
    let left = cluster.service("web").await?;
    assert_eq!((left.finalizers(), left.ready_condition()), (served.finalizers(), None));
    assert_eq!((left.ingress(), it.load_balancers().await?), (served.ingress(), 1));

    it.run(&["uninstall", "--remove-finalizers", "--yes"]).await?.with_code(0)?;
    let left = cluster.service("web").await?;
    ensure!(is_released(&left), "{left:?}");
    assert_eq!((left.ingress(), it.load_balancers().await?), (served.ingress(), 1));
    Ok(())
}

async fn a_rival_for_the_address_is_named_and_not_fought(it: &impl Provider) -> Result<()> {
    let (cluster, _) = it.cluster();
    cluster.add_service(service("web").ports([8080])).await?;
    let daemon = it.start(&[])?;
    let served = wait_served(it, "web").await?;

    let rival = cluster.rival("web", "metallb", &[Undo::Address("198.51.100.7")]);
    assert_mentions(&cluster.wait_not_ready("web", "RivalController").await?.message, &["\"metallb\""]);
    cluster.wait_service_event("web", "RivalController").await?;
    daemon.wait_resyncs("service", 5).await?;
    let flips = rival.stop().await?;
    assert!(flips <= 7, "the address flipped {flips} times");
    assert_eq!((wait_served(it, "web").await?.ingress(), it.load_balancers().await?), (served.ingress(), 1));
    Ok(())
}

async fn another_project_destroys_and_replaces_nothing<P: Provider>(it: &P) -> Result<()> {
    let (cluster, _) = it.cluster();
    cluster.add_service(service("doomed").ports([8081])).await?;
    let daemon = it.start(&[])?;
    wait_served(it, "doomed").await?;
    cluster.add_service(service("web").ports([8080])).await?;
    let served = wait_served(it, "web").await?;
    daemon.terminate().await?.with_code(0)?;
    cluster.delete_service("doomed").await?;

    let mistaken = it.start_in_another_project().await?;
    for name in ["web", "doomed"] {
        cluster.wait_not_ready(name, "ProjectUnconfirmed").await?;
    }
    idle(&mistaken).await?;
    assert_eq!(cluster.service("web").await?.ingress(), served.ingress());
    assert_eq!(cluster.service("doomed").await?.finalizers().len(), 1);
    mistaken.terminate().await?.with_code(0)?;

    it.start(&[])?;
    cluster.wait_service_gone("doomed").await?;
    assert_eq!((wait_served(it, "web").await?.ingress(), it.load_balancers().await?), (served.ingress(), 1));
    Ok(())
}

async fn the_standby_takes_over<P: Provider>(it: &P) -> Result<()> {
    let ((cluster, _), lease) = (it.cluster(), P::LEASE.unwrap_or_default());
    let leader = it.start(&["--leader-elect=true"])?;
    cluster.add_service(service("web").ports([8080])).await?;
    let served = wait_served(it, "web").await?;
    it.start(&["--leader-elect=true"])?.wait_log("standing by").await?;

    leader.terminate().await?.with_code(0)?;
    cluster.wait_leader(lease, 1).await?;
    cluster.add_service(service("late").ports([8081])).await?;
    wait_served(it, "late").await?;
    assert_eq!((cluster.service("web").await?.ingress(), it.load_balancers().await?), (served.ingress(), 2));
    Ok(())
}

async fn a_leader_that_wakes_without_its_lease_writes_nothing<P: Provider>(it: &P) -> Result<()> {
    let ((cluster, account), lease) = (it.cluster(), P::LEASE.unwrap_or_default());
    let flags = [&["--leader-elect=true"], &SHORT_LEASE[..]].concat();
    let old = it.start(&flags)?;
    cluster.add_service(service("web").ports([8080])).await?;
    wait_served(it, "web").await?;
    idle(&old).await?;
    old.freeze()?;
    let new = it.start(&flags)?;
    cluster.wait_leader(lease, 1).await?;
    new.terminate().await?.with_code(0)?;

    // Work of both kinds is waiting for it, and nobody else is there to do it.
    cluster.delete_service("web").await?;
    cluster.add_service(service("late").ports([8081])).await?;
    let writes = || anyhow::Ok(account.writes()?.iter().filter(|write| write.resource != "leases").count());
    let before = writes()?;
    old.thaw()?;
    old.exit().await?.with_code(1)?;
    assert_eq!((writes()?, it.load_balancers().await?), (before, 1));
    Ok(())
}

async fn wait_served(it: &impl Provider, name: &str) -> Result<Service> {
    let served = it.cluster().0.wait_ready(name).await?;
    ensure!(!served.ingress().is_empty(), "{name} is ready, and has no address");
    Ok(served)
}

async fn wait_none_left(it: &impl Provider) -> Result<()> {
    eventually("the load balancer to go", async || {
        ensure!(it.load_balancers().await? == 0, "it is there");
        Ok(())
    })
    .await
}

fn is_released(service: &Service) -> bool {
    service.finalizers().is_empty()
        && service.ready_condition().is_none()
        && !service.annotations().contains_key(RECORD)
}
