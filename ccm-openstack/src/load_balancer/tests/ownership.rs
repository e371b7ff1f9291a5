//! What a record proves, and what becomes of a load balancer that Services share.

use serde_json::json;

use super::{
    INTERNAL, check,
    fixture::{Case, NAME, UID, case},
};

const GUEST: &str = "kube_service_k_a_b";
const LEGACY: &str = "a0123456789abcdef0123456789abcde";
const CREATE: &str = "create load balancer N on subnet b, provider amphora, TCP port 80";
const LEAVE: &str = "delete the pool of port 80; stop listening on port 80";

#[test]
fn each_proof_has_its_name_and_a_uid_outranks_the_mark() {
    let (ours, theirs) = ("ccm.internal/cluster=us", "ccm.internal/cluster=them");
    let (other_uid, foreign) = ("ccm.internal/service-uid=89", r#"Anothers(ClusterMark("them"))"#);
    let tagged = |tags: &[&str]| case().cloud(json!({"root": {"tags": tags}}));
    let format_1 = "Floating IP for Kubernetes external service default/web (0123-456-7) from cluster k";
    let with_uid = |case: Case| case.cloud(json!({"floating_ip": {"description": format_1}}));
    check(
        Case::ownership,
        [
            (tagged(&[NAME, theirs, UID]), "Ours(ServiceUid)"),
            (tagged(&[NAME, theirs, UID]).cluster("renamed"), "Ours(ServiceUid)"),
            (tagged(&[NAME, ours, other_uid]), "Ours(ClusterMark)"),
            (with_uid(tagged(&[NAME, theirs])), "Ours(FloatingIpUid)"),
            (tagged(&[NAME, theirs]).targeting_our_nodes(), "Ours(Members)"),
            // The annotation and the status come along with a copied manifest.
            (tagged(&[NAME, theirs]), foreign),
            // Another cluster has adopted it, which leaves our UID on the listener and the floating IP.
            (
                with_uid(tagged(&[NAME, theirs, other_uid]))
                    .cloud(json!({"listener": {"tags": [NAME, UID]}})),
                foreign,
            ),
            (case().unmarked(), "Ours(PublishedAddress)"),
            (case().unmarked().unserved().targeting_our_nodes(), "Ours(Members)"),
            (case().unmarked().unserved(), "Unproven"),
            (tagged(&[]).cloud(json!({"root": {"name": "a01234567"}})), "Ours(InTreeName)"),
        ],
    );
}

#[test]
fn a_record_alone_proves_nothing() {
    let forged = |name: &str| {
        let cloud = json!({"root": {"name": name, "tags": [name]}, "listener": {"tags": [name]}});
        let record = json!({"loadBalancer": "a", "name": name, "owner": true, "served": true});
        case().unserved().note("load-balancer-id", "a").record(record).cloud(cloud)
    };
    let other = "kube_service_other_default_web";
    check(Case::served, [(forged(NAME), "!ForeignLoadBalancer"), (forged(other), "!LoadBalancerNotShared")]);
    let former = forged(NAME).unserved().record(json!({"former": ["a"]}));
    let kept = "!LoadBalancerKept";
    check(Case::deleted, [(forged(NAME), kept), (forged(other), ""), (former, kept)]);

    assert_eq!(forged(NAME).targeting_our_nodes().served(), "");

    // A crash between two steps can leave a listener with no pool, and so with nothing that leads to our Nodes.
    let midway = forged(NAME).cloud(json!({"listener": {"default_pool_id": null}}));
    assert_eq!(midway.served(), "create the pool of port 80, ROUND_ROBIN");
}

#[test]
fn a_guest_leaves_when_it_loses_the_annotation_but_not_when_it_loses_the_record_too() {
    let tags = json!([GUEST, NAME]);
    let lost = || case().note("load-balancer-id", "").cloud(json!({"root": {"name": GUEST, "tags": tags}}));
    check(
        Case::served,
        [
            (lost(), ""),
            (lost().record(json!({"loadBalancer": "a", "unannotated": true})), ""),
            (lost().record(json!({"loadBalancer": "a"})), CREATE),
            // The tag may be that of a guest from another cluster of our name.
            (lost().unserved(), CREATE),
        ],
    );
    assert_eq!(lost().unserved().deleted(), "");
}

#[test]
fn the_last_guest_deletes_what_a_controller_made_or_says_why_not() {
    let purpose = "Kubernetes external service a/b from cluster k";
    let last = |name: &str, tags| {
        let root = json!({"name": name, "description": purpose, "tags": tags});
        case().cloud(
            json!({"root": root, "floating_ip": {"description": format!("Floating IP for {purpose}")}}),
        )
    };
    let (untag, foreign) =
        ("take our tags off load balancer a; !LoadBalancerKept", "ccm.internal/cluster=them");
    check(
        Case::deleted,
        [
            (last(LEGACY, json!([NAME])), "release floating IP 203.0.113.5; delete load balancer a"),
            (last(LEGACY, json!([NAME])).cloud(json!({"listener": {"tags": []}})), untag),
            (last("production", json!([NAME])), &format!("{LEAVE}; {untag}")),
            (
                last("production", json!([NAME, "ccm.internal/cluster=us"])),
                &format!("{LEAVE}; tag load balancer a with ccm.internal/cluster=us; !LoadBalancerKept"),
            ),
            (
                last(GUEST, json!([NAME, foreign])),
                &format!("{LEAVE}; tag load balancer a with {foreign}; !LoadBalancerKept"),
            ),
        ],
    );
}

#[test]
fn an_in_tree_owner_passes_on_keep_floatingip() {
    let cloud = json!({"root": {"name": "a01234567", "tags": [GUEST]}, "listener": {"tags": []}});
    assert_eq!(
        case().note("keep-floatingip", "true").cloud(cloud).deleted(),
        format!("{LEAVE}; tag load balancer a with {GUEST} ccm.internal/keep-floating-ip")
    );
}

#[test]
fn an_owner_that_returns_as_an_internal_service_is_not_exposed() {
    let root = json!({"tags": [GUEST, "ccm.internal/cluster=us"]});
    let back =
        case().unserved().cloud(json!({"root": root, "listener": {"tags": [GUEST], "protocol_port": 81}}));
    assert!(back.served().ends_with("listen on port 80"), "{}", back.served());
    assert_eq!(back.note(INTERNAL, "true").served(), "!LoadBalancerNotShared");
}

#[test]
fn a_vip_in_the_status_proves_nothing_by_itself() {
    let named = |name: &str| {
        let cloud = json!({"root": {"name": name, "tags": [name]}, "listener": {"tags": [name]}, "floating_ip": null});
        let internal = case().note(INTERNAL, "true").note("load-balancer-id", "");
        internal.publishing(json!({"ip": "10.0.0.100"})).cloud(cloud)
    };
    let (other, delete) = ("kube_service_other_default_web", "delete load balancer a");
    check(
        Case::served,
        [
            (named(NAME), "!ForeignLoadBalancer"),
            (named(other), "!ForeignLoadBalancer"),
            (named(NAME).targeting_our_nodes(), ""),
            (named(NAME).note("load-balancer-id", "a"), ""),
            (named(NAME).record(json!({"loadBalancer": "a"})), ""),
            (case().unmarked().note("load-balancer-id", ""), ""),
        ],
    );
    check(
        Case::deleted,
        [
            (named(NAME), "!LoadBalancerKept"),
            (named(other), ""),
            (named(NAME).targeting_our_nodes(), delete),
            (named(other).targeting_our_nodes(), delete),
        ],
    );
}

#[test]
fn one_that_has_lost_its_name_is_not_doubled() {
    let renamed = || {
        let cloud = json!({"root": {"name": "production", "tags": []}, "listener": {"tags": []}});
        case().note("load-balancer-id", "").cloud(cloud)
    };
    let recorded = || renamed().unserved().record(json!({"loadBalancer": "a", "owner": true}));
    let internal = || renamed().publishing(json!({"ip": "10.0.0.100"}));
    let (refused, kept) = ("!ForeignLoadBalancer", "!LoadBalancerKept");
    check(
        Case::served,
        [
            (renamed(), refused),
            (recorded(), refused),
            // A port was added after the takeover, so its listener has a tag.
            (recorded().cloud(json!({"listener": {"tags": [NAME]}})).targeting_our_nodes(), refused),
            (internal().targeting_our_nodes(), refused),
            // The same VIP on another network.
            (internal(), CREATE),
            // It was only ever a guest there.
            (renamed().record(json!({"loadBalancer": "a"})), CREATE),
            (recorded().cloud(json!({"root": {"provisioning_status": "PENDING_DELETE"}})), CREATE),
        ],
    );
    check(Case::deleted, [(renamed(), kept), (recorded(), kept), (internal(), "")]);
}

#[test]
fn a_service_without_the_annotation_takes_turns_on_the_load_balancer_in_its_record() {
    let record = || json!({"loadBalancer": "b"});
    check(
        Case::lane,
        [(case().record(record()), "a"), (case().unserved().record(record()), "b"), (case().unserved(), "")],
    );
}
