//! The chart's values, and a real API server's view of what they render.

use anyhow::Result;
use ccm_tests::harness::{Sandbox, Suite};
use k8s_openapi::api::apps::v1::Deployment;
use kube::Api;
use serde_json::{Value, json};

use super::{Rendered, helm, helm_in};

pub(super) fn suite() -> Suite {
    ccm_tests::suite![
        every_provider_installs_in_every_shape,
        the_values_of_hccms_chart_keep_their_meaning,
        a_credential_in_a_file_replaces_the_variable,
        mistakes_are_named,
        empty_values_count_as_none_and_names_stay_text,
        it_does_not_start_beside_an_hccm_that_holds_no_lease,
        plan_borrows_an_account_and_brings_nothing_else,
        the_alerts_look_at_the_releases_own_pods,
    ]
}

async fn every_provider_installs_in_every_shape(sandbox: Sandbox) -> Result<()> {
    let cluster = sandbox.own_cluster().await?;
    let kubeconfig = format!("--kubeconfig={}", cluster.admin_kubeconfig().display());
    let deployments = Api::<Deployment>::namespaced(cluster.client(), "kube-system");
    for (provider, replicas) in [("hcloud", 2), ("openstack", 2), ("servicelb", 2), ("microshift", 1)] {
        for shape in [
            "plan: {enabled: true}",
            "kind: DaemonSet\nargs: {leader-elect: true, secure-port: 10258}",
            "hostNetwork: true\nmonitoring: {host: '::1', dashboard: {enabled: true}}",
            "monitoring: {podMonitor: {enabled: true}, prometheusRule: {enabled: true}}",
            "monitoring: {enabled: false}",
        ] {
            let values = format!("provider: {provider}\n{shape}");
            helm(&sandbox, &["upgrade", "--install", &kubeconfig], &values).await?.with_code(0)?;
        }
        let installed = deployments.get(&format!("ccm-{provider}")).await?;
        assert_eq!(installed.spec.and_then(|spec| spec.replicas), Some(replicas), "{provider}");
    }
    Ok(())
}

async fn the_values_of_hccms_chart_keep_their_meaning(sandbox: Sandbox) -> Result<()> {
    let values = "
provider: hcloud
nameOverride: hccm
replicaCount: 1
image: {repository: example.com/ccm, tag: 'v{{ $.Chart.Version }}', pullSecrets: [{name: login}]}
args: {allow-untagged-cloud: '', route-reconciliation-period: null, configure-cloud-routes: false, v: 0}
env:
  HCLOUD_TOKEN: {valueFrom: {secretKeyRef: {name: other}}}
  HCLOUD_LOAD_BALANCERS_USE_PRIVATE_IP: {value: true}
  ROBOT_PASSWORD: null
  ROBOT_USER: {value: 'a: #b', valueFrom: null}
networking: {enabled: true, clusterCIDR: 10.42.0.0/16, network: {value: 12345678}}
robot: {enabled: true}
selectorLabels: {app.kubernetes.io/instance: null, app: '{{ include \"hcloud-cloud-controller-manager.name\" $ }}'}
additionalTolerations: [{key: mine, operator: Exists}]
";
    let rendered = Rendered::from(&sandbox, values).await?;
    let (pod, container) = (rendered.pod(), &rendered.pod()["containers"][0]);
    let args = [
        "--allow-untagged-cloud",
        "--cluster-cidr=10.42.0.0/16",
        "--configure-cloud-routes=false",
        "--metrics-bind-address=:8233",
        "--secure-port=0",
        "--v=0",
    ];
    assert_eq!(rendered.args()?, args);
    let env = json!([
        {"name": "HCLOUD_LOAD_BALANCERS_USE_PRIVATE_IP", "value": "true"},
        {"name": "HCLOUD_NETWORK", "value": "12345678"},
        {"name": "HCLOUD_TOKEN", "valueFrom": {"secretKeyRef": {"name": "other", "key": "token"}}},
        {"name": "ROBOT_ENABLED", "value": "true"},
        {"name": "ROBOT_USER", "value": "a: #b"},
    ]);
    assert_eq!(container["env"], env);
    assert_eq!(container["image"], concat!("example.com/ccm:v", env!("CARGO_PKG_VERSION")));
    assert_eq!((&pod["hostNetwork"], &pod["serviceAccountName"]), (&json!(true), &json!("hccm")));
    assert_eq!(pod["imagePullSecrets"], json!([{"name": "login"}]));
    assert!(pod["tolerations"].to_string().contains("mine"));
    let selector = json!({"matchLabels": {"app": "hccm", "app.kubernetes.io/name": "hccm"}});
    assert_eq!(rendered.kind("Deployment")["spec"]["selector"], selector);
    assert_eq!(rendered.kind("PodDisruptionBudget"), &Value::Null);
    Ok(())
}

async fn a_credential_in_a_file_replaces_the_variable(sandbox: Sandbox) -> Result<()> {
    let values = "{provider: hcloud, env: {HCLOUD_TOKEN_FILE: {value: /etc/hcloud/token}}}";
    let env = Rendered::from(&sandbox, values).await?.pod()["containers"][0]["env"].clone();
    let names: Vec<_> = env.as_array().into_iter().flatten().map(|variable| &variable["name"]).collect();
    assert_eq!(names, ["HCLOUD_TOKEN_FILE", "ROBOT_PASSWORD", "ROBOT_USER"]);

    // By default too, so that a new token needs no restart.
    let pod = Rendered::from(&sandbox, "{provider: hcloud, secret: {name: mine}}").await?.pod().clone();
    let (container, volume) = (&pod["containers"][0], &pod["volumes"][0]);
    assert_eq!(container["env"][0], json!({"name": "HCLOUD_TOKEN_FILE", "value": "/etc/hcloud-token/token"}));
    assert_eq!(
        container["volumeMounts"],
        json!([{"name": volume["name"], "mountPath": "/etc/hcloud-token", "readOnly": true}])
    );
    assert_eq!(volume["secret"], json!({"secretName": "mine", "items": [{"key": "token", "path": "token"}]}));
    Ok(())
}

async fn mistakes_are_named(sandbox: Sandbox) -> Result<()> {
    for (values, named) in [
        ("{}", "microshift"),
        ("{provider: hcloud, replicas: 3}", "replicas"),
        ("{provider: hcloud, env: {HCLOUD_DEBUG: true}}", "HCLOUD_DEBUG"),
        ("{provider: hcloud, args: {--v: 3}}", "--v"),
        ("{provider: hcloud, args: {leader_elect: 'False'}}", "several replicas"),
        ("{provider: hcloud, image: {repository: hetznercloud/hcloud-cloud-controller-manager}}", "the Go"),
        ("{provider: hcloud, monitoring: {prometheusRule: {enabled: true}}}", "selector"),
        ("{provider: openstack, monitoring: {host: 127.0.0.1, podMonitor: {enabled: true}}}", "loopback"),
        ("{provider: microshift, replicaCount: 2}", "several replicas"),
        ("{provider: hcloud, args: {metrics-bind-address: ':9'}}", "monitoring.port"),
        ("{provider: hcloud, env: {HCLOUD_METRICS_ADDRESS: {value: '127.0.0.1:8233'}}}", "monitoring.host"),
        ("{provider: hcloud, env: {HCLOUD_METRICS_ENABLED: {value: 'false'}}}", "monitoring.enabled"),
        ("{provider: servicelb, monitoring: {host: 127.0.0.1}}", "hostNetwork"),
        ("{provider: servicelb, networking: {enabled: true}}", "networking.enabled"),
        ("{provider: openstack, args: {cluster-name: ''}}", "needs a value"),
        ("{provider: openstack, args: {cluster-name: 1.10}}", "cluster-name"),
        ("{provider: hcloud, rbac: {create: null}}", "create"),
        ("{provider: openstack, floatingIPs: {enabled: true}}", "floatingIPs.enabled"),
        ("{provider: hcloud, floatingIPs: {enabled: true}, args: {floating-ip-agent: ''}}", "leave it out"),
        ("{provider: hcloud, floatingIPs: {enabled: true, agent: {healthPort: 8233}}}", "healthPort"),
        ("{provider: hcloud, floatingIPs: {agent: {toleration: []}}}", "toleration"),
        (
            "{provider: hcloud, floatingIPs: {enabled: true}, selectorLabels: {app.kubernetes.io/name: ''}}",
            "the agent's pods",
        ),
        ("{provider: hcloud, networking: {enabled: true, clusterCIDR: null}}", "clusterCIDR"),
    ] {
        let said = helm(&sandbox, &["template"], values).await?.with_code(1)?.stderr;
        assert!(said.contains(named), "{values}: {said}");
    }
    Ok(())
}

async fn empty_values_count_as_none_and_names_stay_text(sandbox: Sandbox) -> Result<()> {
    let values = "
provider: hcloud
nameOverride: '2024'
env:
podLabels:
nodeSelector:
image:
  tag:
";
    let rendered = Rendered::from(&sandbox, values).await?;
    assert_eq!(rendered.pod()["containers"][0]["image"], concat!("ccm-hcloud:", env!("CARGO_PKG_VERSION")));
    assert_eq!(rendered.pod()["serviceAccountName"], "2024");
    assert_eq!(rendered.kind("ClusterRoleBinding")["subjects"][0]["name"], "2024");
    Ok(())
}

async fn it_does_not_start_beside_an_hccm_that_holds_no_lease(sandbox: Sandbox) -> Result<()> {
    let cluster = sandbox.own_cluster().await?;
    let kubeconfig = format!("--kubeconfig={}", cluster.admin_kubeconfig().display());
    let hccm = |replicas: u8| {
        let container = json!({"name": "hccm", "image": "hccm", "args": ["--cloud-provider=hcloud", "--leader-elect=false"]});
        let template = json!({"metadata": {"labels": {"app": "hccm"}}, "spec": {"containers": [container]}});
        json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": "hccm", "namespace": "kube-system"},
            "spec": {"replicas": replicas, "selector": {"matchLabels": {"app": "hccm"}}, "template": template},
        })
    };
    let install = async |values| helm(&sandbox, &["upgrade", "--install", &kubeconfig], values).await;

    cluster.apply(&hccm(1)).await?;
    let said = install("{provider: hcloud, args: {controllers: cloud-node}}").await?.with_code(1)?.stderr;
    assert!(said.contains("Deployment kube-system/hccm runs without a Lease"), "{said}");
    let try_elsewhere = async |values| {
        helm_in("default", &sandbox, &["install", "--dry-run=server", &kubeconfig], values).await
    };
    let said = try_elsewhere("{provider: hcloud}").await?.with_code(1)?.stderr;
    assert!(said.contains("Deployment kube-system/hccm runs without a Lease"), "{said}");
    try_elsewhere("{provider: hcloud, args: {kubeconfig: /etc/guest/kubeconfig}}").await?.with_code(0)?;
    let beside = "{provider: hcloud, args: {load-balancer-class: example.com/a, serve-classless: false}}";
    install(beside).await?.with_code(0)?;

    cluster.apply(&hccm(0)).await?;
    // With hccm's flags, the second time it meets itself.
    for _ in 0..2 {
        install("{provider: hcloud, replicaCount: 1, args: {cloud-provider: hcloud, leader-elect: false}}")
            .await?
            .with_code(0)?;
    }
    Ok(())
}

async fn plan_borrows_an_account_and_brings_nothing_else(sandbox: Sandbox) -> Result<()> {
    for (provider, account, secret) in [
        ("hcloud", "hcloud-cloud-controller-manager", r#""secretName":"hcloud""#),
        ("hcloud\nnameOverride: hccm", "hccm", r#""secretName":"hcloud""#),
        ("openstack", "cloud-controller-manager", r#""secretName":"cloud-config""#),
    ] {
        let rendered =
            Rendered::from(&sandbox, &format!("provider: {provider}\nplan: {{enabled: true}}")).await?;
        assert_eq!(rendered.0.iter().map(|object| &object["kind"]).collect::<Vec<_>>(), ["Job"]);
        assert_eq!(rendered.args()?[0], "plan");
        assert_eq!(rendered.pod()["serviceAccountName"], account);
        assert!(rendered.pod().to_string().contains(secret), "{}", rendered.pod());
    }
    Ok(())
}

async fn the_alerts_look_at_the_releases_own_pods(sandbox: Sandbox) -> Result<()> {
    let values = "
provider: servicelb
monitoring:
  podMonitor: {enabled: true, spec: {podMetricsEndpoints: [{port: metrics, interval: 15s}]}}
  prometheusRule: {enabled: true}
";
    let rendered = Rendered::from(&sandbox, values).await?;
    let monitor = &rendered.kind("PodMonitor")["spec"];
    assert_eq!(
        monitor["podMetricsEndpoints"],
        json!([{"port": "metrics", "interval": "15s", "honorLabels": true}])
    );
    assert_eq!(monitor["selector"], rendered.kind("Deployment")["spec"]["selector"]);

    let rules = serde_yaml::to_string(&rendered.kind("PrometheusRule")["spec"])?;
    assert!(rules.contains(r#"up{job="kube-system/ccm-servicelb"}"#) && !rules.contains("job=~"), "{rules}");
    let rules = sandbox.write("rules.yaml", rules)?;
    sandbox
        .launch_installed("promtool")?
        .run(&["check", "rules", &rules.to_string_lossy()])
        .await?
        .with_code(0)?;
    Ok(())
}
