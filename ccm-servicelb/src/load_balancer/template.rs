//! The DaemonSet as k3s writes it, and which of its fields we manage.

use std::collections::BTreeMap;

use ccm_core::{ports, service::Family};
use k8s_openapi::{
    api::{
        apps::v1::{DaemonSet, DaemonSetSpec, DaemonSetUpdateStrategy, RollingUpdateDaemonSet},
        core::v1::{
            Affinity, Capabilities, Container, ContainerPort, EnvVar, EnvVarSource, NodeAffinity,
            NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, ObjectFieldSelector, PodSecurityContext,
            PodSpec, PodTemplateSpec, SecurityContext, Sysctl, Toleration,
        },
    },
    apimachinery::pkg::{
        apis::meta::v1::{LabelSelector, ObjectMeta},
        util::intstr::IntOrString,
    },
};
use kube::ResourceExt;
use serde::Serialize;
use sha1::{Digest, Sha1};

use super::{
    additions::{self, Additions},
    identify::Identity,
    parse::{Forwarder, Port},
};
use crate::{
    config::Config,
    names::{ACCOUNT, APP, IPV4_FORWARDING, IPV6_FORWARDING, Program},
};

const OBJECT_SET: &str = "objectset.rio.cattle.io";
/// k3s's packed copy of what it last wrote.
pub(super) const APPLIED: &str = "objectset.rio.cattle.io/applied";
/// On a DaemonSet whose template is ours: how it, or its Service's status, departs from what the Service asks for.
pub(super) const EXCEPTIONS: &str = "ccm.internal/exceptions";
pub(super) const HOST_IP: &str = "status.hostIP";
pub(super) const HOST_IPS: &str = "status.hostIPs";

/// A klipper-lb image. One whose tag is no version counts as current.
#[derive(Clone, Copy)]
pub(super) struct Image<'a>(pub(super) &'a str);

impl Image<'_> {
    pub(super) fn filters_sources(self) -> bool {
        !self.predates([0, 4, 0])
    }

    /// Older scripts split lists at blanks alone, and die on a comma.
    fn takes_commas(self) -> bool {
        !self.predates([0, 4, 5])
    }

    fn predates(self, release: [u32; 3]) -> bool {
        let tag =
            self.0.split('@').next().and_then(|name| name.rsplit_once("klipper-lb:v")).map(|(_, tag)| tag);
        let version =
            tag.map(|tag| tag.split(['.', '-']).take(3).map(str::parse).collect::<Result<Vec<u32>, _>>());
        matches!(version, Some(Ok(version)) if version[..] < release[..])
    }
}

pub(super) fn daemon_set(config: &Config, id: &Identity, forwarder: &Forwarder, image: Image) -> DaemonSet {
    let program = config.program;
    let owner =
        [(program.key("svcname"), id.name.clone()), (program.key("svcnamespace"), id.namespace.clone())];
    let app = [(APP.to_owned(), id.daemon_set.clone())];
    // With these, k3s finds the DaemonSet among its own when it takes over again.
    let object_set = [
        ("id", ""),
        ("owner-gvk", "/v1, Kind=Service"),
        ("owner-name", &id.name),
        ("owner-namespace", &id.namespace),
    ];
    let labels = [
        (program.key("nodeselector"), forwarder.opt_in.to_string()),
        (format!("{OBJECT_SET}/hash"), sha1(object_set.map(|(_, value)| value).concat())),
    ];
    DaemonSet {
        metadata: ObjectMeta {
            name: Some(id.daemon_set.clone()),
            namespace: Some(config.namespace.clone()),
            labels: Some(owner.clone().into_iter().chain(labels).collect()),
            annotations: Some(
                object_set.map(|(key, value)| (format!("{OBJECT_SET}/{key}"), value.into())).into(),
            ),
            ..ObjectMeta::default()
        },
        spec: Some(DaemonSetSpec {
            selector: LabelSelector { match_labels: Some(app.clone().into()), match_expressions: None },
            template: PodTemplateSpec {
                metadata: Some(ObjectMeta {
                    labels: Some(owner.into_iter().chain(app).collect()),
                    ..ObjectMeta::default()
                }),
                spec: Some(pod_spec(program, forwarder, image)),
            },
            update_strategy: Some(DaemonSetUpdateStrategy {
                type_: Some("RollingUpdate".into()),
                rolling_update: Some(RollingUpdateDaemonSet {
                    max_unavailable: Some(IntOrString::Int(1)),
                    max_surge: Some(IntOrString::Int(0)),
                }),
            }),
            ..DaemonSetSpec::default()
        }),
        status: None,
    }
}

pub(super) fn pod_spec(program: Program, forwarder: &Forwarder, image: Image) -> PodSpec {
    let sysctls = forwarder.families.iter().map(|family| Sysctl {
        name: if *family == Family::IPv4 { IPV4_FORWARDING } else { IPV6_FORWARDING }.into(),
        value: "1".into(),
    });
    let mut pods = PodSpec {
        service_account_name: Some(ACCOUNT.into()),
        automount_service_account_token: Some(false),
        priority_class_name: forwarder.priority_class.clone(),
        security_context: Some(PodSecurityContext { sysctls: Some(sysctls.collect()), ..Default::default() }),
        tolerations: Some([&built_in_tolerations()[..], &forwarder.tolerations].concat()),
        node_selector: forwarder.opt_in.then(|| [(program.key("enablelb"), "true".into())].into()),
        affinity: forwarder.pool.as_deref().map(|pool| pool_affinity(program, pool)),
        containers: forwarder.ports.iter().map(|port| container(forwarder, port, image)).collect(),
        ..PodSpec::default()
    };
    if !forwarder.opted_out.is_empty() {
        let rule = additions::not_in(&program.key("enablelb"), forwarder.opted_out.clone());
        additions::terms(&mut pods)
            .for_each(|term| term.match_expressions.get_or_insert_default().push(rule.clone()));
    }
    pods
}

pub(super) fn built_in_tolerations() -> [Toleration; 2] {
    [
        tolerate("node-role.kubernetes.io/control-plane", Some("NoSchedule")),
        tolerate("CriticalAddonsOnly", None),
    ]
}

/// Those of the Service's annotation, which follow the built-in ones.
pub(super) fn own_tolerations(spec: &PodSpec) -> &[Toleration] {
    let ([_, last], all) = (built_in_tolerations(), spec.tolerations.as_deref().unwrap_or_default());
    all.iter().position(|it| *it == last).map_or(all, |at| &all[at + 1..])
}

pub(super) fn tolerate(key: &str, effect: Option<&str>) -> Toleration {
    let (key, operator) = (Some(key.into()), Some("Exists".into()));
    Toleration { key, operator, effect: effect.map(String::from), ..Toleration::default() }
}

fn pool_affinity(program: Program, pool: &str) -> Affinity {
    let term = |key: String, value: &str| NodeSelectorTerm {
        match_expressions: Some(vec![NodeSelectorRequirement {
            key,
            operator: "In".into(),
            values: Some(vec![value.into()]),
        }]),
        match_fields: None,
    };
    let node_selector_terms = vec![term(program.key("lbpool"), pool), term(program.pool_key(pool), "true")];
    let node_affinity = NodeAffinity {
        required_during_scheduling_ignored_during_execution: Some(NodeSelector { node_selector_terms }),
        ..NodeAffinity::default()
    };
    Affinity { node_affinity: Some(node_affinity), ..Affinity::default() }
}

fn container(forwarder: &Forwarder, port: &Port, image: Image) -> Container {
    let name = format!("lb-{}-{}", port.protocol.to_lowercase(), port.number);
    let separator = if image.takes_commas() { "," } else { " " };
    let plain =
        |name: &str, value: String| EnvVar { name: name.into(), value: Some(value), value_from: None };
    let destinations = if port.node_port.is_some() {
        let path = if forwarder.host_ips && image.takes_commas() { HOST_IPS } else { HOST_IP };
        let field_ref = Some(ObjectFieldSelector { api_version: Some("v1".into()), field_path: path.into() });
        let value_from = Some(EnvVarSource { field_ref, ..EnvVarSource::default() });
        EnvVar { name: "DEST_IPS".into(), value: None, value_from }
    } else {
        plain("DEST_IPS", forwarder.cluster_ips.join(separator))
    };
    Container {
        name: name.clone(),
        image: Some(image.0.into()),
        image_pull_policy: Some("IfNotPresent".into()),
        ports: Some(vec![ContainerPort {
            name: Some(name),
            container_port: port.number,
            host_port: Some(port.number),
            protocol: Some(port.protocol.clone()),
            host_ip: None,
        }]),
        env: Some(vec![
            plain("SRC_PORT", port.number.to_string()),
            plain("SRC_RANGES", forwarder.ranges.join(separator)),
            plain("DEST_PROTO", port.protocol.clone()),
            plain("DEST_PORT", port.node_port.unwrap_or(port.number).to_string()),
            destinations,
        ]),
        security_context: Some(SecurityContext {
            capabilities: Some(Capabilities { add: Some(vec!["NET_ADMIN".into()]), drop: None }),
            ..SecurityContext::default()
        }),
        ..Container::default()
    }
}

pub(super) fn pod_spec_of(daemon_set: &DaemonSet) -> Option<&PodSpec> {
    daemon_set.spec.as_ref()?.template.spec.as_ref()
}

/// `live` with our fields as in `wanted`. The rest stays: server defaults, and what others have added, such as
/// resources, pull secrets or the annotation of a `kubectl rollout restart`.
pub(super) fn with_managed_fields(live: &DaemonSet, wanted: &DaemonSet) -> DaemonSet {
    let mut merged = live.clone();
    merged.labels_mut().extend(wanted.labels().clone());
    set_exceptions(&mut merged, wanted.annotations().get(EXCEPTIONS).cloned());
    if let (Some(onto), Some(from)) = (&mut merged.spec, &wanted.spec) {
        onto.update_strategy.clone_from(&from.update_strategy);
        let labels: BTreeMap<_, _> =
            from.template.metadata.iter().flat_map(|meta| meta.labels.clone()).flatten().collect();
        onto.template.metadata.get_or_insert_default().labels.get_or_insert_default().extend(labels);
        if let (Some(onto), Some(from)) = (&mut onto.template.spec, &from.template.spec) {
            copy_managed_fields(onto, from);
            additions::copy_udp_guard(onto, from);
        }
    }
    merged
}

pub(super) fn set_exceptions(daemon_set: &mut DaemonSet, exceptions: Option<String>) {
    daemon_set.metadata.annotations.iter_mut().for_each(|all| drop(all.remove(EXCEPTIONS)));
    if let Some(exceptions) = exceptions {
        daemon_set.annotations_mut().insert(EXCEPTIONS.into(), exceptions);
    }
}

/// Our fields of a pod spec, as far as they tell one template from another.
pub(super) fn managed_fields(spec: &PodSpec) -> PodSpec {
    let mut ours = PodSpec::default();
    copy_managed_fields(&mut ours, spec);
    Additions::take(&mut ours);
    ours
}

fn copy_managed_fields(onto: &mut PodSpec, from: &PodSpec) {
    onto.service_account_name.clone_from(&from.service_account_name);
    onto.automount_service_account_token = from.automount_service_account_token;
    onto.priority_class_name.clone_from(&from.priority_class_name);
    onto.host_network = from.host_network;
    onto.security_context.get_or_insert_default().sysctls =
        from.security_context.as_ref().and_then(|context| context.sysctls.clone());
    onto.tolerations.clone_from(&from.tolerations);
    onto.node_name.clone_from(&from.node_name);
    onto.node_selector.clone_from(&from.node_selector);
    onto.affinity.clone_from(&from.affinity);
    let container = |from: &Container| {
        let live = onto.containers.iter().find(|live| live.name == from.name).cloned().unwrap_or_default();
        let capabilities = from.security_context.as_ref().and_then(|context| context.capabilities.clone());
        Container {
            name: from.name.clone(),
            image: from.image.clone(),
            image_pull_policy: from.image_pull_policy.clone(),
            command: from.command.clone(),
            args: from.args.clone(),
            ports: from.ports.clone(),
            env: from.env.clone(),
            security_context: Some(SecurityContext {
                capabilities,
                ..live.security_context.unwrap_or_default()
            }),
            ..live
        }
    };
    onto.containers = from.containers.iter().map(container).collect();
}

pub(super) fn digest(value: &impl Serialize) -> String {
    sha1(serde_json::to_vec(value).expect("it is plain data"))
}

/// In hexadecimal.
pub(super) fn sha1(data: impl AsRef<[u8]>) -> String {
    hex::encode(Sha1::digest(data))
}

pub(super) fn host_ports(daemon_set: &DaemonSet) -> Vec<ports::Port> {
    pod_spec_of(daemon_set).map(host_ports_of).unwrap_or_default()
}

pub(super) fn host_ports_of(pod: &PodSpec) -> Vec<ports::Port> {
    let ports = pod.containers.iter().flat_map(|container| &container.ports).flatten();
    ports.filter_map(|port| ports::Port::new(port.host_port?, port.protocol.as_deref())).collect()
}
