//! The chart grants what a daemon asks for and no more, and the Go controllers' roles hold all of that.

use std::collections::BTreeSet;

use anyhow::Result;
use ccm_tests::harness::{Cluster, Launch, Sandbox, Suite, rules_of};
use ccm_tests::{hcloud, openstack, servicelb};
use k8s_openapi::api::rbac::v1::PolicyRule;
use serde::Deserialize;

use super::Rendered;

pub(super) fn suite() -> Suite {
    ccm_tests::suite![
        hcloud_gets_what_its_controllers_need,
        openstack_gets_what_its_controllers_need,
        servicelb_gets_what_its_controllers_need,
        an_image_swap_needs_no_new_right,
    ]
}

/// Each as `plan` spells it: `list nodes`, `get leases.coordination.k8s.io`.
fn rights(rules: &[PolicyRule]) -> BTreeSet<String> {
    let mut rights = BTreeSet::new();
    for rule in rules {
        for group in rule.api_groups.iter().flatten() {
            let group = if group.is_empty() { String::new() } else { format!(".{group}") };
            for resource in rule.resources.iter().flatten() {
                rights.extend(rule.verbs.iter().map(|verb| format!("{verb} {resource}{group}")));
            }
        }
    }
    rights
}

/// `plan` is content with the chart's rights, and without any it misses each one, in that very scope.
async fn check(sandbox: &Sandbox, cluster: &Cluster, daemon: Launch, values: &str) -> Result<()> {
    let rendered = Rendered::from(sandbox, values).await?;
    let (mut rules, mut scoped) = (Vec::new(), Vec::new());
    for role in rendered.0.iter().filter(|object| object["rules"].is_array()) {
        let own = Vec::<PolicyRule>::deserialize(&role["rules"])?;
        let scope = role["metadata"]["namespace"].as_str().map(|it| format!(" in namespace {it}"));
        scoped.extend(rights(&own).into_iter().map(|right| right + scope.as_deref().unwrap_or_default()));
        rules.extend(own);
    }
    let daemon = daemon.args(rendered.args()?);

    let granted = daemon.clone().account(&cluster.account_with(rules).await?).run(&["plan"]).await?;
    assert!(matches!(granted.code, Some(0 | 2)), "{values}: {}", granted.output());

    for watched in ["nodes", "services", "pods", "daemonsets", "endpointslices", "configmaps"] {
        cluster.expect_forbidden(watched);
    }
    let refused = daemon.account(&cluster.account_with(Vec::new()).await?).run(&["plan"]).await?;
    let said = refused.with_code(1)?.output();
    // The daemon does without this one, and then cannot see kubeadm's kube-proxy mode.
    for right in scoped.into_iter().filter(|right| right != "get configmaps") {
        let mut rests = said.split(&right).skip(1);
        let is_named = rests.any(|rest| !rest.starts_with('/') && !rest.starts_with(" in namespace"));
        assert!(is_named, "{values}: the daemon does not ask to {right}:\n{said}");
    }
    Ok(())
}

async fn hcloud_gets_what_its_controllers_need(sandbox: Sandbox) -> Result<()> {
    let world = hcloud::World::new(&sandbox).await?;
    for args in [
        "{}",
        "{controllers: '*,-cloud-node,-cloud-node-lifecycle', leader-elect: false}",
        "{controllers: '-Service-LB-Controller, service, cloud-node'}",
        "{controllers: cloud-node-lifecycle}",
        "{load-balancer-class: example.com/a, serve-classless: false}",
    ] {
        let values =
            format!("{{provider: hcloud, replicaCount: 1, networking: {{enabled: true}}, args: {args}}}");
        let daemon = world.ccm_with_defaults().env("HCLOUD_NETWORK", hcloud::NETWORK);
        check(&sandbox, &world.cluster, daemon, &values).await?;
    }
    Ok(())
}

async fn openstack_gets_what_its_controllers_need(sandbox: Sandbox) -> Result<()> {
    let (world, _cloud) = openstack::World::simulated(&sandbox).await?;
    world.cluster.add_node(openstack::master("master-1", 11)).await?;
    // The world names its own file.
    for args in ["{cloud-config: null}", "{cloud-config: null, controllers: node-load-balancer}"] {
        let values = format!("{{provider: openstack, args: {args}}}");
        check(&sandbox, &world.cluster, world.ccm_with_defaults(), &values).await?;
    }
    Ok(())
}

async fn servicelb_gets_what_its_controllers_need(sandbox: Sandbox) -> Result<()> {
    let world = servicelb::World::without_pods(&sandbox).await?;
    for args in ["{}", "{controllers: '*'}", "{controllers: cloud-node}", "{svclb-namespace: lb}"] {
        check(&sandbox, &world.cluster, world.ccm(), &format!("{{provider: servicelb, args: {args}}}"))
            .await?;
    }
    let direct = "{provider: servicelb, args: {svclb-mode: direct}, rbac: {daemonSets: false}}";
    check(&sandbox, &world.cluster, world.ccm(), direct).await?;
    let rendered = serde_json::to_string(&Rendered::from(&sandbox, direct).await?.0)?;
    assert!(!rendered.contains("daemonsets") && !rendered.contains("\"pods\""), "{rendered}");
    Ok(())
}

async fn an_image_swap_needs_no_new_right(_: Sandbox) -> Result<()> {
    // What the ClusterRoles of hccm 1.35 and OCCM 1.36 both allow, on the kinds that we use.
    let theirs: Vec<PolicyRule> = serde_yaml::from_str(
        "
- {apiGroups: [''], resources: [nodes], verbs: [get, list, watch, create, update, patch, delete]}
- {apiGroups: [''], resources: [services], verbs: [list, watch]}
- {apiGroups: [''], resources: [nodes/status, services/status], verbs: [patch]}
- {apiGroups: [''], resources: [events], verbs: [create, patch, update]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
",
    )?;
    for manifest in ["hcloud/rbac.yaml", "openstack/rbac.yaml"] {
        assert_eq!(&rights(&rules_of(manifest)?) - &rights(&theirs), BTreeSet::new(), "{manifest}");
    }
    Ok(())
}
