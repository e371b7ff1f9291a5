//! No port is open to more clients, or on more Nodes, than the Service has asked for.

use anyhow::Result;
use ccm_tests::harness::{Sandbox, ServiceFacts, ServiceFixture, Suite, node, service};
use ccm_tests::servicelb::{World, key};
use ccm_tests::suite;
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{assert_says, pod_spec};

pub(super) fn suite() -> Suite {
    suite![
        a_new_service_gets_no_pod_that_cannot_filter_its_sources,
        a_serving_service_that_cannot_be_filtered_goes_on_and_opens_no_port,
        a_filtering_image_is_not_replaced_by_one_that_cannot_filter,
        a_misspelt_key_opens_nothing_on_a_new_service,
        a_misspelt_key_widens_nothing_on_a_served_service,
    ]
}

const OLD_IMAGE: &str = "--svclb-image=rancher/klipper-lb:v0.3.5";
const UNENFORCED: &str = "SourceRangesIgnored";
const IGNORE: &str = "ccm.internal/ignore-source-ranges";
const RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";
const MISSPELT_RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-range";

fn allowing(name: &str, range: &str) -> ServiceFixture {
    service(name).spec(|spec| spec.load_balancer_source_ranges = Some(vec![range.into()]))
}

fn labelled(fixture: ServiceFixture, key: &str, value: &str) -> Service {
    let mut service = Service::from(fixture);
    service.labels_mut().insert(key.into(), value.into());
    service
}

fn containers(daemon_set: &Value) -> Vec<&str> {
    let containers = pod_spec(daemon_set)["containers"].as_array().into_iter().flatten();
    containers.filter_map(|container| container["name"].as_str()).collect()
}

async fn a_new_service_gets_no_pod_that_cannot_filter_its_sources(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox, 1).await?;
    let cluster = &world.cluster;
    for (name, port) in [("accepted", 80), ("upgraded", 81), ("deleted", 82)] {
        cluster.add_service(allowing(name, "198.51.100.0/24").ports([port])).await?;
    }
    let daemon = world.settled(&[OLD_IMAGE]).await?;
    assert_eq!(world.writes_to("daemonsets")?, [""; 0]);
    assert_says(cluster.wait_not_ready("accepted", UNENFORCED).await?, &["--svclb-image", IGNORE]);

    cluster.add_service(allowing("open", "0.0.0.0/0").ports([82])).await?;
    cluster.wait_ready("open").await?;
    cluster.delete_service("deleted").await?;
    cluster.wait_service_gone("deleted").await?;
    cluster.annotate_service("accepted", IGNORE, Some("true")).await?;
    assert_eq!(cluster.wait_ready("accepted").await?.ingress(), ["10.0.0.1"]);

    daemon.terminate().await?;
    let _daemon = world.ccm().arg("--svclb-image=rancher/klipper-lb:v0.4.17").start()?;
    assert_eq!(cluster.wait_ready("upgraded").await?.ingress(), ["10.0.0.1"]);
    Ok(())
}

async fn a_serving_service_that_cannot_be_filtered_goes_on_and_opens_no_port(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox, 1).await?;
    let cluster = &world.cluster;
    let _daemon = world.ccm().arg(OLD_IMAGE).start()?;
    cluster.add_service(service("web").ports([80, 81])).await?;
    cluster.wait_ready("web").await?;
    cluster.annotate_service("web", RANGES, Some("198.51.100.0/24")).await?;
    cluster.wait_not_ready("web", UNENFORCED).await?;
    world.wait_addresses("web", &["10.0.0.1"]).await?;

    let ports = json!([{"name": "tcp-80", "port": 80}, {"name": "tcp-82", "port": 82}]);
    cluster.patch_service("web", json!({"spec": {"ports": ports}})).await?;
    world.wait_daemon_set("web", "81 closed and 82 not opened", |it| containers(it) == ["lb-tcp-80"]).await?;
    world.add_node(node("added").address("InternalIP", "10.0.0.2")).await?;
    world.wait_addresses("web", &["10.0.0.1", "10.0.0.2"]).await?;
    assert_eq!(containers(&world.daemon_set("web").await?), ["lb-tcp-80"]);

    cluster.annotate_service("web", IGNORE, Some("true")).await?;
    world.wait_daemon_set("web", "82 opened", |it| containers(it) == ["lb-tcp-80", "lb-tcp-82"]).await?;
    cluster.wait_ready("web").await.map(drop)
}

async fn a_filtering_image_is_not_replaced_by_one_that_cannot_filter(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox, 1).await?;
    world.cluster.add_service(allowing("web", "198.51.100.0/24")).await?;
    let daemon = world.ccm().start()?;
    world.cluster.wait_ready("web").await?;
    daemon.terminate().await?;

    let _daemon = world.settled(&[OLD_IMAGE]).await?;
    assert_eq!(world.daemon_set("web").await?["metadata"]["generation"], 1);
    assert_says(world.cluster.wait_service_event("web", "ImageKept").await?, &["v0.4.17"]);
    assert_eq!(world.cluster.wait_ready("web").await?.ingress(), ["10.0.0.1"]);
    Ok(())
}

async fn a_misspelt_key_opens_nothing_on_a_new_service(sandbox: Sandbox) -> Result<()> {
    let world = World::without_pods(&sandbox).await?;
    let pool = key("lbpool");
    let cases: [(Service, &str); 5] = [
        (service("ranges").annotation(MISSPELT_RANGES, "198.51.100.0/24").into(), RANGES),
        (labelled(service("pool").ports([81]), &key("lb-pool"), "inner"), &pool),
        (labelled(service("program").ports([82]), "svccontroller.rke2.cattle.io/lbpool", "inner"), &pool),
        (service("annotated").ports([83]).annotation(&pool, "inner").into(), "label"),
        (
            service("taints")
                .ports([84])
                .annotation(&key("tolerations"), "[{kye: edge, operator: Exists}]")
                .into(),
            "kye",
        ),
    ];
    for (service, _) in &cases {
        world.cluster.add_service(service.clone()).await?;
    }
    let _daemon = world.settled(&[]).await?;
    assert_eq!(world.writes_to("daemonsets")?, [""; 0]);
    for (service, advice) in &cases {
        assert_says(world.cluster.wait_not_ready(&service.name_any(), "InvalidAnnotation").await?, &[advice]);
    }

    world.cluster.replace_service(labelled(service("pool").ports([81]), &pool, "inner")).await?;
    assert_says(&pod_spec(&world.daemon_set("pool").await?)["affinity"], &["inner"]);
    world.cluster.delete_service("ranges").await?;
    world.cluster.wait_service_gone("ranges").await
}

async fn a_misspelt_key_widens_nothing_on_a_served_service(sandbox: Sandbox) -> Result<()> {
    let world = World::without_pods(&sandbox).await?;
    let cluster = &world.cluster;
    cluster.add_node(node("edge").label(&key("enablelb"), "true")).await?;
    cluster.add_service(service("ranges").annotation(RANGES, "198.51.100.0/24")).await?;
    cluster.add_service(labelled(service("pool").ports([81]), &key("lbpool"), "inner")).await?;
    cluster.add_service(service("plain").ports([82])).await?;
    let daemon = world.settled(&[]).await?;
    let before = world.writes_to("daemonsets")?;

    cluster.replace_service(service("ranges").annotation(MISSPELT_RANGES, "198.51.100.0/24")).await?;
    cluster.replace_service(labelled(service("pool").ports([81]), &key("lbpol"), "inner")).await?;
    let relabelled = json!({key("enablelb"): null, key("enable-lb"): "true"});
    cluster.patch_node("edge", json!({"metadata": {"labels": relabelled}})).await?;
    daemon.wait_resyncs("service", 3).await?;
    assert_eq!(world.writes_to("daemonsets")?, before);
    assert_says(cluster.wait_not_ready("plain", "InvalidAnnotation").await?, &["Node edge", "enable-lb"]);

    cluster.label_node("edge", &key("enable-lb"), None).await?;
    world
        .wait_daemon_set("plain", "on every Node", |it| pod_spec(it)["nodeSelector"].is_null())
        .await
        .map(drop)
}
