//! The DaemonSet of a Service, and where its pods go.

use anyhow::Result;
use ccm_tests::harness::{Sandbox, Suite, node, service};
use ccm_tests::servicelb::{CLEANUP_FINALIZER, World, daemon_set_name, key};
use ccm_tests::suite;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{Namespace, ServiceAccount, ServiceSpec};
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, from_value, json};

use super::{assert_says, dual_stack, local, pod_spec, set_pool};

pub(super) fn suite() -> Suite {
    suite![
        a_new_daemon_set_is_the_one_that_k3s_would_make,
        the_file_and_the_flags_set_up_rke2_in_a_namespace_of_its_own,
        a_bad_configuration_stops_the_start_and_names_its_place,
        placement_follows_the_labels_of_nodes_and_services,
        annotations_shape_the_pods_and_a_bad_one_leaves_them_running,
        a_daemon_set_that_is_edited_or_deleted_by_hand_is_restored,
    ]
}

async fn a_new_daemon_set_is_the_one_that_k3s_would_make(sandbox: Sandbox) -> Result<()> {
    let world = World::without_pods(&sandbox).await?;
    let _daemon = world.ccm().start()?;
    world.cluster.add_service(service("classed").ports([82]).class("example.com/other")).await?;
    let ipv6_first = |spec: &mut ServiceSpec| spec.ip_families = Some(vec!["IPv6".into(), "IPv4".into()]);
    let fixtures = [
        ("web", service("web").ports([443, 80])),
        (
            "shop/dns",
            dual_stack(service("shop/dns")).spec(ipv6_first).ports([53]).port("UDP", 53).port("SCTP", 9),
        ),
        ("near", local(service("near")).ports([81])),
    ];
    for (name, fixture) in fixtures {
        let created = world.cluster.add_service(fixture).await?;
        let mut ours = world.daemon_set(name).await?;
        ours["metadata"]["annotations"].as_object_mut().map(|all| all.remove("ccm.internal/template"));
        let affinity = ours["spec"]["template"]["spec"].as_object_mut().and_then(|it| it.remove("affinity"));
        assert_says(affinity, &["kubernetes.io/os", "NotIn", "windows"]);
        let guard =
            ours["spec"]["template"]["spec"].as_object_mut().and_then(|it| it.remove("initContainers"));
        assert_eq!(guard.is_some(), name == "shop/dns");
        // The API server fills in the same defaults on both.
        let mut k3s: DaemonSet = from_value(world.k3s_daemon_set(&created))?;
        k3s.metadata.name = Some("as-k3s-makes-it".into());
        k3s.annotations_mut().remove("objectset.rio.cattle.io/applied");
        let k3s = json!(
            world.daemon_sets().create(&PostParams { dry_run: true, field_manager: None }, &k3s).await?
        );
        for part in ["/spec", "/metadata/labels", "/metadata/annotations", "/metadata/ownerReferences"] {
            assert_eq!(ours.pointer(part), k3s.pointer(part), "{name}: {part}");
        }
        assert_eq!(world.cluster.service(name).await?.finalizers(), [CLEANUP_FINALIZER]);
    }
    let hash = &world.daemon_set("web").await?["metadata"]["labels"]["objectset.rio.cattle.io/hash"];
    assert_eq!(hash, "277b9c740b41cdc1883778d24cae669063861153");
    let applied = world.cluster.wait_service_event("web", "AppliedDaemonSet").await?;
    assert_says(applied, &["kube-system/svclb-web-", "service-lb-controller"]);
    assert_eq!(world.all_daemon_sets().await?.len(), 3, "none for the Service of another class");

    let long = format!("{}--{}", "a".repeat(46), "b".repeat(15));
    world.cluster.add_service(service(&long).ports([83])).await?;
    world.cluster.wait_service_event(&long, "AppliedDaemonSet").await.map(drop)
}

async fn the_file_and_the_flags_set_up_rke2_in_a_namespace_of_its_own(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox, 2).await?;
    let file = json!({
        "lbNamespace": "overridden", "lbImage": "mirror.example/klipper-lb:v0.4.17", "rootless": true,
        "lbDefaultPriorityClassName": "system-cluster-critical", "nodeEnabled": false, "fromALaterRelease": 1,
    });
    let file = sandbox.write("cloud-config.yaml", file.to_string())?;
    world.cluster.add_service(service("web")).await?;
    let flags = ["--program=rke2", "--svclb-namespace=edge", "--svclb-ip-mode=proxy"];
    let _daemon = world.ccm().arg(format!("--cloud-config={}", file.display())).args(flags).start()?;

    let served = world.wait_addresses("web", &["127.0.0.1"]).await?;
    assert_eq!(
        json!(served.status)["loadBalancer"]["ingress"],
        json!([world.cluster.stored_ingress("127.0.0.1", "Proxy")])
    );
    let daemon_set = world.daemon_set("web").await?;
    assert_eq!(daemon_set["metadata"]["namespace"], "edge");
    assert_eq!(daemon_set["metadata"]["labels"]["svccontroller.rke2.cattle.io/svcname"], "web");
    assert_eq!(pod_spec(&daemon_set)["priorityClassName"], "system-cluster-critical");
    assert_eq!(pod_spec(&daemon_set)["containers"][0]["image"], "mirror.example/klipper-lb:v0.4.17");
    let namespace = Api::<Namespace>::all(world.cluster.client()).get("edge").await?;
    assert_eq!(namespace.labels()["pod-security.kubernetes.io/enforce"], "privileged");
    Api::<ServiceAccount>::namespaced(world.cluster.client(), "edge").get("svclb").await?;
    world.cluster.wait_leader("ccm-servicelb", 0).await.map(drop)
}

async fn a_bad_configuration_stops_the_start_and_names_its_place(sandbox: Sandbox) -> Result<()> {
    let world = World::without_pods(&sandbox).await?;
    let cases: [(_, &[&str]); 4] = [
        (sandbox.dir().join("absent.json"), &["absent.json", "No such file"]),
        (
            sandbox.write("comma.json", "{\n\"rootless\": true\n\"lbEnabled\": true}")?,
            &["comma.json", "line 2"],
        ),
        (
            sandbox.write("value.json", r#"{"lbEnabled": "perhaps"}"#)?,
            &["value.json", "lbEnabled", "perhaps"],
        ),
        (sandbox.write("idle.json", r#"{"lbEnabled": false, "nodeEnabled": false}"#)?, &["nothing to do"]),
    ];
    for (file, words) in cases {
        let exit = world.ccm().run(&[&format!("--cloud-config={}", file.display())]).await?;
        assert_says(exit.with_code(1)?.output(), words);
    }
    assert!(world.account.requests()?.is_empty());
    Ok(())
}

async fn placement_follows_the_labels_of_nodes_and_services(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox, 3).await?;
    let (cluster, all) = (&world.cluster, ["10.0.0.1", "10.0.0.2", "10.0.0.3"]);
    cluster.label_node("node-1", &key("lbpool"), Some("a")).await?;
    for pool in ["a", "b"] {
        cluster.label_node("node-2", &format!("lbpool.{}", key(pool)), Some("true")).await?;
    }
    let _daemon = world.ccm().start()?;
    cluster.add_service(service("web")).await?;
    world.wait_addresses("web", &all).await?;
    set_pool(&world, "web", Some("b")).await?;
    world.wait_addresses("web", &all[1..2]).await?;
    set_pool(&world, "web", Some("a")).await?;
    world.wait_addresses("web", &all[..2]).await?;

    // Any value but a false one turns opting in on, and the pool still holds.
    cluster.label_node("node-3", &key("enablelb"), Some("yes")).await?;
    super::assert_says(
        cluster.wait_not_ready("web", "NoNodeSelected").await?,
        &["Node node-3", "enablelb=yes"],
    );
    assert_eq!(world.daemon_set("web").await?["metadata"]["labels"][key("nodeselector")], "true");
    for name in ["node-3", "node-1"] {
        cluster.label_node(name, &key("enablelb"), Some("true")).await?;
    }
    world.wait_addresses("web", &all[..1]).await?;
    world.wait_running(1).await?;
    set_pool(&world, "web", None).await?;
    world.wait_addresses("web", &[all[0], all[2]]).await?;

    cluster.label_node("node-1", &key("enablelb"), None).await?;
    cluster.delete_node("node-3").await?;
    world.wait_addresses("web", &all[..2]).await?;
    assert_eq!(world.daemon_set("web").await?["metadata"]["labels"][key("nodeselector")], "false");
    Ok(())
}

async fn annotations_shape_the_pods_and_a_bad_one_leaves_them_running(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox, 1).await?;
    let (cluster, tolerations) = (&world.cluster, key("tolerations"));
    world.add_node(node("edge").taint("dedicated").address("InternalIP", "10.0.0.2")).await?;
    let _daemon = world.ccm().start()?;
    let ranges = ("service.beta.kubernetes.io/load-balancer-source-ranges", "192.0.2.9/24, 10.0.0.0/8");
    let fixture = service("web").annotation(&key("priorityclassname"), "").annotation(ranges.0, ranges.1);
    cluster.add_service(fixture.annotation(&tolerations, "- key: dedicated\r\n  value: true\r\n")).await?;
    world.wait_addresses("web", &["10.0.0.1", "10.0.0.2"]).await?;
    let made = world.daemon_set("web").await?;
    assert_eq!(pod_spec(&made)["priorityClassName"], Value::Null);
    assert_eq!(pod_spec(&made)["containers"][0]["env"][1]["value"], "10.0.0.0/8,192.0.2.0/24");

    cluster.annotate_service("web", &tolerations, Some("[{value: x}]")).await?;
    cluster.wait_not_ready("web", "InvalidAnnotation").await?;
    assert_says(
        cluster.wait_service_event("web", "SyncLoadBalancerFailed").await?,
        &[&tolerations, "has no key"],
    );
    cluster.delete_node("node-1").await?;
    world.wait_addresses("web", &["10.0.0.2"]).await?;

    // Only the API server knows that this one is wrong.
    cluster.annotate_service("web", &tolerations, Some("[{key: 'no blanks'}]")).await?;
    assert_says(cluster.wait_not_ready("web", "KubernetesRefused").await?, &["no blanks"]);
    assert_eq!(world.daemon_set("web").await?["spec"], made["spec"]);
    let applied = cluster.wait_service_event("web", "AppliedDaemonSet").await?;
    assert_eq!(applied.count, Some(1), "a failed write is not announced");

    let fixed = json!({&tolerations: "[{operator: Exists}]", key("priorityclassname"): null});
    cluster.patch_service("web", json!({"metadata": {"annotations": fixed}})).await?;
    world
        .wait_daemon_set("web", "at the default priority", |it| {
            pod_spec(it)["priorityClassName"] == "system-node-critical"
        })
        .await?;
    cluster.wait_ready("web").await.map(drop)
}

async fn a_daemon_set_that_is_edited_or_deleted_by_hand_is_restored(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox, 1).await?;
    let _daemon = world.ccm().start()?;
    let name = daemon_set_name(&world.cluster.add_service(service("web")).await?);
    let made = world.daemon_set("web").await?;
    let is_restored =
        |it: &Value| it["spec"] == made["spec"] && it["metadata"]["labels"] == made["metadata"]["labels"];
    let edits = [
        json!({"spec": {"template": {"spec": {"nodeSelector": {"nowhere": "true"}, "priorityClassName": null}}}}),
        json!({"spec": {"template": {"spec": {"containers": [{"name": "lb-tcp-80", "image": "busybox"}]}}}}),
        // It then leaves the watch, as if it were deleted.
        json!({"metadata": {"labels": {key("svcname"): null}}}),
    ];
    for edit in edits {
        world.cluster.wait_ready("web").await?;
        world.daemon_sets().patch(&name, &PatchParams::default(), &Patch::Strategic(edit)).await?;
        world.wait_daemon_set("web", "restored", is_restored).await?;
    }
    world.daemon_sets().delete(&name, &DeleteParams::background()).await?;
    world.wait_daemon_set("web", "made again", is_restored).await?;
    world.cluster.wait_service_event("web", "DriftRepaired").await.map(drop)
}
