//! Flags of the Go controllers that have no meaning here. They are hidden from `--help`.

use clap::{Arg, ArgMatches};

use super::Mistakes;
use crate::text;

const IGNORED_SWITCHES: &[&str] = &[
    "allocate-node-cidrs",
    "allow-untagged-cloud",
    "alsologtostderr",
    "contention-profiling",
    "disable-http2-serving",
    "enable-leader-migration",
    "logtostderr",
    "permit-address-sharing",
    "permit-port-sharing",
    "profiling",
];

const IGNORED: &[&str] = &[
    "cidr-allocator-type",
    "cloud-provider",
    "concurrent-node-status-updates",
    "controller-start-interval",
    "external-cloud-volume-plugin",
    "feature-gates",
    "http2-max-streams-per-connection",
    "kube-api-content-type",
    "leader-migration-config",
    "log-flush-frequency",
    "min-resync-period",
    "node-sync-period",
    "route-reconciliation-period",
    "stderrthreshold",
    "vmodule",
    "webhook-bind-address",
    "webhook-cert-dir",
    "webhook-secure-port",
    "webhook-tls-cert-file",
    "webhook-tls-private-key-file",
    "webhooks",
];

/// Whoever passes one of these expects an endpoint to be protected, so ignoring it would mislead.
const SECURE_PORT_SWITCHES: &[&str] =
    &["authentication-skip-lookup", "authentication-tolerate-lookup-failure"];

const SECURE_PORT: &[&str] = &[
    "authentication-kubeconfig",
    "authentication-token-webhook-cache-ttl",
    "authorization-always-allow-paths",
    "authorization-kubeconfig",
    "authorization-webhook-cache-authorized-ttl",
    "authorization-webhook-cache-unauthorized-ttl",
    "cert-dir",
    "client-ca-file",
    "requestheader-allowed-names",
    "requestheader-client-ca-file",
    "requestheader-extra-headers-prefix",
    "requestheader-group-headers",
    "requestheader-uid-headers",
    "requestheader-username-headers",
    "tls-cert-file",
    "tls-cipher-suites",
    "tls-min-version",
    "tls-private-key-file",
    "tls-sni-cert-key",
];

const OWN_CREDENTIALS: &str = "use-service-account-credentials";

pub(super) fn args() -> impl Iterator<Item = Arg> {
    let hidden = |name: &&'static str| Arg::new(*name).long(*name).hide(true);
    let switch = move |name| {
        hidden(name)
            .num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true")
            .value_parser(text::boolean)
    };
    let switches = IGNORED_SWITCHES.iter().chain(SECURE_PORT_SWITCHES).chain(&[OWN_CREDENTIALS]).map(switch);
    let port = hidden(&"secure-port").value_parser(clap::value_parser!(u16));
    IGNORED.iter().chain(SECURE_PORT).map(hidden).chain(switches).chain([port])
}

/// Refuses the flags that would restrict access, and returns the others that were given.
pub(super) fn check(matches: &ArgMatches, mistakes: &mut Mistakes) -> Vec<&'static str> {
    let given = |name: &&'static str| matches.contains_id(name);
    let port = matches.get_one::<u16>("secure-port").is_some_and(|port| *port != 0).then_some("secure-port");
    for name in SECURE_PORT.iter().chain(SECURE_PORT_SWITCHES).copied().filter(given).chain(port) {
        mistakes.add(format!(
            "--{name} is for the HTTPS port, which this daemon does not serve: remove it, and restrict the plain \
             HTTP endpoint with --metrics-bind-address"
        ));
    }
    if matches.get_one(OWN_CREDENTIALS) == Some(&true) {
        mistakes.add(format!(
            "--{OWN_CREDENTIALS}=true is not supported, since all controllers share one identity: set it to false \
             and grant that identity their rights"
        ));
    }
    IGNORED.iter().chain(IGNORED_SWITCHES).copied().filter(given).collect()
}
