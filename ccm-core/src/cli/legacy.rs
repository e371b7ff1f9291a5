//! Flags of the Go controllers that have no meaning here. They are hidden from `--help`.

use clap::{Arg, ArgMatches, Command, parser::ValueSource};

use crate::{config::Mistakes, text};

const IGNORED_SWITCHES: &[&str] = &[
    "add-dir-header",
    "allocate-node-cidrs",
    "allow-untagged-cloud",
    "alsologtostderr",
    "authentication-skip-lookup",
    "authentication-tolerate-lookup-failure",
    "contention-profiling",
    "disable-http2-serving",
    "enable-leader-migration",
    "log-json-split-stream",
    "log-text-split-stream",
    "logtostderr",
    "one-output",
    "permit-address-sharing",
    "permit-port-sharing",
    "profiling",
    "skip-headers",
    "skip-log-headers",
    "use-service-account-credentials",
    "webhook-disable-http2-serving",
];

const IGNORED: &[&str] = &[
    "allow-metric-labels",
    "allow-metric-labels-manifest",
    "cert-dir",
    "cidr-allocator-type",
    "cloud-provider",
    "concurrent-node-lifecycle-syncs",
    "concurrent-node-status-updates",
    "controller-start-interval",
    "disabled-metrics",
    "emulated-version",
    "external-cloud-volume-plugin",
    "feature-gates",
    "http2-max-streams-per-connection",
    "kube-api-content-type",
    "leader-migration-config",
    "log-backtrace-at",
    "log-dir",
    "log-file",
    "log-file-max-size",
    "log-flush-frequency",
    "log-json-info-buffer-size",
    "log-text-info-buffer-size",
    "min-compatibility-version",
    "min-resync-period",
    "node-sync-period",
    "route-reconciliation-period",
    "show-hidden-metrics-for-version",
    "stderrthreshold",
    "vmodule",
    "webhook-bind-address",
    "webhook-cert-dir",
    "webhook-secure-port",
    "webhook-tls-cert-file",
    "webhook-tls-cipher-suites",
    "webhook-tls-curve-preferences",
    "webhook-tls-min-version",
    "webhook-tls-private-key-file",
    "webhook-tls-sni-cert-key",
    "webhooks",
];

/// Ways to prove who one is, or who we are, that the secure port lacks. Whoever passes one relies on it.
const UNSUPPORTED: &[&str] = &[
    "client-ca-file",
    "requestheader-allowed-names",
    "requestheader-client-ca-file",
    "requestheader-extra-headers-prefix",
    "requestheader-group-headers",
    "requestheader-uid-headers",
    "requestheader-username-headers",
    "tls-sni-cert-key",
];

pub(super) fn args() -> impl Iterator<Item = Arg> {
    let hidden = |name: &&'static str| Arg::new(*name).long(*name).hide(true);
    let switch = move |name| {
        hidden(name)
            .num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true")
            .value_parser(text::boolean)
    };
    let switches = IGNORED_SWITCHES.iter().map(switch);
    IGNORED.iter().chain(UNSUPPORTED).map(hidden).chain(switches)
}

/// Hides common flags that mean nothing to one provider.
pub(super) fn hide(command: Command, names: &[&str]) -> Command {
    names.iter().fold(command, |command, name| command.mut_arg(name.replace('-', "_"), |arg| arg.hide(true)))
}

/// Those of the hidden common flags that were given.
pub(super) fn given(matches: &ArgMatches, names: &[&'static str]) -> Vec<&'static str> {
    let is_given =
        |name: &&str| matches.value_source(&name.replace('-', "_")) == Some(ValueSource::CommandLine);
    names.iter().copied().filter(is_given).collect()
}

/// Refuses the flags that would restrict access, and returns the others that were given.
pub(super) fn check(matches: &ArgMatches, mistakes: &mut Mistakes) -> Vec<&'static str> {
    let given = |name: &&'static str| matches.contains_id(name);
    for name in UNSUPPORTED.iter().copied().filter(given) {
        mistakes.add(format!(
            "--{name} is not supported: the secure port has one certificate, and takes only bearer tokens"
        ));
    }
    IGNORED.iter().chain(IGNORED_SWITCHES).copied().filter(given).collect()
}
