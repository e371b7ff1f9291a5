//! Tables of what is read and what is planned.

mod addresses;
mod fixture;
mod ownership;
mod properties;

use fixture::{Case, NAME, case};
use serde_json::json;

use super::annotations::INTERNAL;
use ccm_core::service::SOURCE_RANGES;

const TAG: &str = "tag load balancer a with N ccm.internal/cluster=us ccm.internal/service-uid=0123-4567";
const RETAIN: &str = "put the cluster mark on floating IP 203.0.113.5, which stays allocated";

#[track_caller]
fn check<const N: usize>(outcome: fn(&Case) -> String, rows: [(Case, &str); N]) {
    let (got, expected): (Vec<_>, Vec<_>) =
        rows.iter().map(|(case, expected)| (outcome(case), *expected)).unzip();
    let wrong: Vec<_> =
        got.iter().zip(expected).enumerate().filter(|(_, (got, expected))| got != expected).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn what_cannot_be_read_is_named_and_falls_back_only_where_that_is_safe() {
    let fatal = [
        ("class", "missing"),
        ("subnet-id", "nodes"),
        ("load-balancer-id", "../pools"),
        ("floating-subnet", "~("),
        ("node-selector", "a in (b)"),
        ("hostname", "10.0.0.1"),
        ("default-tls-container-ref", "my-certificate"),
        (SOURCE_RANGES, "10.0.0.0/8, office"),
    ];
    for (name, value) in fatal {
        let problem = case().note(name, value).wanted().unwrap_err();
        assert!(problem.to_string().contains(name), "{problem}");
    }
    let lenient = [
        ("x-forwarded-for", "True"),
        ("proxy-protocol", "v3"),
        ("enable-health-monitor", "yes"),
        ("connection-limit", "-2"),
        ("timeout-client-data", "5s"),
        ("health-monitor-max-retries", "11"),
        (INTERNAL, "TRUE"),
    ];
    for (name, value) in lenient {
        let case = case().note(name, value);
        assert_eq!(case.served(), "!InvalidAnnotation", "{name}");
        assert!(case.wanted().unwrap().notices[0].message.contains(name), "{name}");
    }
    let keeping = case().note("keep-floatingip", "1").served();
    assert_eq!(keeping, format!("{TAG} ccm.internal/keep-floating-ip; !InvalidAnnotation"));
    assert!(case().note("proxy-protocol", "v2").note("x-forwarded-for", "true").wanted().is_err());
    assert!(
        case().note("default-tls-container-ref", "mine").keys("container-store = external").wanted().is_ok()
    );
}

#[test]
fn class_annotation_and_key_take_turns_as_in_the_go_controller() {
    let keys = "subnet-id = 1\nfloating-network-id = 1\nfloating-subnet = key\n\
                [LoadBalancerClass \"x\"]\nsubnet-id = 3\nfloating-network-id = 3\nmember-subnet-id = 3";
    let noted = || {
        case()
            .keys(keys)
            .note("subnet-id", " 2\n")
            .note("floating-network-id", "'2'")
            .note("floating-subnet-tags", "t")
    };
    let places = |case: &Case| {
        let placement = case.wanted().unwrap().placement;
        let [vip, members, floating] =
            [placement.subnet, placement.member_subnet, placement.floating_network].map(Option::unwrap);
        format!("{vip} {members} {floating} {}", placement.floating_subnet)
    };
    check(
        places,
        [
            (case().keys(keys), "1 1 1 floating-subnet"),
            (noted(), "2 1 2 floating-subnet-tags"),
            (noted().note("class", "x"), "3 3 3 floating-subnet-tags"),
            (
                noted().note("class", "x").note(INTERNAL, "true").note("member-subnet-id", "2"),
                "2 2 3 floating-subnet-tags",
            ),
        ],
    );
}

#[test]
fn members_are_the_selected_nodes_at_their_first_address_of_the_first_family() {
    let addresses =
        |case: &Case| case.wanted().unwrap().nodes.iter().map(|it| it.address.to_string()).collect();
    check(
        addresses,
        [
            (case(), "10.0.0.1"),
            (case().spec(json!({"ipFamilies": ["IPv6", "IPv4"]})), "fd00::1"),
            (case().keys("node-selector = a=1, b"), ""),
            (case().keys("node-selector = b").note("node-selector", ""), "10.0.0.1"),
            (case().note("node-selector", " a= "), "10.0.0.1"),
            (case().note("node-selector", "a=2"), ""),
        ],
    );
}

#[test]
fn a_new_load_balancer_has_what_its_provider_takes_in_one_request() {
    let pool = |case: Case| case.fresh().request()["listeners"][0]["default_pool"].clone();
    let whole = pool(case().local());
    assert_eq!(
        [&whole["healthmonitor"]["type"], &whole["members"][0]["monitor_port"]],
        [&json!("HTTP"), &json!(31000)]
    );
    let ovn = || case().local().keys("lb-provider = ovn");
    assert_eq!(
        [&pool(ovn())["healthmonitor"], &pool(ovn())["lb_algorithm"]],
        [&json!(null), &json!("SOURCE_IP_PORT")]
    );
    assert_eq!(pool(ovn().version(27))["healthmonitor"]["type"], "TCP");
    let udp = || case().local().spec(json!({"ports": [{"port": 53, "protocol": "UDP", "nodePort": 30053}]}));
    assert_eq!(pool(udp().version(15))["healthmonitor"]["type"], "UDP-CONNECT");
    assert_eq!(pool(udp().note("proxy-protocol", "true"))["protocol"], "UDP");
    for keys in ["provider-requires-serial-api-calls", "lb-provider ="] {
        assert_eq!(pool(case().keys(keys)), json!(null), "{keys}");
    }
}

#[test]
fn a_dual_stack_service_gets_both_families_where_it_can() {
    let dual = || case().spec(json!({"ipFamilies": ["IPv4", "IPv6"]}));
    let request = dual().fresh().request();
    assert_eq!(request["additional_vips"], json!([{"subnet_id": "c"}]));
    assert_eq!(request["listeners"][0]["allowed_cidrs"], json!([]));
    let ranges = || json!({"loadBalancerSourceRanges": ["10.0.0.0/8", "fd00::/8"]});
    for (version, vips, allowed) in [
        (26, json!(null), json!(["10.0.0.0/8"])),
        (27, json!([{"subnet_id": "c"}]), json!(["10.0.0.0/8", "fd00::/8"])),
    ] {
        let request = dual().spec(ranges()).version(version).fresh().request();
        assert_eq!(
            [&request["additional_vips"], &request["listeners"][0]["allowed_cidrs"]],
            [&vips, &allowed]
        );
    }
    assert_eq!(dual().version(25).fresh().request()["additional_vips"], json!(null));
    assert_eq!(dual().served(), "!LoadBalancerSingleStack");
    let both = dual().cloud(json!({"root": {"additional_vips": [{"ip_address": "fd00::64"}]}}));
    check(
        Case::served,
        [
            (both.clone(), ""),
            (
                both.clone().spec(ranges()),
                r#"set the listener of port 80 to allowed_cidrs=["10.0.0.0/8"]; !LoadBalancerSourceRangesIgnored"#,
            ),
            (
                both.clone().record(json!({})).cloud(json!({"listener": {"allowed_cidrs": ["10.0.0.0/8"]}})),
                "set the listener of port 80 to allowed_cidrs=[]",
            ),
        ],
    );
    assert_eq!(
        both.ingress(),
        json!([{"ip": "203.0.113.5", "ipMode": "VIP"}, {"ip": "fd00::64", "ipMode": "VIP"}])
    );
}

#[test]
fn each_edit_has_its_steps() {
    let ranges = |list| json!({ "loadBalancerSourceRanges": list });
    let restricted = || case().cloud(json!({"listener": {"allowed_cidrs": ["10.0.0.0/8"]}}));
    check(
        Case::served,
        [
            (case(), ""),
            (case().note("timeout-tcp-inspect", "9"), "set the listener of port 80 to timeout_tcp_inspect=9"),
            (restricted().spec(ranges(json!([" 10.1.2.3/8"]))), ""),
            (restricted().record(json!({})), r#"set the listener of port 80 to allowed_cidrs=["0.0.0.0/0"]"#),
            (restricted().record(json!({"annotatedRanges": ["10.0.0.0/8"]})), "!SourceRangesKept"),
            (restricted(), "!SourceRangesKept"),
            (
                restricted().spec(ranges(json!(["10.0.0.0/8", "fd00::/8"]))),
                "!LoadBalancerSourceRangesIgnored",
            ),
            (restricted().spec(ranges(json!(["fd00::/8"]))), "!InvalidService"),
            (case().version(11).spec(ranges(json!(["10.0.0.0/8"]))), "!LoadBalancerSourceRangesIgnored"),
            (case().note("proxy-protocol", "v1"), "delete the pool of port 80"),
            (case().note("proxy-protocol", "v2").version(21), "!UnsupportedByProvider"),
            (case().note("x-forwarded-for", "true"), "delete the pool of port 80; stop listening on port 80"),
            (case().note("lb-method", "source_ip"), "set the pool of port 80 to enabled, SOURCE_IP"),
            (case().note("lb-method", "best").keys("lb-method = SOURCE_IP"), "!LoadBalancerLbMethodUnknown"),
            (
                case().spec(json!({"ports": [{"port": 80, "protocol": "UDP", "nodePort": 30080}]})),
                "listen on port 80/UDP",
            ),
            (
                case().spec(json!({"ports": [{"port": 80}]})),
                "change the members of port 80: remove n1 (10.0.0.1); !NoNodePort",
            ),
            (case().note("node-selector", "nobody"), "!NoNodeSelected; !NoNodeSelected"),
            (case().monitored(), "delete the monitor of port 80"),
            (case().local().note("enable-health-monitor", "false"), "!LoadBalancerUnmonitored"),
            (
                case().local().monitored(),
                "delete the monitor of port 80, to replace it; change the members of port 80: move the check of n1 \
             (10.0.0.1); monitor port 80 by HTTP /healthz",
            ),
            (case().ovn().local(), "monitor port 80 by TCP"),
            (case().ovn().note("x-forwarded-for", "true"), "!UnsupportedByProvider"),
            (
                case().ovn().local().monitored().spec(json!({"ports": [{"port": 81, "nodePort": 30081}]})),
                "!UnsafeOnOvn",
            ),
            (
                case()
                    .ovn()
                    .version(27)
                    .local()
                    .monitored()
                    .spec(json!({"ports": [{"port": 81, "nodePort": 30081}]})),
                "listen on port 81",
            ),
        ],
    );
}

#[test]
fn a_takeover_leaves_what_serves_as_it_is() {
    let taken = || case().unmarked();
    let https = json!({"ports": [{"port": 80, "nodePort": 30080, "appProtocol": "https"}]});
    let http = json!({"listener": {"protocol": "HTTP", "insert_headers": {"X-Forwarded-For": "true"}}, "pool": {"protocol": "HTTP"}});
    check(
        Case::served,
        [
            (taken().local(), "!LoadBalancerUnmonitored"),
            (taken().local().monitored().keys("create-monitor"), ""),
            (taken().spec(json!({"sessionAffinity": "ClientIP"})), ""),
            (
                case().spec(json!({"sessionAffinity": "ClientIP"})),
                "set the pool of port 80 to enabled, ROUND_ROBIN, with session affinity",
            ),
            (taken().spec(json!({"loadBalancerIP": "203.0.113.6"})), "!LoadBalancerIPIgnored"),
            (taken().note("x-forwarded-for", "true").spec(https).cloud(http), ""),
            (taken().cloud(json!({"root": {"tags": []}, "listener": {"tags": []}})), ""),
        ],
    );
}

#[test]
fn the_floating_ip_changes_only_when_the_service_says_so() {
    let (bare, internal) =
        (|| case().cloud(json!({"floating_ip": null})), || case().tagged_internal().note(INTERNAL, "true"));
    let detach = "detach floating IP 203.0.113.5, which stays allocated";
    check(
        Case::served,
        [
            (bare(), "allocate a floating IP from network public"),
            (bare().tagged_internal().keys("internal-lb").note(INTERNAL, "false"), ""),
            (bare().tagged_internal(), "!LoadBalancerKeptInternal"),
            (bare().tagged_internal().note(INTERNAL, "false"), "allocate a floating IP from network public"),
            (bare().note(INTERNAL, "True"), "!InvalidAnnotation"),
            (bare().cloud(json!({"root": {"vip_address": "fd00::64"}})), "!LoadBalancerFloatingIPSkipped"),
            (internal(), "release floating IP 203.0.113.5"),
            (
                internal().note("keep-floatingip", "true"),
                &format!(
                    "{TAG} ccm.internal/internal ccm.internal/keep-floating-ip; {RETAIN}; {detach}; !FloatingIPRetained"
                ),
            ),
            (internal().cloud(json!({"floating_ip": {"description": "mine"}})), detach),
            (
                internal().cloud(json!({"root": {"tags": [NAME, "kube_service_k_default_guest"]}})),
                "!LoadBalancerNotShared",
            ),
        ],
    );
}

#[test]
fn a_name_or_an_annotation_alone_proves_nothing() {
    let foreign = || case().cloud(json!({"root": {"tags": [NAME, "ccm.internal/cluster=them"]}}));
    let create = "create load balancer N on subnet b, provider amphora, TCP port 80";
    let error = || json!({"root": {"provisioning_status": "ERROR"}, "floating_ip": null});
    check(
        Case::served,
        [
            (foreign(), "!ForeignLoadBalancer"),
            (foreign().note("load-balancer-id", ""), "!ForeignLoadBalancer"),
            (foreign().unserved(), create),
            (case().unmarked().unserved(), create),
            (case().unmarked().unserved().note("load-balancer-id", "a"), "!ForeignLoadBalancer"),
            (case().unserved().cloud(json!({"root": {"name": "a01234567", "tags": []}})), ""),
            (case().note("load-balancer-id", "b"), "!LoadBalancerNotFound"),
            (case().cloud(error()), "!LoadBalancerInError"),
            (
                case().unserved().cloud(error()),
                "delete load balancer a, which went to state ERROR and has never served",
            ),
        ],
    );
}

#[test]
fn an_owners_keep_floatingip_outlasts_it() {
    let (keep, owner) = ("ccm.internal/keep-floating-ip", "Kubernetes external service a/b from cluster k");
    let leaving =
        case().note("keep-floatingip", "true").cloud(json!({"root": {"tags": [NAME, "kube_service_k_a_b"]}}));
    assert!(leaving.deleted().ends_with(&format!("with kube_service_k_a_b {keep}")));
    let last_guest = |tags| {
        let root = json!({"name": "kube_service_k_a_b", "description": owner, "tags": tags});
        case()
            .cloud(json!({"root": root, "floating_ip": {"description": format!("Floating IP for {owner}")}}))
    };
    check(
        Case::deleted,
        [
            (last_guest(json!([NAME])), "release floating IP 203.0.113.5; delete load balancer a"),
            (
                last_guest(json!([NAME, keep])),
                &format!("{RETAIN}; delete load balancer a; !FloatingIPRetained"),
            ),
        ],
    );
}

#[test]
fn deletion_takes_what_is_the_services_and_nothing_else() {
    let (all, leave) = (
        "release floating IP 203.0.113.5; delete load balancer a",
        "delete the pool of port 80; stop listening on port 80",
    );
    let described = |text: &str| json!({"floating_ip": {"description": text}});
    check(
        Case::deleted,
        [
            (case(), all),
            (
                case()
                    .note("class", "missing")
                    .cloud(json!({"root": {"provisioning_status": "ERROR"}}))
                    .keys("cascade-delete = no"),
                all,
            ),
            (case().keys("cascade-delete = no"), &format!("{leave}; {all}")),
            (
                case().note("keep-floatingip", "yes"),
                &format!("{RETAIN}; delete load balancer a; !FloatingIPRetained"),
            ),
            (
                case().cloud(described(
                    "Floating IP for Kubernetes external service default/web2 from cluster k",
                )),
                "delete load balancer a",
            ),
            (case().cloud(json!({"root": {"provisioning_status": "PENDING_UPDATE"}})), "!Reconciling"),
            (
                case().cloud(json!({"root": {"tags": [NAME, "kube_service_k_a_b"]}})),
                &format!("{leave}; tag load balancer a with kube_service_k_a_b"),
            ),
            (
                case().cloud(json!({"root": {"name": "terraform", "tags": [NAME]}})),
                &format!("{leave}; take our tags off load balancer a"),
            ),
            (
                case().cloud(json!({"listener": {"tags": [], "protocol_port": 22}})),
                "tag load balancer a with ccm.internal/cluster=us; !LoadBalancerKept",
            ),
            (
                case().cloud(json!({"root": {"tags": [NAME, "ccm.internal/cluster=them"]}})),
                "!LoadBalancerKept",
            ),
            (
                case().cloud(
                    json!({"root": {"name": "kube_service_k_a_b", "tags": []}, "listener": {"tags": []}}),
                ),
                "",
            ),
            (case().unmarked().unserved(), ""),
        ],
    );
}
