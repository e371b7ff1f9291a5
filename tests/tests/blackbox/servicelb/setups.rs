//! Clusters as people have them: dual-stack, air-gapped, with Windows Nodes, and RKE2 with a cloud.

use anyhow::{Result, ensure};
use ccm_tests::harness::{NodeFacts, Sandbox, Suite, node, service};
use ccm_tests::servicelb::{World, key};
use ccm_tests::suite;
use serde_json::json;

use super::{assert_says, plan, pod_spec, set_pool};

pub(super) fn suite() -> Suite {
    suite![
        an_ipv6_address_that_is_both_internal_and_external_hides_no_ipv4_address,
        rke2s_settings_are_judged_by_what_they_leave_running,
        a_new_daemon_set_runs_the_others_image_and_not_on_windows,
        a_misspelt_annotation_leaves_the_pods_alone_and_what_is_ignored_is_named,
    ]
}

async fn an_ipv6_address_that_is_both_internal_and_external_hides_no_ipv4_address(
    sandbox: Sandbox,
) -> Result<()> {
    let world = World::new(&sandbox, 0).await?;
    let new = (node("a").uninitialized())
        .annotation("alpha.kubernetes.io/provided-node-ip", "10.0.0.4,2001:db8::4")
        .annotation("k3s.io/internal-ip", "10.0.0.4,2001:db8::4")
        .annotation("k3s.io/external-ip", "203.0.113.4,2001:db8::4");
    world.add_node(new).await?;
    world.ccm().start()?;
    assert!(world.cluster.wait_initialized("a").await?.addresses().contains(&("ExternalIP", "203.0.113.4")));
    world.cluster.add_service(service("web")).await?;
    world.wait_addresses("web", &["203.0.113.4"]).await.map(drop)
}

async fn rke2s_settings_are_judged_by_what_they_leave_running(sandbox: Sandbox) -> Result<()> {
    let world = World::without_pods(&sandbox).await?;
    let allow = "--kubelet-arg allowed-unsafe-sysctls=";
    let cases = [
        (format!("server --cloud-provider-name external {allow}net.*"), json!({}), "EmbeddedSweepActive"),
        (
            format!("server --cloud-provider-name aws {allow}net/ipv4/ip_forward"),
            json!({}),
            "EmbeddedSweepActive",
        ),
        (format!("server {allow}net.ipv4.*"), json!({"RKE2_CLOUD_PROVIDER_NAME": "harvester"}), ""),
        (format!("server --disable-cloud-controller {allow}kernel.msg*"), json!({}), "SysctlsNotAllowed"),
        (format!("agent {allow}net.core.somaxconn"), json!({}), "SysctlsNotAllowed"),
        ("server".into(), json!({"RKE2_ENABLE_SERVICELB": "true"}), "EmbeddedControllerActive"),
    ];
    for (number, (args, variables, _)) in cases.iter().enumerate() {
        let new = node(&format!("n{number}"))
            .annotation("rke2.io/node-args", &json!(args.split(' ').collect::<Vec<_>>()).to_string())
            .annotation("rke2.io/node-env", &variables.to_string());
        world.cluster.add_node(new).await?;
    }
    world.cluster.add_node(node("n6").label(&key("enablelb"), "true")).await?;
    let found = plan(world.ccm().args(["--program=rke2", "--controllers=service"]), 0).await?;
    let warnings = found["warnings"].as_array().cloned().unwrap_or_default();
    for (number, expected) in cases.iter().map(|(.., reason)| *reason).chain(["SettingIgnored"]).enumerate() {
        let about = warnings.iter().filter(|it| it["object"] == format!("Node n{number}"));
        assert_eq!(about.filter_map(|it| it["reason"].as_str()).collect::<String>(), expected, "n{number}");
    }
    Ok(())
}

async fn a_new_daemon_set_runs_the_others_image_and_not_on_windows(sandbox: Sandbox) -> Result<()> {
    const IMAGE: &str = "registry.example/klipper-lb:v0.4.13";
    let world = World::new(&sandbox, 1).await?;
    let mirrored =
        |it: &mut serde_json::Value| it["spec"]["template"]["spec"]["containers"][0]["image"] = json!(IMAGE);
    world.add_k3s_service(service("old").ports([8080]), &["10.0.0.1"], mirrored).await?;
    let windows = node("windows").label("kubernetes.io/os", "windows").label(&key("lbpool"), "edge");
    world.add_node(windows.address("InternalIP", "10.0.0.9")).await?;
    let daemon = world.ccm().start()?;
    world.cluster.add_service(service("new")).await?;
    world.wait_addresses("new", &["10.0.0.1"]).await?;
    assert_eq!(pod_spec(&world.daemon_set("new").await?)["containers"][0]["image"], IMAGE);
    world.wait_running(3).await?;
    daemon.terminate().await?;
    world.settled(&[]).await?;
    ensure!(world.writes_to("daemonsets")?.len() == 1, "{:?}", world.writes_to("daemonsets")?);

    // Its pods restart for the pool anyway.
    world.cluster.label_node("node-1", &key("lbpool"), Some("edge")).await?;
    set_pool(&world, "old", Some("edge")).await?;
    world.wait_running(2).await?;
    world.wait_addresses("old", &["10.0.0.1"]).await.map(drop)
}

async fn a_misspelt_annotation_leaves_the_pods_alone_and_what_is_ignored_is_named(
    sandbox: Sandbox,
) -> Result<()> {
    let world = World::new(&sandbox, 1).await?;
    let tolerations =
        r#"[{"key": "node-role.kubernetes.io/master", "operator": "Exists", "effect": "NoSchedule"}]"#;
    let web = service("web").annotation(&key("tolerations"), tolerations);
    world.cluster.add_service(web.annotation(&key("priorityclassname"), "")).await?;
    world.ccm().start()?;
    world.wait_addresses("web", &["10.0.0.1"]).await?;
    let retyped = json!({
        key("tolerations"): null, key("toleration"): tolerations,
        key("priorityclassname"): null, key("priorityClassName"): "",
    });
    let edit = json!({"metadata": {"annotations": retyped}, "spec": {"loadBalancerIP": "192.0.2.7"}});
    world.cluster.patch_service("web", edit).await?;
    world.cluster.wait_degraded("web", &["toleration is", "priorityClassName", "loadBalancerIP"]).await?;
    assert_says(world.cluster.wait_service_event("web", "SettingIgnored").await?, &["is ignored"]);
    assert_eq!(world.writes_to("daemonsets")?.len(), 1);
    Ok(())
}
