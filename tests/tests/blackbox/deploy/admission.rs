//! The chart's admission policies, in a real API server.

use anyhow::{Context, Result, ensure};
use ccm_tests::harness::{Cluster, Sandbox, ServiceFacts, ServiceFixture, Suite, eventually, node, service};
use ccm_tests::servicelb::World;
use k8s_openapi::api::core::v1::Service;
use kube::Api;
use kube::api::{Patch, PatchParams, PostParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::json;

use super::Rendered;

pub(super) fn suite() -> Suite {
    ccm_tests::suite![
        the_policy_refuses_the_ports_that_the_daemon_reserves,
        the_policy_reads_a_list_as_the_daemon_does_and_lets_a_holder_be,
        the_built_in_servicelb_cannot_clear_the_addresses_of_our_class,
    ]
}

/// Returns the daemon's flags.
async fn install_policies(sandbox: &Sandbox, cluster: &Cluster, values: &str) -> Result<Vec<String>> {
    let rendered = Rendered::from(sandbox, values).await?;
    let is_policy =
        |kind: Option<&str>| kind.is_some_and(|kind| kind.starts_with("ValidatingAdmissionPolicy"));
    for object in rendered.0.iter().filter(|object| is_policy(object["kind"].as_str())) {
        cluster.apply(object).await?;
    }
    rendered.args()
}

async fn is_refused(cluster: &Cluster, service: ServiceFixture) -> Result<bool> {
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    match cluster.services("default").create(&dry_run, &service.into()).await {
        Err(kube::Error::Api(status)) if status.message.contains("is reserved") => Ok(true),
        other => Ok(other.map(|_| false)?),
    }
}

async fn wait_refused(cluster: &Cluster, port: u16) -> Result<()> {
    eventually("the policy to take effect", async || {
        is_refused(cluster, service("probe").ports([port])).await?.then_some(()).context("it admits")
    })
    .await
}

async fn the_policy_refuses_the_ports_that_the_daemon_reserves(sandbox: Sandbox) -> Result<()> {
    let world = World::on(&sandbox, sandbox.own_cluster().await?).await?;
    world.add_node(node("a").address("InternalIP", "10.0.0.1")).await?;
    let tcp = [22, 80, 179, 443, 2379, 2380, 4789, 6443, 8080, 9345, 10250, 10256].map(|port| ("TCP", port));
    let udp = [22, 53, 443, 4789, 8472, 51820, 51821].map(|port| ("UDP", port));
    let on = |name: &str, (protocol, port)| service(name).ports([]).port(protocol, port);
    let name = |(protocol, port): (&str, u16)| format!("{}-{port}", protocol.to_lowercase());
    for port in tcp.into_iter().chain(udp) {
        world.cluster.add_service(on(&name(port), port)).await?;
    }
    let values = "{provider: servicelb, admissionPolicy: {reservedPorts: true}, args: {program: RKE2, svclb-mode: direct}}";
    let flags = install_policies(&sandbox, &world.cluster, values).await?;
    let _daemon = world.ccm().args(flags.into_iter().filter(|it| !it.contains("metrics"))).start()?;
    wait_refused(&world.cluster, 22).await?;

    let mut refused = 0;
    for port in tcp.into_iter().chain(udp) {
        if is_refused(&world.cluster, on("new", port)).await? {
            refused += 1;
            world.cluster.wait_not_ready(&name(port), "PortReserved").await?;
        } else {
            world.wait_addresses(&name(port), &["10.0.0.1"]).await?;
        }
    }
    assert_eq!(refused, 14);
    let with_pods = service("new").ports([443]).annotation("ccm.internal/svclb-mode", "pods");
    assert!(!is_refused(&world.cluster, with_pods).await?);
    Ok(())
}

async fn the_policy_reads_a_list_as_the_daemon_does_and_lets_a_holder_be(sandbox: Sandbox) -> Result<()> {
    let cluster = sandbox.own_cluster().await?;
    cluster.add_service(service("git").ports([2222])).await?;
    let values = "{provider: servicelb, admissionPolicy: {reservedPorts: true}, args: {reserved-ports: ' 2222, 53/udp,09000'}}";
    install_policies(&sandbox, &cluster, values).await?;
    wait_refused(&cluster, 2222).await?;
    let cases = [
        (service("new").port("UDP", 53), true),
        (service("new").ports([22, 53]), false),
        (service("new").ports([2222]).class("example.com/other"), false),
        (service("new").ports([2222]).spec(|spec| spec.type_ = Some("ClusterIP".into())), false),
    ];
    for (service, expected) in cases {
        assert_eq!(is_refused(&cluster, service.clone()).await?, expected, "{service:?}");
    }

    let with = |port: u16| json!({"spec": {"ports": [{"name": "git", "port": 2222}, {"name": "more", "port": port}]}});
    cluster.patch_service("git", with(81)).await?;
    let refusal = cluster.patch_service("git", with(9000)).await.err().context("the edit is admitted")?;
    assert!(format!("{refusal:#}").contains("port 9000/TCP is reserved"), "{refusal:#}");
    Ok(())
}

/// k3s's `updateStatus` (pkg/cloudprovider/servicelb.go) looks at a Service's type, and not at its class.
async fn the_built_in_servicelb_cannot_clear_the_addresses_of_our_class(sandbox: Sandbox) -> Result<()> {
    let cluster = sandbox.own_cluster().await?;
    let values = "{provider: servicelb, admissionPolicy: {protectClass: true}, \
        args: {svclb-mode: direct, load-balancer-class: example.com/direct, serve-classless: false}}";
    install_policies(&sandbox, &cluster, values).await?;
    let kubeconfig = Kubeconfig::read_from(cluster.admin_kubeconfig())?;
    let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    config.auth_info.impersonate = Some("k3s-cloud-controller-manager".into());
    config.auth_info.impersonate_groups = Some(vec!["system:masters".into()]);
    let as_k3s = Api::<Service>::namespaced(config.try_into()?, "default");
    let clear = async |name: &str| {
        cluster
            .patch_service_status(
                name,
                json!({"status": {"loadBalancer": {"ingress": [{"ip": "10.0.0.1"}]}}}),
            )
            .await?;
        let patch = Patch::Strategic(json!({"status": {"loadBalancer": {"ingress": null}}}));
        anyhow::Ok(as_k3s.patch_status(name, &PatchParams::default(), &patch).await)
    };

    cluster.add_service(service("ours").class("example.com/direct")).await?;
    eventually("the policy to take effect", async || {
        let outcome = clear("ours").await?;
        ensure!(
            outcome.as_ref().is_err_and(|it| it.to_string().contains("managed by ccm-servicelb")),
            "{outcome:?}"
        );
        Ok(())
    })
    .await?;
    assert_eq!(cluster.service("ours").await?.ingress(), ["10.0.0.1"]);
    cluster.add_service(service("theirs")).await?;
    assert_eq!(clear("theirs").await??.ingress(), [""; 0]);
    Ok(())
}
