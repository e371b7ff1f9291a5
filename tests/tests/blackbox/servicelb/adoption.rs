//! Taking over from k3s.

use anyhow::Result;
use ccm_tests::harness::{Sandbox, ServiceFacts, ServiceFixture, Suite, node, service};
use ccm_tests::servicelb::{World, key};
use ccm_tests::suite;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{assert_says, dual_stack, local, plan, pod_spec, pod_uids, set_pool};

pub(super) fn suite() -> Suite {
    suite![
        every_form_that_k3s_has_written_is_taken_over_untouched,
        a_pool_is_taken_over_in_any_form_and_follows_the_next_change,
        patches_addresses_and_ports_outlast_the_takeover,
        the_next_real_change_brings_an_old_form_up_to_date,
        wrong_flags_leave_the_daemon_set_and_the_address_alone,
        a_server_that_still_works_against_us_is_named_with_the_missing_setting,
    ]
}

/// Changes a pod spec of the newest form into an older one.
type Form = fn(&mut Value);

fn in_form(form: Form) -> impl FnOnce(&mut Value) {
    move |daemon_set| form(&mut daemon_set["spec"]["template"]["spec"])
}

fn variable(spec: &mut Value, index: usize) -> &mut Value {
    &mut spec["containers"][0]["env"][index]
}

fn master_toleration(spec: &mut Value) {
    let master =
        json!({"key": "node-role.kubernetes.io/master", "operator": "Exists", "effect": "NoSchedule"});
    spec["tolerations"] = json!([master, spec["tolerations"][0], spec["tolerations"][1]]);
}

fn blank_separated(spec: &mut Value) {
    master_toleration(spec);
    spec["priorityClassName"] = Value::Null;
    spec["containers"][0]["image"] = json!("rancher/klipper-lb:v0.4.4");
    variable(spec, 1)["value"] = json!("0.0.0.0/0");
    let destinations = &mut variable(spec, 4)["value"];
    *destinations = json!(destinations.as_str().map(|list| list.replace(',', " ")));
}

fn oldest(spec: &mut Value) {
    blank_separated(spec);
    (spec["serviceAccountName"], spec["securityContext"]) = (Value::Null, Value::Null);
    spec["containers"][0]["image"] = json!("rancher/klipper-lb:v0.3.5");
    spec["containers"][0]["env"].as_array_mut().map(|env| env.remove(1));
}

/// Starts the daemon, and shows that neither `plan` nor a run has anything to change.
async fn assert_untouched(world: &World, pods: usize) -> Result<Value> {
    let before = pod_uids(world, pods).await?;
    let planned = plan(world.ccm(), 0).await?;
    assert_eq!(planned["changes"], json!([]));

    let daemon = world.settled(&[]).await?;
    for daemon_set in world.all_daemon_sets().await? {
        assert_eq!(daemon_set.metadata.generation, Some(1), "{}", daemon_set.name_any());
        world.cluster.wait_ready(&daemon_set.labels()[&key("svcname")]).await?;
    }
    daemon.terminate().await?;
    assert_eq!(world.writes_to("daemonsets")?, [""; 0]);
    assert!(world.account.writes()?.iter().all(|write| write.body["status"]["loadBalancer"].is_null()));
    assert_eq!(pod_uids(world, pods).await?, before);
    Ok(planned)
}

async fn every_form_that_k3s_has_written_is_taken_over_untouched(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox, 1).await?;
    let ranges = ["10.0.0.0/8", "192.0.2.0/24", "172.16.0.0/12"].map(String::from).to_vec();
    let forms: [(ServiceFixture, Form); 11] = [
        (service("newest"), |_| ()),
        (service("mirrored"), |spec| {
            spec["containers"][0]["image"] = json!("mirror.example/rancher/klipper-lb:v0.4.9")
        }),
        (service("shuffled").spec(|spec| spec.load_balancer_source_ranges = Some(ranges)), |spec| {
            variable(spec, 1)["value"] = json!("192.0.2.0/24,10.0.0.0/8,172.16.0.0/12");
        }),
        (service("master"), master_toleration),
        (local(service("local")), |_| ()),
        (local(service("host-ip")), |spec| {
            variable(spec, 4)["valueFrom"]["fieldRef"]["fieldPath"] = json!("status.hostIP")
        }),
        (service("no-priority"), |spec| spec["priorityClassName"] = Value::Null),
        (service("both-sysctls"), |spec| {
            let sysctls = &mut spec["securityContext"]["sysctls"];
            *sysctls = json!([sysctls[0], {"name": "net.ipv6.conf.all.forwarding", "value": "1"}]);
        }),
        (dual_stack(service("blanks")), blank_separated),
        (dual_stack(service("oldest")), oldest),
        (service("tuned"), |spec| spec["containers"][0]["resources"] = json!({"limits": {"memory": "0"}})),
    ];
    let count = forms.len();
    for ((fixture, form), port) in forms.into_iter().zip(8000..) {
        world.add_k3s_service(fixture.ports([port]), &["10.0.0.1"], in_form(form)).await?;
    }
    for name in ["local", "host-ip"] {
        world.cluster.set_endpoints(name, json!([{"nodeName": "node-1"}])).await?;
    }
    assert_eq!(assert_untouched(&world, count).await?["warnings"], json!([]));
    // Now with the record of the takeover on each Service.
    assert_untouched(&world, count).await.map(drop)
}

async fn a_pool_is_taken_over_in_any_form_and_follows_the_next_change(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox, 2).await?;
    for (name, pool) in [("node-1", "a"), ("node-2", "b")] {
        world.cluster.label_node(name, &key("enablelb"), Some("true")).await?;
        world.cluster.label_node(name, &key("lbpool"), Some(pool)).await?;
    }
    let forms: [(&str, &[&str], Form); 3] = [
        ("selector", &["10.0.0.1"], |spec| spec["nodeSelector"][key("lbpool")] = json!("a")),
        ("affinity", &["10.0.0.1"], |spec| {
            let term = |key: String, value| json!({"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]});
            let terms = [term(key("lbpool"), "a"), term(format!("lbpool.{}", key("a")), "true")];
            spec["affinity"] = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}});
        }),
        ("dropped", &["10.0.0.1", "10.0.0.2"], |_| ()),
    ];
    for ((name, addresses, form), port) in forms.into_iter().zip(8000..) {
        let opted_in = |daemon_set: &mut Value| {
            daemon_set["metadata"]["labels"][key("nodeselector")] = json!("true");
            daemon_set["spec"]["template"]["spec"]["nodeSelector"] = json!({key("enablelb"): "true"});
            in_form(form)(daemon_set);
        };
        world.add_k3s_service(service(name).ports([port]), addresses, opted_in).await?;
        set_pool(&world, name, Some("a")).await?;
    }
    let warnings = &assert_untouched(&world, 4).await?["warnings"];
    assert_eq!(warnings.as_array().map(Vec::len), Some(1), "{warnings}");
    assert_says(warnings, &["default/dropped", "PoolNotInForce"]);

    // Changed while no daemon runs, and into what would pass for an old form.
    set_pool(&world, "dropped", Some("b")).await?;
    set_pool(&world, "selector", Some("b")).await?;
    let _daemon = world.ccm().start()?;
    world.wait_addresses("dropped", &["10.0.0.2"]).await?;
    world.wait_addresses("selector", &["10.0.0.2"]).await.map(drop)
}

async fn patches_addresses_and_ports_outlast_the_takeover(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox, 0).await?;
    world.add_node(node("a").address("ExternalIP", "192.0.2.1").address("InternalIP", "fd00::1")).await?;
    let patched = |daemon_set: &mut Value| {
        daemon_set["spec"]["updateStrategy"] = json!({"type": "OnDelete"});
        let spec = &mut daemon_set["spec"]["template"]["spec"];
        (spec["priorityClassName"], spec["tolerations"]) = (Value::Null, json!([{"operator": "Exists"}]));
    };
    world.add_k3s_service(dual_stack(service("web")), &["192.0.2.1"], patched).await?;
    assert_says(&assert_untouched(&world, 1).await?["warnings"], &["TemplateKept", "tolerations"]);

    let _daemon = world.ccm().start()?;
    world.cluster.add_service(service("later")).await?;
    world.cluster.wait_not_ready("later", "HostPortTaken").await?;
    assert_eq!(world.all_daemon_sets().await?.len(), 1, "a pod of `later` would evict the holder's");
    world.cluster.add_service(dual_stack(service("new")).ports([81])).await?;
    world.wait_addresses("new", &["192.0.2.1", "fd00::1"]).await?;
    assert_eq!(world.cluster.service("web").await?.ingress(), ["192.0.2.1"]);
    Ok(())
}

async fn the_next_real_change_brings_an_old_form_up_to_date(sandbox: Sandbox) -> Result<()> {
    let world = World::without_pods(&sandbox).await?;
    let restarted = json!({"kubectl.kubernetes.io/restartedAt": "2025-01-01T00:00:00Z"});
    let old = |daemon_set: &mut Value| {
        in_form(blank_separated)(daemon_set);
        daemon_set["spec"]["template"]["metadata"]["annotations"] = restarted.clone();
    };
    world.add_k3s_service(dual_stack(service("web")), &[], old).await?;
    let before = world.daemon_set("web").await?;
    let named = plan(world.ccm().arg("--svclb-image=rancher/klipper-lb:v0.4.17"), 2).await?;
    assert_says(&named["changes"], &["restarts its pods: image", "interrupts-traffic"]);

    let _daemon = world.ccm().start()?;
    world.cluster.wait_not_ready("web", "PodsNotReady").await?;
    world
        .cluster
        .patch_service("web", json!({"spec": {"loadBalancerSourceRanges": ["fd00::/8", "10.0.0.0/8"]}}))
        .await?;
    let after = world.wait_daemon_set("web", "changed", |it| it["metadata"]["generation"] == 2).await?;
    let spec = pod_spec(&after);
    assert_eq!(spec["priorityClassName"], "system-node-critical");
    assert_eq!(spec["tolerations"][0]["key"], "node-role.kubernetes.io/control-plane");
    // That image stays, and would die on a comma.
    assert_eq!(spec["containers"][0]["image"], "rancher/klipper-lb:v0.4.4");
    assert_eq!(spec["containers"][0]["env"][1]["value"], "10.0.0.0/8 fd00::/8");
    assert_eq!(after["spec"]["template"]["metadata"]["annotations"], restarted);
    assert_eq!(
        after["metadata"]["annotations"]["objectset.rio.cattle.io/applied"],
        before["metadata"]["annotations"]["objectset.rio.cattle.io/applied"]
    );
    Ok(())
}

async fn wrong_flags_leave_the_daemon_set_and_the_address_alone(sandbox: Sandbox) -> Result<()> {
    let world = World::without_pods(&sandbox).await?;
    world.add_k3s_service(service("web"), &["10.0.0.1"], |_| ()).await?;
    for (flag, advice) in
        [("--svclb-namespace=default", "--svclb-namespace=kube-system"), ("--program=rke2", "--program=k3s")]
    {
        assert_says(&plan(world.ccm().arg(flag), 1).await?["errors"], &[advice]);
        let daemon = world.settled(&[flag]).await?;
        assert_says(world.cluster.wait_not_ready("web", "ForeignLoadBalancer").await?, &[advice]);
        daemon.terminate().await?;
        world.ccm().arg(flag).run(&["uninstall", "--delete-load-balancers", "--yes"]).await?.with_code(1)?;
    }
    assert_eq!(world.cluster.service("web").await?.ingress(), ["10.0.0.1"]);
    assert_eq!(world.writes_to("daemonsets")?, [""; 0]);
    Ok(())
}

async fn a_server_that_still_works_against_us_is_named_with_the_missing_setting(
    sandbox: Sandbox,
) -> Result<()> {
    let world = World::without_pods(&sandbox).await?;
    let servers = [
        ("stock", json!(["server"])),
        (
            "disabled",
            json!(["server", "--disable", "servicelb", "--kubelet-arg", "allowed-unsafe-sysctls=net.*"]),
        ),
        ("switched", json!(["server", "--kube-cloud-controller-manager-arg", "cloud-config=/etc/off.json"])),
        ("agent", json!(["agent"])),
    ];
    for (name, args) in servers {
        world.cluster.add_node(node(name).annotation("k3s.io/node-args", &args.to_string())).await?;
    }
    let ccm = world.ccm().arg("--controllers=service");
    let warnings = &plan(ccm.clone(), 0).await?["warnings"];
    assert_eq!(warnings.as_array().map(Vec::len), Some(2), "{warnings}");
    assert_says(&warnings[0], &["server disabled", "--servicelb-namespace="]);
    assert_says(&warnings[1], &["server stock", "--kube-cloud-controller-manager-arg=cloud-config="]);

    let daemon = ccm.start()?;
    world.cluster.wait_node_event("disabled", "EmbeddedSweepActive").await?;
    daemon.wait_log("server stock still runs the embedded ServiceLB").await?;
    let undone = json!({"metadata": {"annotations": {"k3s.io/node-args": r#"["server"]"#}}});
    world.cluster.patch_node("switched", undone).await?;
    world.cluster.wait_node_event("switched", "EmbeddedControllerActive").await.map(drop)
}
