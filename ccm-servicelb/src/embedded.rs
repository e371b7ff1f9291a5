//! Warns of servers whose settings leave the embedded cloud controller working against us.

use std::{convert::Infallible, net::IpAddr, sync::Arc};

use ccm_core::{
    Cause, Notice, Plan, Problem, Read, Reason, Reconciler, Runtime, Schedule, Store, Subject, Trigger, node,
    service, text,
};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

use crate::{
    config::{Config, Mode},
    extra_addresses,
    names::{IPV4_FORWARDING, IPV6_FORWARDING, Program},
    node_settings::NodeSettings,
    reason,
};

const MANAGER_ARG: &str = "--kube-cloud-controller-manager-arg";

pub(crate) fn register(runtime: &mut Runtime, config: &Arc<Config>) {
    let check = Check { config: config.clone(), nodes: runtime.cluster().nodes().clone() };
    let trigger = Trigger::default();
    let (waker, config) = (trigger.clone(), config.clone());
    check.nodes.on_change(move |old, new| {
        let [before, after] = [old, new].map(|node| node.map(Arc::as_ref));
        if let Some(node) = new.or(old).filter(|_| changes_warnings(&config, before, after)) {
            waker.wake(Subject::of(&**node), Cause::Edit);
        }
    });
    runtime.controller("server-settings", check, trigger, Schedule { concurrency: 1, resync: None });
}

struct Check {
    config: Arc<Config>,
    nodes: Store<Node>,
}

impl Reconciler for Check {
    type Key = Subject;
    type Actual = Option<Arc<Node>>;
    type Step = Infallible;
    type Report = ();

    fn keys(&self) -> Vec<Subject> {
        let nodes = self.nodes.filter(|node| !warnings(&self.config, node).is_empty());
        nodes.iter().map(|node| Subject::of(&**node)).collect()
    }

    fn knows(&self, key: &Subject) -> bool {
        self.nodes.find(key).is_some()
    }

    fn subject(&self, key: &Subject) -> Option<Subject> {
        Some(key.clone())
    }

    async fn observe(&self, key: &Subject, _: Read) -> Result<Self::Actual, Problem> {
        Ok(self.nodes.find(key))
    }

    fn plan(&self, node: &Self::Actual, _: Cause) -> Result<Plan<Infallible>, Problem> {
        let notices = node.as_ref().map(|node| warnings(&self.config, node)).unwrap_or_default();
        Ok(Plan { notices, ..Plan::default() })
    }

    async fn apply(&self, _: &mut Self::Actual, step: &Infallible) -> Result<(), Problem> {
        match *step {}
    }
}

/// Most Nodes have no Warning and so never get a pass. A queue keeps the room for every key that it has held.
fn changes_warnings(config: &Config, old: Option<&Node>, new: Option<&Node>) -> bool {
    let inputs =
        [old, new].map(|it| it.map(|node| (node.labels(), node.annotations(), node::addresses(node))));
    let of = |node: Option<&Node>| node.map(|node| warnings(config, node)).unwrap_or_default();
    inputs[0] != inputs[1] && of(old) != of(new)
}

fn warnings(config: &Config, node: &Node) -> Vec<Notice> {
    let mut notices = review(config, node);
    notices.extend(misspelt_opt_in(config, node));
    let false_opt_in =
        crate::load_balancer::false_opt_in(config.program, node).filter(|_| config.load_balancers);
    notices.extend(false_opt_in.map(|advice| Notice::new(reason::SETTING_IGNORED, advice)));
    notices.extend(extra_addresses::mistakes(config, node));
    notices
}

/// RKE2's manual has sent its users to k3s's, whose label does nothing there.
fn misspelt_opt_in(config: &Config, node: &Node) -> Option<Notice> {
    let (key, labels) = (config.program.key("enablelb"), node.labels());
    let found = labels.keys().find(|found| text::resembles(found, &key))?;
    (config.load_balancers && !labels.contains_key(&key)).then(|| {
        service::ignored(format!("the label {found}"), format!("only {key} chooses the Nodes that run pods"))
    })
}

fn review(config: &Config, node: &Node) -> Vec<Notice> {
    let (program, server) = (config.program, node.name_any());
    let key = program.node_key("node-args");
    let args = match NodeSettings::of(program, node) {
        Some(Ok(args)) => args,
        Some(Err(_)) => {
            let message =
                format!("{key} is no JSON list of words, so the settings of {server} are not checked");
            return vec![Notice::new(reason::INVALID_ANNOTATION, message)];
        }
        None if node.annotations().contains_key(&program.other().node_key("node-args")) => {
            let message = format!("{server} runs {0}, not {program}: pass --program={0}", program.other());
            return vec![Notice::new(reason::WRONG_PROGRAM, message)];
        }
        None => return Vec::new(),
    };
    let mut findings = Vec::new();
    if config.load_balancers && config.mode == Mode::Pods {
        findings.extend(sysctl_finding(program, &args, node));
    }
    if config.load_balancers && args.is_server() {
        findings.splice(..0, load_balancer_findings(config, &args));
    }
    if config.nodes && args.is_server() && manages_nodes(program, &args) && runs_node_controller(&args) {
        let advice = format!(
            "still runs the embedded node controller: give it {MANAGER_ARG}=controllers=-service,-route,\
             -cloud-node,-cloud-node-lifecycle, or give this daemon --controllers=service"
        );
        findings.push((reason::EMBEDDED_CONTROLLER_ACTIVE, advice));
    }
    let role = if args.is_server() { "server" } else { "agent" };
    let notice = |(reason, text)| Notice::new(reason, format!("{role} {server} {text}"));
    findings.into_iter().map(notice).collect()
}

fn runs_service_lb(program: Program, args: &NodeSettings) -> bool {
    let by_variable =
        || args.variables.get("RKE2_ENABLE_SERVICELB").is_some_and(|it| text::boolean(it) == Ok(true));
    let is_asked = program == Program::K3s || args.switch("--enable-servicelb").unwrap_or_else(by_variable);
    is_asked && !args.values("--disable").flat_map(text::list).any(|part| part == "servicelb")
}

/// The distribution allows klipper-lb's sysctls everywhere but on a server with ServiceLB off. A list of the user's
/// replaces its own.
fn sysctl_finding(program: Program, args: &NodeSettings, node: &Node) -> Option<(Reason, String)> {
    let by_default = !args.is_server() || runs_service_lb(program, args);
    let has = |is_of_family: fn(&IpAddr) -> bool| node::internal_ips(node).any(|ip| is_of_family(&ip));
    let needed = [
        (IPV4_FORWARDING, has(IpAddr::is_ipv4) || !has(IpAddr::is_ipv6)),
        (IPV6_FORWARDING, has(IpAddr::is_ipv6)),
    ];
    let (missing, _) = needed
        .into_iter()
        .find(|(name, is_needed)| *is_needed && !args.allows_sysctl(name).unwrap_or(by_default))?;
    let cause = match args.allows_sysctl(missing) {
        Some(_) => format!("has allowed-unsafe-sysctls without {missing}"),
        None => "has ServiceLB off".into(),
    };
    let advice = format!(
        "{cause}, so its kubelet refuses klipper-lb pods: give it \
         --kubelet-arg=allowed-unsafe-sysctls={IPV4_FORWARDING},{IPV6_FORWARDING}"
    );
    Some((reason::SYSCTLS_NOT_ALLOWED, advice))
}

fn load_balancer_findings(config: &Config, args: &NodeSettings) -> Vec<(Reason, String)> {
    let enabled = runs_service_lb(config.program, args);
    // The file is on the server, where we cannot read it. So we only check that there is one.
    let redirected = args.passes(MANAGER_ARG, "cloud-config").next().is_some();
    let swept = args.values("--servicelb-namespace").last().unwrap_or("kube-system");
    let mut findings = Vec::new();
    // With a class and no DaemonSet, nothing of ours is in its way.
    let runs_beside = config.mode == Mode::Direct && !config.serves_classless;
    if enabled && !redirected && !runs_beside {
        let advice = format!(
            "still runs the embedded ServiceLB, which writes the same DaemonSets and statuses: give it \
             {MANAGER_ARG}=cloud-config=FILE, where FILE holds {{\"lbEnabled\":false,\"lbNamespace\":\"unused\"}}"
        );
        findings.push((reason::EMBEDDED_CONTROLLER_ACTIVE, advice));
    }
    if config.mode == Mode::Direct {
        return findings;
    }
    if !enabled && !redirected && manages_nodes(config.program, args) && swept == config.namespace {
        let advice = format!(
            "deletes every ServiceLB DaemonSet in {swept} each time it starts or takes the lead: give it \
             --servicelb-namespace=unused"
        );
        findings.push((reason::EMBEDDED_SWEEP_ACTIVE, advice));
    }
    if args.is_on("--rootless") && !config.rootless {
        findings
            .push((reason::SETTING_NOT_COPIED, "is rootless: set rootless to true in --cloud-config".into()));
    }
    if let Some(registry) = args.values("--system-default-registry").last().filter(|name| !name.is_empty())
        && config.image.is_none()
    {
        let advice =
            format!("pulls its images from {registry}: name the klipper-lb there with --svclb-image");
        findings.push((reason::SETTING_NOT_COPIED, advice));
    }
    findings
}

fn manages_nodes(program: Program, args: &NodeSettings) -> bool {
    // RKE2 ships controllers for these two. With any other name its own goes on running.
    let name = args.value("--cloud-provider-name", "RKE2_CLOUD_PROVIDER_NAME");
    let other_cloud = program == Program::Rke2 && matches!(name, Some("rancher-vsphere" | "harvester"));
    !args.is_on("--disable-cloud-controller") && !other_cloud
}

fn runs_node_controller(args: &NodeSettings) -> bool {
    let entries: Vec<_> = args.passes(MANAGER_ARG, "controllers").flat_map(text::list).collect();
    let names_it =
        |entry: &&&str| matches!(entry.trim_start_matches('-'), "cloud-node" | "cloud-node-controller");
    entries
        .iter()
        .find(names_it)
        .map_or(entries.is_empty() || entries.contains(&"*"), |entry| !entry.starts_with('-'))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn reasons(config: &Config, key: &str, value: &str) -> Vec<Reason> {
        let node = json!({ "metadata": { "name": "s1", "annotations": { key: value } } });
        review(config, &serde_json::from_value(node).unwrap()).iter().map(|notice| notice.reason).collect()
    }

    #[test]
    fn each_way_of_switching_is_judged_by_what_it_leaves_running() {
        let file = format!("{MANAGER_ARG} cloud-config=/etc/off.json");
        let sysctls = "--kubelet-arg allowed-unsafe-sysctls=net.*";
        let (sweep, refused) = ("EmbeddedSweepActive", "SysctlsNotAllowed");
        let cases: [(Program, bool, String, &[&str]); 15] = [
            (
                Program::K3s,
                false,
                format!("server {file} --rootless --system-default-registry r"),
                &["SettingNotCopied"; 2],
            ),
            (Program::K3s, true, "agent".into(), &[]),
            (Program::K3s, false, "server --disable traefik".into(), &["EmbeddedControllerActive"]),
            (
                Program::K3s,
                false,
                format!("server {MANAGER_ARG} controllers=*,-service"),
                &["EmbeddedControllerActive"],
            ),
            (Program::K3s, false, format!("server {file}"), &[]),
            (Program::K3s, true, format!("server {file}"), &["EmbeddedControllerActive"]),
            (Program::K3s, true, format!("server {file} {MANAGER_ARG} controllers=*,-cloud-node"), &[]),
            (Program::K3s, false, "server --disable traefik,servicelb".into(), &[sweep, refused]),
            (
                Program::K3s,
                false,
                format!("server --disable servicelb --servicelb-namespace x {sysctls}"),
                &[],
            ),
            (Program::K3s, true, "server --disable servicelb --disable-cloud-controller".into(), &[refused]),
            (
                Program::K3s,
                false,
                format!("server --disable servicelb --disable-cloud-controller false {sysctls}"),
                &[sweep],
            ),
            (Program::Rke2, false, "server".into(), &[sweep, refused]),
            (Program::Rke2, true, format!("server --cloud-provider-name harvester {sysctls}"), &[]),
            (Program::Rke2, false, "server --enable-servicelb true".into(), &["EmbeddedControllerActive"]),
            (Program::Rke2, false, format!("server --enable-servicelb {file}"), &[]),
        ];
        for (program, nodes, args, expected) in cases {
            let config = Config { program, nodes, ..Config::default() };
            let list = json!(args.split(' ').collect::<Vec<_>>()).to_string();
            assert_eq!(reasons(&config, &program.node_key("node-args"), &list), expected, "{program} {args}");
        }
    }

    #[test]
    fn a_node_gets_a_pass_only_when_its_warnings_change() {
        let node = |args: &[&str], address: &str| -> Node {
            let metadata =
                json!({ "name": "n1", "annotations": { "k3s.io/node-args": json!(args).to_string() } });
            let status = json!({ "addresses": [{ "type": "InternalIP", "address": address }] });
            serde_json::from_value(json!({ "metadata": metadata, "status": status })).unwrap()
        };
        let ipv4_only = ["agent", "--kubelet-arg", "allowed-unsafe-sysctls=net.ipv4.ip_forward"];
        let (plain, sound) = (node(&["agent"], "10.0.0.1"), node(&ipv4_only, "10.0.0.1"));
        let faulty = node(&ipv4_only, "fd00::1");
        for (one, other, expected) in [
            (None, &plain, false),
            (Some(&sound), &plain, false),
            (Some(&faulty), &faulty, false),
            (None, &faulty, true),
            (Some(&sound), &faulty, true),
        ] {
            assert_eq!(changes_warnings(&Config::default(), one, Some(other)), expected);
            assert_eq!(changes_warnings(&Config::default(), Some(other), one), expected);
        }
    }

    #[test]
    fn arguments_that_cannot_be_judged_are_reported() {
        assert_eq!(reasons(&Config::default(), "k3s.io/node-args", "server"), ["InvalidAnnotation"]);
        assert_eq!(reasons(&Config::default(), "rke2.io/node-args", r#"["server"]"#), ["WrongProgram"]);
    }
}
