//! Warns of servers whose settings leave the embedded cloud controller working against us.

use std::{convert::Infallible, sync::Arc};

use ccm_core::{
    Cause, Notice, Plan, Problem, Read, Reason, Reconciler, Runtime, Schedule, Store, Subject, Trigger, text,
};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

use crate::{
    config::Config,
    names::{IPV4_FORWARDING, IPV6_FORWARDING, Program},
    reason,
};

const MANAGER_ARG: &str = "--kube-cloud-controller-manager-arg";

pub(crate) fn register(runtime: &mut Runtime, config: &Arc<Config>) {
    let check = Check { config: config.clone(), nodes: runtime.cluster().nodes().clone() };
    let trigger = Trigger::default();
    let (waker, key) = (trigger.clone(), config.program.node_key("node-args"));
    check.nodes.on_change(move |old, new| {
        let [before, after] = [old, new].map(|node| node?.annotations().get(&key));
        if let Some(node) = new.or(old).filter(|_| before != after) {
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
        self.nodes.subjects()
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
        let notices = node.as_ref().map(|node| review(&self.config, node)).unwrap_or_default();
        Ok(Plan { notices, ..Plan::default() })
    }

    async fn apply(&self, _: &mut Self::Actual, step: &Infallible) -> Result<(), Problem> {
        match *step {}
    }
}

/// A server's command line with its configuration file merged in, and `--flag=value` split in two.
struct Args(Vec<String>);

impl Args {
    fn values<'a>(&'a self, flag: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.windows(2).filter(move |pair| pair[0] == flag).map(|pair| pair[1].as_str())
    }

    fn is_on(&self, flag: &str) -> bool {
        let value = |at: usize| self.0.get(at + 1).and_then(|next| text::boolean(next).ok());
        self.0.iter().rposition(|arg| arg == flag).is_some_and(|at| value(at).unwrap_or(true))
    }

    /// What a flag such as `--kubelet-arg` passes on as `setting`.
    fn passes<'a>(&'a self, flag: &'a str, setting: &str) -> Option<&'a str> {
        let passed = self.values(flag).filter_map(|value| value.trim_start_matches('-').split_once('='));
        passed.filter(|(name, _)| *name == setting).map(|(_, value)| value).last()
    }
}

fn review(config: &Config, node: &Node) -> Vec<Notice> {
    let (program, server) = (config.program, node.name_any());
    let key = program.node_key("node-args");
    let args = match node.annotations().get(&key).map(|args| serde_json::from_str(args)) {
        Some(Ok(args)) => Args(args),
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
    if args.0.first().is_none_or(|command| command != "server") {
        return Vec::new();
    }
    let mut findings = Vec::new();
    if config.load_balancers {
        findings.extend(load_balancer_findings(config, &args));
    }
    if config.nodes && manages_nodes(program, &args) && runs_node_controller(&args) {
        let advice = format!(
            "still runs the embedded node controller: give it {MANAGER_ARG}=controllers=-service,-route,\
             -cloud-node,-cloud-node-lifecycle, or give this daemon --controllers=service"
        );
        findings.push((reason::EMBEDDED_CONTROLLER_ACTIVE, advice));
    }
    findings
        .into_iter()
        .map(|(reason, text)| Notice::new(reason, format!("server {server} {text}")))
        .collect()
}

fn load_balancer_findings(config: &Config, args: &Args) -> Vec<(Reason, String)> {
    let enabled = match config.program {
        Program::K3s => !args.values("--disable").flat_map(text::list).any(|part| part == "servicelb"),
        Program::Rke2 => args.is_on("--enable-servicelb"),
    };
    // The file is on the server, where we cannot read it. So we only check that there is one.
    let redirected = args.passes(MANAGER_ARG, "cloud-config").is_some();
    let swept = args.values("--servicelb-namespace").last().unwrap_or("kube-system");
    let mut findings = Vec::new();
    if enabled && !redirected {
        let advice = format!(
            "still runs the embedded ServiceLB, which writes the same DaemonSets and statuses: give it \
             {MANAGER_ARG}=cloud-config=FILE, where FILE holds {{\"lbEnabled\":false,\"lbNamespace\":\"unused\"}}"
        );
        findings.push((reason::EMBEDDED_CONTROLLER_ACTIVE, advice));
    }
    if !enabled && !redirected && manages_nodes(config.program, args) && swept == config.namespace {
        let advice = format!(
            "deletes every ServiceLB DaemonSet in {swept} each time it starts or takes the lead: give it \
             --servicelb-namespace=unused"
        );
        findings.push((reason::EMBEDDED_SWEEP_ACTIVE, advice));
    }
    if !enabled && args.passes("--kubelet-arg", "allowed-unsafe-sysctls").is_none() {
        let advice = format!(
            "has ServiceLB off, so its kubelet refuses klipper-lb pods: give it \
             --kubelet-arg=allowed-unsafe-sysctls={IPV4_FORWARDING},{IPV6_FORWARDING}"
        );
        findings.push((reason::SYSCTLS_NOT_ALLOWED, advice));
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

fn manages_nodes(program: Program, args: &Args) -> bool {
    let other_cloud =
        program == Program::Rke2 && args.values("--cloud-provider-name").any(|name| name != "rke2");
    !args.is_on("--disable-cloud-controller") && !other_cloud
}

fn runs_node_controller(args: &Args) -> bool {
    let entries: Vec<_> = text::list(args.passes(MANAGER_ARG, "controllers").unwrap_or("*")).collect();
    let names_it =
        |entry: &&&str| matches!(entry.trim_start_matches('-'), "cloud-node" | "cloud-node-controller");
    entries.iter().find(names_it).map_or(entries.contains(&"*"), |entry| !entry.starts_with('-'))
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
            (Program::Rke2, true, format!("server --cloud-provider-name aws {sysctls}"), &[]),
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
    fn arguments_that_cannot_be_judged_are_reported() {
        assert_eq!(reasons(&Config::default(), "k3s.io/node-args", "server"), ["InvalidAnnotation"]);
        assert_eq!(reasons(&Config::default(), "rke2.io/node-args", r#"["server"]"#), ["WrongProgram"]);
    }
}
