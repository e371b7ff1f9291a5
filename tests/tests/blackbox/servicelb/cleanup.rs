//! What is removed, and when.

use anyhow::Result;
use ccm_tests::harness::{Relay, Sandbox, ServiceFacts, Suite, node, service};
use ccm_tests::servicelb::{CLEANUP_FINALIZER, Conduct, World, daemon_set_name, k3s_daemon_set, key};
use ccm_tests::suite;
use kube::ResourceExt;
use kube::api::DeleteParams;
use serde_json::json;

use super::{assert_says, plan, wait_daemon_sets};

pub(super) fn suite() -> Suite {
    suite![
        a_service_that_goes_takes_its_pods_along_and_leaves_its_successor_none,
        only_daemon_sets_that_have_outlived_their_service_are_swept,
        a_service_that_the_watch_has_not_shown_yet_keeps_its_daemon_set,
        load_balancers_are_removed_by_uninstall_and_never_by_a_run_without_them,
    ]
}

async fn a_service_that_goes_takes_its_pods_along_and_leaves_its_successor_none(
    sandbox: Sandbox,
) -> Result<()> {
    let world = World::new(&sandbox, 1).await?;
    let cluster = &world.cluster;
    cluster.add_service(service("web").finalizer(&key("daemonset"))).await?;
    cluster.add_service(service("inner").finalizer(&key("daemonset")).spec(|spec| spec.type_ = None)).await?;
    let daemon = world.ccm().start()?;
    assert_eq!(cluster.wait_ready("web").await?.finalizers(), [CLEANUP_FINALIZER]);
    cluster.wait_service("inner", "without the old finalizer", |it| it.finalizers().is_empty()).await?;

    cluster.patch_service("web", json!({"spec": {"type": "NodePort"}})).await?;
    let released = cluster.wait_service("web", "released", |it| it.finalizers().is_empty()).await?;
    assert!(released.ingress().is_empty() && released.ready_condition().is_none());
    world.wait_running(0).await?;
    for reason in ["EnsuringLoadBalancer", "DeletingLoadBalancer", "DeletedDaemonSet", "DeletedLoadBalancer"]
    {
        cluster.wait_service_event("web", reason).await?;
    }

    cluster.patch_service("web", json!({"spec": {"type": "LoadBalancer"}})).await?;
    cluster.wait_ready("web").await?;
    // The pod now outlives its Service, Ready and with the same labels.
    let name = daemon_set_name(&cluster.service("web").await?);
    daemon.terminate().await?;
    world.kubelets.set("node-1", Conduct::Stalls).await?;
    world.daemon_sets().delete(&name, &DeleteParams::orphan()).await?;
    wait_daemon_sets(&world, &[]).await?;
    cluster.annotate_service("web", &key("tolerations"), Some("[broken")).await?;
    cluster.delete_service("web").await?;
    let _daemon = world.ccm().start()?;
    cluster.wait_service_gone("web").await?;
    world.wait_running(1).await?;
    cluster.add_service(service("web").ports([81])).await?;
    cluster.wait_not_ready("web", "PodsNotReady").await?;
    assert!(cluster.service("web").await?.ingress().is_empty());
    Ok(())
}

async fn only_daemon_sets_that_have_outlived_their_service_are_swept(sandbox: Sandbox) -> Result<()> {
    let world = World::without_pods(&sandbox).await?;
    let cluster = &world.cluster;
    let mut made = Vec::new();
    for fixture in
        [service("classed").class("example.com/other"), service("gone"), service("again"), service("retyped")]
    {
        let created = cluster.add_service(fixture).await?;
        cluster.apply(&k3s_daemon_set(&created)).await?;
        made.push(created);
    }
    let mut copy = k3s_daemon_set(&made[1]);
    copy["metadata"]["name"] = json!("a-copy");
    cluster.apply(&copy).await?;
    cluster.delete_service("gone").await?;
    cluster.delete_service("again").await?;
    let successor = cluster.add_service(service("again").ports([81])).await?;
    cluster.patch_service("retyped", json!({"spec": {"type": "NodePort"}})).await?;

    let doomed = format!("delete DaemonSet kube-system/{}", daemon_set_name(&made[1]));
    assert_says(&plan(world.ccm(), 2).await?["changes"], &[&doomed]);
    let _daemon = world.settled(&[]).await?;
    let kept = ["a-copy", &daemon_set_name(&successor), &daemon_set_name(&made[0])];
    wait_daemon_sets(&world, &kept).await?;
    cluster.apply(&k3s_daemon_set(&made[1])).await?;
    wait_daemon_sets(&world, &kept).await
}

async fn a_service_that_the_watch_has_not_shown_yet_keeps_its_daemon_set(sandbox: Sandbox) -> Result<()> {
    let world = World::without_pods(&sandbox).await?;
    let relay = Relay::start(&world.account).await?;
    let hold = relay.hold(&["/services", "watch=true"]);
    let daemon = world.ccm().kubeconfig(relay.kubeconfig()).start()?;
    hold.reached().await?;
    daemon.wait_ok("/readyz").await?;
    world.add_k3s_service(service("web"), &[], |_| ()).await?;
    daemon.wait_metric("ccm_passes_total", &[("controller", "svclb-orphans")], Some(1.0)).await?;
    assert_eq!(world.writes_to("daemonsets")?, [""; 0]);
    Ok(())
}

async fn load_balancers_are_removed_by_uninstall_and_never_by_a_run_without_them(
    sandbox: Sandbox,
) -> Result<()> {
    let world = World::without_pods(&sandbox).await?;
    let before = world.add_k3s_service(service("web"), &["10.0.0.1"], |_| ()).await?;
    world.cluster.add_node(node("new").uninitialized().annotation("k3s.io/internal-ip", "10.0.0.1")).await?;
    let file = sandbox.write("nodes-only.json", r#"{"lbEnabled": false}"#)?;
    let ccm = world.ccm().arg(format!("--cloud-config={}", file.display()));
    let daemon = ccm.start()?;
    world.cluster.wait_initialized("new").await?;
    daemon.terminate().await?;
    let shown = ccm.run(&["uninstall", "--delete-load-balancers"]).await?.with_code(0)?;
    assert_says(shown.stdout, &["delete DaemonSet kube-system/svclb-web-"]);
    assert_eq!(world.cluster.service("web").await?, before);
    wait_daemon_sets(&world, &[&daemon_set_name(&before)]).await?;

    ccm.run(&["uninstall", "--delete-load-balancers", "--yes"]).await?.with_code(0)?;
    let after = world.cluster.service("web").await?;
    assert!(after.finalizers().is_empty() && after.ingress().is_empty(), "{after:?}");
    wait_daemon_sets(&world, &[]).await
}
