//! The chart's `floatingIPs`: the agent's DaemonSet, and what the daemon gains.

use anyhow::{Context, Result};
use ccm_tests::harness::{Sandbox, Suite};
use k8s_openapi::api::apps::v1::DaemonSet;
use kube::Api;
use serde_json::{Value, json};

use super::{Rendered, helm};

pub(super) fn suite() -> Suite {
    ccm_tests::suite![
        the_agent_has_net_admin_and_may_read_services_and_nothing_else,
        the_daemon_gains_only_what_the_values_ask_for,
        no_selector_of_the_daemon_takes_in_the_agent,
        the_agent_installs_with_every_value_set,
    ]
}

const AGENT: &str = "ccm-hcloud-agent";
const ENABLED: &str = "{provider: hcloud, floatingIPs: {enabled: true}}";

/// The object of this kind and name, or null.
fn named<'a>(rendered: &'a Rendered, kind: &str, name: &str) -> &'a Value {
    let is_it = |object: &&Value| object["kind"] == kind && object["metadata"]["name"] == name;
    rendered.0.iter().find(is_it).unwrap_or(&Value::Null)
}

fn reads(group: &str, resource: &str) -> Value {
    json!({"apiGroups": [group], "resources": [resource], "verbs": ["list", "watch"]})
}

async fn the_agent_has_net_admin_and_may_read_services_and_nothing_else(sandbox: Sandbox) -> Result<()> {
    let values = "
provider: hcloud
floatingIPs: {enabled: true}
env: {HCLOUD_TOKEN_FILE: {value: /token/token}}
extraVolumes: [{name: token, secret: {secretName: hcloud}}]
";
    let rendered = Rendered::from(&sandbox, values).await?;
    let template = &named(&rendered, "DaemonSet", AGENT)["spec"]["template"];
    let (pod, container) = (&template["spec"], &template["spec"]["containers"][0]);
    assert_eq!(template["metadata"]["labels"]["ccm.internal/floating-ip-agent"], "true");
    assert_eq!((&pod["hostNetwork"], &pod["serviceAccountName"]), (&json!(true), &json!(AGENT)));
    let confined = json!({
        "readOnlyRootFilesystem": true,
        "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"], "add": ["NET_ADMIN"]},
    });
    assert_eq!(container["securityContext"], confined);
    assert_eq!([&pod["volumes"], &container["env"], &container["ports"]], [&Value::Null; 3]);
    assert_eq!(
        container["readinessProbe"]["httpGet"],
        json!({"host": "127.0.0.1", "path": "/readyz", "port": 8237})
    );
    assert_eq!(pod["tolerations"], json!([{"operator": "Exists"}]));
    let terms = &pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    let no_robot =
        json!({"key": "instance.hetzner.cloud/provided-by", "operator": "NotIn", "values": ["robot"]});
    assert_eq!(terms["nodeSelectorTerms"][0]["matchExpressions"][0], no_robot);

    let bindings = rendered.0.iter().filter(|object| object["subjects"][0]["name"] == AGENT);
    assert_eq!(Vec::from_iter(bindings.map(|binding| &binding["roleRef"]["name"])), [AGENT]);
    assert_eq!(named(&rendered, "ClusterRole", AGENT)["rules"], json!([reads("", "services")]));
    Ok(())
}

async fn the_daemon_gains_only_what_the_values_ask_for(sandbox: Sandbox) -> Result<()> {
    for (values, flag, has_agent) in [
        ("{provider: hcloud}", None, false),
        (ENABLED, Some("--floating-ip-agent-namespace=kube-system"), true),
        (
            "{provider: hcloud, floatingIPs: {enabled: true, agent: {enabled: false}}}",
            Some("--floating-ip-agent=false"),
            false,
        ),
    ] {
        let rendered = Rendered::from(&sandbox, values).await?;
        let args = rendered.args()?;
        let flags: Vec<_> =
            args.iter().map(String::as_str).filter(|arg| arg.contains("floating-ip")).collect();
        assert_eq!(flags, flag.as_slice(), "{values}");
        let rules = named(&rendered, "ClusterRole", "ccm-hcloud")["rules"].as_array().context("no rules")?;
        assert_eq!(rules.contains(&reads("discovery.k8s.io", "endpointslices")), flag.is_some(), "{values}");
        assert!(!rules.contains(&reads("", "pods")), "{values}");
        let pods = named(&rendered, "Role", "ccm-hcloud-agent-pods");
        assert_eq!(pods["rules"] == json!([reads("", "pods")]), has_agent, "{values}");
        assert_eq!(rendered.kind("DaemonSet").is_object(), has_agent, "{values}");
    }
    let plan = "{provider: hcloud, floatingIPs: {enabled: true}, plan: {enabled: true}}";
    let kinds =
        Vec::from_iter(Rendered::from(&sandbox, plan).await?.0.into_iter().map(|it| it["kind"].clone()));
    assert_eq!(kinds, ["Job"]);
    Ok(())
}

async fn no_selector_of_the_daemon_takes_in_the_agent(sandbox: Sandbox) -> Result<()> {
    let values =
        "{provider: hcloud, floatingIPs: {enabled: true}, monitoring: {podMonitor: {enabled: true}}}";
    let rendered = Rendered::from(&sandbox, values).await?;
    let labels = &rendered.kind("DaemonSet")["spec"]["template"]["metadata"]["labels"];
    let apart =
        &rendered.pod()["affinity"]["podAntiAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"];
    let own =
        ["Deployment", "PodDisruptionBudget", "PodMonitor"].map(|it| &rendered.kind(it)["spec"]["selector"]);
    for selector in own.into_iter().chain([&apart[0]["podAffinityTerm"]["labelSelector"]]) {
        let wanted = selector["matchLabels"].as_object().context("no selector")?;
        assert!(wanted.iter().any(|(key, value)| labels[key] != *value), "{selector} selects {labels}");
    }
    Ok(())
}

async fn the_agent_installs_with_every_value_set(sandbox: Sandbox) -> Result<()> {
    let cluster = sandbox.own_cluster().await?;
    let kubeconfig = format!("--kubeconfig={}", cluster.admin_kubeconfig().display());
    let tuned = "
provider: hcloud
image: {pullSecrets: [{name: login}]}
floatingIPs:
  enabled: true
  agent:
    interface: eth1
    healthPort: 9000
    priorityClassName: ''
    nodeSelector: {pool: edge}
    tolerations: []
    affinity: {podAffinity: {}}
    updateStrategy: {rollingUpdate: {maxUnavailable: 50%}}
    resources: {limits: {memory: 32Mi}}
    podLabels: {team: net}
    podAnnotations: {note: text}
";
    for values in [ENABLED, tuned] {
        let said = helm(&sandbox, &["upgrade", "--install", &kubeconfig], values).await?.with_code(0)?.stdout;
        assert!(said.contains("rollout status daemonset/ccm-hcloud-agent"), "{said}");
    }
    let installed = Api::<DaemonSet>::namespaced(cluster.client(), "kube-system").get(AGENT).await?;
    let pod = &json!(installed)["spec"]["template"]["spec"];
    assert_eq!(
        pod["containers"][0]["args"],
        json!(["agent", "--health-address=127.0.0.1:9000", "--interface=eth1"])
    );
    assert_eq!(pod["nodeSelector"], json!({"kubernetes.io/os": "linux", "pool": "edge"}));
    assert_eq!(pod["imagePullSecrets"], json!([{"name": "login"}]));
    Ok(())
}
