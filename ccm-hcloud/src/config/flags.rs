//! The flags that hccm does not have.

use ccm_core::text;

#[derive(Debug, Default, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Hetzner")]
pub(crate) struct Flags {
    /// The groups that Services of every namespace may join. Any other group is of one namespace
    #[arg(long, value_name = "NAME,...", value_parser = names)]
    pub(crate) cross_namespace_groups: Option<Names>,
    #[command(flatten)]
    pub(crate) floating_ips: FloatingIpFlags,
}

#[derive(Clone, Debug, Default, clap::Args)]
#[group(skip)]
pub(crate) struct FloatingIpFlags {
    /// Give a Floating IP only to a Node with a ready agent. If false, the hosts configure the addresses themselves
    #[arg(long = "floating-ip-agent", value_name = "BOOL", default_value = "true", num_args = 0..=1, require_equals = true,
        default_missing_value = "true", value_parser = text::boolean, action = clap::ArgAction::Set)]
    pub(crate) needs_agent: bool,
    /// The namespace of the agent's pods
    #[arg(long = "floating-ip-agent-namespace", value_name = "NAME", default_value = "kube-system", value_parser = namespace)]
    pub(crate) agent_namespace: String,
    /// The TCP port at which the Node that holds a Floating IP is probed. A refusal counts as an answer. 0 turns probes off
    #[arg(long = "floating-ip-probe-port", value_name = "PORT", default_value = "10256")]
    pub(crate) probe_port: u16,
}

fn namespace(value: &str) -> Result<String, &'static str> {
    let name = text::clean(value);
    text::is_dns_name(name).then(|| name.to_owned()).ok_or("must be the name of a namespace")
}

/// One flag's value. clap would take a bare `Vec` for a repeated flag.
type Names = Box<[String]>;

fn names(list: &str) -> Result<Names, String> {
    let name = |name: &str| match text::is_label_value(name) {
        true => Ok(name.to_lowercase()),
        false => Err(format!("{name:?} must be the name of a group")),
    };
    text::list(list).map(name).collect()
}
