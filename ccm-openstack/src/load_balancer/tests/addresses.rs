//! Which floating IP is attached, when there are several.

use serde_json::json;

use super::{
    INTERNAL, check,
    fixture::{Case, NAME, case},
};

fn asking() -> Case {
    case().spec(json!({"loadBalancerIP": "203.0.113.6"}))
}

fn detached(case: Case) -> Case {
    case.cloud(json!({"floating_ip": null})).spare(5, json!({}))
}

const RESTORE: &str = "attach floating IP 203.0.113.5";
const SWAP: &str = "attach floating IP 203.0.113.6 in place of 203.0.113.5";

#[test]
fn a_move_that_was_cut_short_gets_the_old_address_back_first() {
    let elsewhere = || json!({"floating_network_id": "other"});
    check(
        Case::served,
        [
            (asking().spare(6, json!({})), SWAP),
            (detached(asking()).spare(6, json!({})), RESTORE),
            (detached(asking()).spare(6, json!({"port_id": "taken"})), RESTORE),
            (detached(asking()), RESTORE),
            (asking().spare(6, elsewhere()), "!FloatingIPUnavailable"),
            (detached(asking()).spare(6, elsewhere()), SWAP),
        ],
    );
}

#[test]
fn an_address_that_the_go_controller_ignored_stays_ignored_while_the_published_one_exists() {
    let stale = || asking().spare(6, json!({"floating_network_id": "other"}));
    let record = |id| json!({"loadBalancer": id, "inherited": {"loadBalancerIp": "203.0.113.6"}});
    check(
        Case::served,
        [
            (detached(stale()).unmarked().targeting_our_nodes().record(record("a")), RESTORE),
            // The load balancer has been made again.
            (detached(stale()).record(record("0")), RESTORE),
            (stale().record(record("0")), "!LoadBalancerIPIgnored"),
            (
                stale().cloud(json!({"floating_ip": null})).record(record("a")),
                "attach floating IP 203.0.113.6",
            ),
        ],
    );
}

#[test]
fn a_takeover_leaves_an_internal_service_the_floating_ip_that_it_was_given_by_hand() {
    let internal = || case().note(INTERNAL, "true").cloud(json!({"floating_ip": {"description": ""}}));
    let by_hand = || internal().publishing(json!({"ip": "10.0.0.100"}));
    let detach = "detach floating IP 203.0.113.5, which stays allocated";
    check(
        Case::served,
        [
            (by_hand().unmarked(), "!FloatingIPKept"),
            (
                by_hand().unmarked().record(json!({"loadBalancer": "a", "inherited": {"exposed": true}})),
                "!FloatingIPKept",
            ),
            (by_hand().unmarked().record(json!({"loadBalancer": "a"})), detach),
            (by_hand().tagged_internal(), detach),
            (internal().unmarked(), detach),
        ],
    );
    assert_eq!(by_hand().unmarked().ingress(), json!([{"ip": "10.0.0.100", "ipMode": "VIP"}]));
}

#[test]
fn a_record_releases_no_floating_ip_of_another_cluster() {
    let left = |cluster: &str| {
        let description =
            format!("Floating IP for Kubernetes external service default/web from cluster {cluster}");
        case().record(json!({"floatingIps": ["203.0.113.6"]})).spare(6, json!({ "description": description }))
    };
    let release = "release floating IP 203.0.113.6";
    check(Case::served, [(left("k"), release), (left("other"), "")]);
    check(Case::deleted, [(left("k").fresh(), release), (left("other").fresh(), "")]);
}

#[test]
fn a_lost_allocation_is_released_although_its_description_was_cut() {
    let cluster = "c".repeat(200);
    let mut description = format!(
        "Floating IP for Kubernetes external service default/web (0123-456-7) from cluster {cluster}"
    );
    description.truncate(255);
    let lost = |number| {
        let case = case().cluster(&cluster).fresh().record(json!({ "allocation": number }));
        case.spare(6, json!({ "description": description }))
    };
    check(Case::deleted, [(lost(7), "release floating IP 203.0.113.6"), (lost(8), "")]);
}

#[test]
fn a_floating_ip_that_was_attached_by_hand_stays_out_of_an_internal_services_status() {
    let (other, mark) = ("kube_service_k_a_b", "ccm.internal/cluster=us");
    let shared = |name| {
        case().note(INTERNAL, "true").cloud(json!({"root": {"name": name, "tags": [NAME, other, mark]}}))
    };
    for case in [shared(NAME), shared(other), case().note(INTERNAL, "True")] {
        for address in ["10.0.0.100", "203.0.113.5"] {
            let ingress = case.clone().publishing(json!({ "ip": address })).ingress();
            assert_eq!(ingress, json!([{"ip": address, "ipMode": "VIP"}]));
        }
    }
}
