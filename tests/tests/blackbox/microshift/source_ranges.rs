//! OVN-Kubernetes enforces no source range, so a Service that has one is not published.

use anyhow::Result;
use ccm_tests::harness::{Sandbox, ServiceFacts, ServiceFixture, Suite, assert_mentions, service};
use ccm_tests::microshift::{BuiltIn, CLASS, NODE_IP, NODE_IPV6, ROUTER, World, router};
use serde_json::json;

use super::{RESYNC, held};

pub(super) fn suite() -> Suite {
    ccm_tests::suite![
        a_new_restricted_service_gets_no_address_and_holds_no_port,
        a_serving_service_goes_on_not_ready_and_gains_no_address,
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
    cluster.wait_not_ready("web", UNENFORCED).await?;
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
