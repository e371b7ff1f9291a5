//! The settings of a k3s or RKE2 node, as its annotations show them.

use std::collections::BTreeMap;

use ccm_core::text;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

use crate::names::Program;

pub(crate) struct NodeSettings {
    /// The command line with the configuration file merged in, and `--flag=value` split in two.
    pub(crate) args: Vec<String>,
    /// The distribution's own variables.
    pub(crate) variables: BTreeMap<String, String>,
}

impl NodeSettings {
    /// `None` if the Node is not of this distribution.
    pub(crate) fn of(program: Program, node: &Node) -> Option<serde_json::Result<Self>> {
        let annotation = |name| node.annotations().get(&program.node_key(name));
        let args = serde_json::from_str(annotation("node-args")?);
        let variables =
            annotation("node-env").and_then(|it| serde_json::from_str(it).ok()).unwrap_or_default();
        Some(args.map(|args| Self { args, variables }))
    }

    pub(crate) fn is_server(&self) -> bool {
        self.args.first().is_some_and(|command| command == "server")
    }

    pub(crate) fn values<'a>(&'a self, flag: &'a str) -> impl Iterator<Item = &'a str> {
        self.args.windows(2).filter(move |pair| pair[0] == flag).map(|pair| pair[1].as_str())
    }

    /// The flag's last value, or else the variable's.
    pub(crate) fn value<'a>(&'a self, flag: &'a str, variable: &str) -> Option<&'a str> {
        self.values(flag).last().or(self.variables.get(variable).map(String::as_str))
    }

    pub(crate) fn switch(&self, flag: &str) -> Option<bool> {
        let at = self.args.iter().rposition(|arg| arg == flag)?;
        Some(self.args.get(at + 1).and_then(|next| text::boolean(next).ok()).unwrap_or(true))
    }

    pub(crate) fn is_on(&self, flag: &str) -> bool {
        self.switch(flag) == Some(true)
    }

    /// Each value that a flag such as `--kubelet-arg` passes on as `setting`, also with `+=` or `-=`.
    pub(crate) fn passes<'a>(&'a self, flag: &'a str, setting: &'a str) -> impl Iterator<Item = &'a str> {
        let passed = self.values(flag).filter_map(|value| value.trim_start_matches('-').split_once('='));
        passed.filter(move |(name, _)| name.trim_end_matches(['+', '-']) == setting).map(|(_, value)| value)
    }

    /// What the kubelet is told to allow, if anything.
    fn allowed_sysctls(&self) -> Vec<String> {
        let lists = self.passes("--kubelet-arg", "allowed-unsafe-sysctls");
        lists.flat_map(text::list).map(|entry| entry.replace('/', ".")).collect()
    }

    /// Whether the kubelet allows it; `None` if that is left to the distribution.
    pub(crate) fn allows_sysctl(&self, name: &str) -> Option<bool> {
        let allows =
            |entry: &String| entry.strip_suffix('*').map_or(entry == name, |start| name.starts_with(start));
        let allowed = self.allowed_sysctls();
        (!allowed.is_empty()).then(|| allowed.iter().any(allows))
    }
}
