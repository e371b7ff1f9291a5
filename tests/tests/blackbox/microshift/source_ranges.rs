//! OVN-Kubernetes enforces no source range, so a Service that has one is not published.

use anyhow::{Context, Result};
use ccm_tests::harness::{Sandbox, ServiceFacts, ServiceFixture, Suite, assert_mentions, service};
use ccm_tests::microshift::{BuiltIn, CLASS, NODE_IP, NODE_IPV6, Namespace, ROUTER, World, router};
use serde_json::json;

use super::{RESYNC, held};

pub(super) fn suite() -> Suite {
    ccm_tests::suite![
        a_new_restricted_service_gets_no_address_and_holds_no_port,
        a_serving_service_goes_on_not_ready_and_gains_no_address,
        the_manuals_rule_filters_what_passes_the_hosts_input_rules_by,
        beside_the_built_in_controller_only_our_class_can_be_kept_unpublished,
    ]
}

const UNENFORCED: &str = "SourceRangesNotEnforced";
const IGNORE: &str = "ccm.internal/ignore-source-ranges";
const RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";
const OFFICE: &str = "198.51.100.0/24";

fn allowing(name: &str, port: u16, range: &str) -> ServiceFixture {
    service(name).ports([port]).spec(|spec| spec.load_balancer_source_ranges = Some(vec![range.into()]))
}

async fn a_new_restricted_service_gets_no_address_and_holds_no_port(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let cluster = &world.cluster;
    let misspelt = RANGES.trim_end_matches('s');
    cluster.add_service(allowing("in-spec", 8080, OFFICE)).await?;
    cluster.add_service(service("annotated").ports([8081]).annotation(RANGES, OFFICE)).await?;
    cluster.add_service(service("misspelt").ports([8082]).annotation(misspelt, OFFICE)).await?;
    let mut restricted_router = router();
    restricted_router.spec.get_or_insert_default().load_balancer_source_ranges = Some(vec![OFFICE.into()]);
    cluster.add_service(restricted_router).await?;
    world.start(&["--mode=replace", RESYNC])?.wait_resyncs("service", 3).await?;
    for name in ["in-spec", "annotated", "misspelt", ROUTER] {
        assert_eq!(cluster.service(name).await?.ingress(), [""; 0], "{name}");
    }
    assert_mentions(&cluster.wait_not_ready("in-spec", UNENFORCED).await?.message, &[IGNORE]);
    world.wait_warning("annotated", UNENFORCED, "does not enforce").await?;
    assert_mentions(&cluster.wait_not_ready("misspelt", UNENFORCED).await?.message, &[RANGES]);

    world.serve(allowing("open", 8080, "0.0.0.0/0"), &[NODE_IP]).await?;
    world.serve(service("plain").ports([8082]), &[NODE_IP]).await?;
    cluster.annotate_service("annotated", IGNORE, Some("true")).await?;
    world.wait_served("annotated", &[NODE_IP]).await?;
    cluster.annotate_service("in-spec", IGNORE, Some("true")).await?;
    world.wait_refused("in-spec", &held(8080, "default/open")).await
}

async fn a_serving_service_goes_on_not_ready_and_gains_no_address(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let cluster = &world.cluster;
    let daemon = world.start(&["--mode=replace", RESYNC])?;
    world.serve(service("web").ports([8080]), &[NODE_IP]).await?;
    let spec = json!({"loadBalancerSourceRanges": [OFFICE], "ipFamilyPolicy": "RequireDualStack"});
    cluster.patch_service("web", json!({"spec": spec})).await?;
    world.ensure_quiet(&daemon).await?;
    assert_eq!(cluster.service("web").await?.ingress(), [NODE_IP]);
    assert_mentions(&cluster.wait_not_ready("web", UNENFORCED).await?.message, &["nftables", "firewalld"]);
    cluster.add_service(service("next").ports([8080])).await?;
    world.wait_refused("next", &held(8080, "default/web")).await?;

    cluster.annotate_service("web", IGNORE, Some("true")).await?;
    world.wait_served("web", &[NODE_IP, NODE_IPV6]).await.map(drop)
}

async fn beside_the_built_in_controller_only_our_class_can_be_kept_unpublished(
    sandbox: Sandbox,
) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let cluster = &world.cluster;
    let built_in = BuiltIn::start(cluster, NODE_IP);
    let daemon = world.start(&[RESYNC, "--load-balancer-class", CLASS])?;
    cluster.add_service(allowing("classless", 8080, OFFICE)).await?;
    cluster.add_service(allowing("classed", 8081, OFFICE).class(CLASS)).await?;
    cluster.wait_service("classless", "the node IP", |it| it.ingress() == [NODE_IP]).await?;
    world.ensure_quiet(&daemon).await?;
    assert_eq!(cluster.service("classed").await?.ingress(), [""; 0]);
    let message = cluster.wait_not_ready("classless", UNENFORCED).await?.message;
    assert_mentions(&message, &["MicroShift's own controller", "--load-balancer-class"]);
    assert_eq!(built_in.writes(), 1);
    Ok(())
}

/// OVN-Kubernetes translates a Service's address in `prerouting` and forwards the packet, which the first table imitates.
async fn the_manuals_rule_filters_what_passes_the_hosts_input_rules_by(sandbox: Sandbox) -> Result<()> {
    const HOST: &str = "
        table ip ovn {
            chain prerouting { type nat hook prerouting priority dstnat; ip daddr 192.0.2.10 tcp dport { 8080, 8081 } dnat to 10.42.0.5:80; }
        }
        table inet firewall {
            chain input { type filter hook input priority filter; policy drop; }
        }
    ";
    let host = Namespace::new(&sandbox).await?;
    let (client, pod) = (host.add_neighbour("br-ex").await?, host.add_neighbour("pods").await?);
    for (namespace, words) in [
        (&host, "address add 192.0.2.10/24 dev br-ex"),
        (&host, "address add 10.42.0.1/24 dev pods"),
        (&host, "route add default dev br-ex"),
        (&client, "address add 192.0.2.77/24 dev eth0"),
        (&client, "address add 198.51.100.7/32 dev eth0"),
        (&pod, "address add 10.42.0.5/24 dev eth0"),
        (&pod, "route add default via 10.42.0.1"),
    ] {
        namespace.ip(words).await?;
    }
    pod.listen("tcp", "10.42.0.5:80").await?;
    host.forward_with(HOST).await?;
    assert!(client.connects("192.0.2.77", "192.0.2.10:8080").await?, "the input rules keep it out");

    let manual = std::fs::read_to_string(ccm_tests::harness::workspace().join("docs/microshift.md"))?;
    let rules = manual.split("```nft").nth(1).and_then(|rest| rest.split("```").next());
    host.forward_with(rules.context("the manual has no rules")?).await?;
    assert!(!client.connects("192.0.2.77", "192.0.2.10:8080").await?);
    assert!(client.connects("198.51.100.7", "192.0.2.10:8080").await?);
    assert!(client.connects("192.0.2.77", "192.0.2.10:8081").await?, "another port is closed too");
    Ok(())
}
