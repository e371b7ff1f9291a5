use std::time::Duration;

use clap::Command;

use super::{Action, Query, line::Invocation, own_command, parse};
use crate::{Mistakes, NoFlags, Problem, Profile, Provider, Runtime, Settings, output::Output};

struct Cloud;

impl Provider for Cloud {
    const NAME: &str = "ccm-test";
    const VERSION: &str = "0";
    const ABOUT: &str = "";
    const CONTROLLERS: &[&str] = &["extra"];
    const IGNORED_FLAGS: &[&str] = &["concurrent-node-syncs"];
    type Flags = NoFlags;

    fn configure(_: NoFlags, _: &Settings, _: &mut Mistakes) -> Option<Self> {
        Some(Self)
    }

    fn profile(&self) -> Profile {
        Profile { metrics_port: Some(8234), ..Profile::new("test") }
    }

    async fn start(&self, _: &mut Runtime) -> Result<(), Problem> {
        Ok(())
    }

    fn commands() -> Vec<Command> {
        vec![Command::new("prepare").arg(clap::Arg::new("master").long("master"))]
    }
}

#[test]
fn a_providers_command_comes_first_and_has_only_its_own_flags() {
    let words = |line: &str| line.split(' ').map(String::from).collect::<Vec<_>>();
    let flags = own_command::<Cloud>(&words("prepare --master a_b")).unwrap().unwrap();
    assert_eq!(flags.get_one::<String>("master").unwrap(), "a_b");
    assert!(own_command::<Cloud>(&words("prepare --kubeconfig=k")).unwrap().is_err());
    assert!(own_command::<Cloud>(&words("plan --master a")).is_none());
    let late = parse::<Cloud>(words("--kubeconfig=k prepare"), None, &mut Mistakes::default());
    assert!(late.err().unwrap().to_string().contains("prepare must be the first argument"));
}

fn read(line: &str) -> (Invocation<NoFlags>, Vec<String>) {
    let mut mistakes = Mistakes::default();
    let invocation = parse::<Cloud>(line.split_whitespace().map(String::from), None, &mut mistakes).unwrap();
    (invocation, mistakes.0)
}

fn settings(line: &str) -> Settings {
    let (invocation, mistakes) = read(line);
    assert_eq!(mistakes, [""; 0], "{line}");
    invocation.settings
}

fn running(line: &str) -> Vec<&'static str> {
    let settings = settings(line);
    ["cloud-node", "cloud-node-lifecycle", "service", "route", "extra"]
        .into_iter()
        .filter(|name| settings.runs(name))
        .collect()
}

#[test]
fn the_go_manifests_arguments_are_accepted() {
    let hccm = settings(
        "--allow-untagged-cloud --cloud-provider=hcloud --route-reconciliation-period=30s --webhook-secure-port=0 \
         --leader-elect=false --feature-gates=A=true --allocate-node-cidrs=true --cluster-cidr=10.244.0.0/16",
    );
    assert!(!hccm.elects(&Cloud.profile()));
    assert_eq!(hccm.cluster_cidrs, ["10.244.0.0/16".parse().unwrap()]);
    assert_eq!(hccm.ignored.len(), 6);
    assert_eq!(
        settings("--concurrent-node-syncs=2 --concurrent-service-syncs=2").ignored,
        ["concurrent-node-syncs"]
    );

    let occm = settings(
        "/bin/openstack-cloud-controller-manager --v=1 --cluster-name=a --cloud-config=/etc/cloud.conf \
         --cloud-provider=openstack --use-service-account-credentials=false --bind-address=127.0.0.1",
    );
    assert_eq!(occm.metrics_address(&Cloud.profile()), "127.0.0.1:8234".parse().ok());
}

#[test]
fn go_syntax_is_understood() {
    assert_eq!(settings("--resync_period 1m30s").resync_period, Some(Duration::from_secs(90)));
    assert_eq!(settings("--cluster-name=a --cluster-name b_c").cluster_name, "b_c");
    assert!(settings("--leader-elect=0 --leader-elect").elects(&Cloud.profile()));
    for line in ["-v=4", "-v 4", "-v4", "--v=4", "--v 4"] {
        assert!(settings(line).log_filter.would_enable("ccm_core", &tracing::Level::DEBUG), "{line}");
    }
    let (invocation, mistakes) =
        read("--cluster-name=a --leader-elect plan --output json --cluster-name plan");
    assert!(
        mistakes.is_empty()
            && matches!(
                invocation.action,
                Some(Action::Plan { query: Query { output: Output::Json, .. }, .. })
            )
    );
    assert_eq!(invocation.settings.cluster_name, "plan");
}

#[test]
fn the_first_entry_that_names_a_controller_decides() {
    assert_eq!(running("").len(), 5);
    assert_eq!(
        running("--controllers=*,-cloud-node,-node-route-controller"),
        ["cloud-node-lifecycle", "service", "extra"]
    );
    assert_eq!(running("--controllers -route,route --controllers=service-lb-controller"), ["service"]);
    assert_eq!(running("--controllers=route,extra --configure-cloud-routes=false"), ["extra"]);
}

#[test]
fn a_daemon_for_one_class_runs_only_services_under_its_own_lease() {
    let line = "--load-balancer-class=abc --serve-classless=false";
    assert_eq!(running(line), ["service"]);
    assert_eq!(settings(line).lease(&Cloud.profile()).name, "ccm-ba7816bf8f");
    assert_eq!(
        settings("--load-balancer-class=abc").lease(&Cloud.profile()).name,
        "cloud-controller-manager"
    );
}

#[test]
fn every_mistake_is_named_and_no_unknown_flags_value() {
    let (_, mistakes) = read(
        "--resync-period=soon --token s3cret --leader-elect false --controllers=nodes --cluster-cidr=10.0.0.0 \
         --leader-elect-lease-duration=5s --client-ca-file=x --tls-curve-preferences=X25519 --yes --key=s3cret",
    );
    let expected = [
        "--resync-period",
        "--token",
        "--flag=value",
        "--yes",
        "--key",
        "\"nodes\"",
        "--tls-curve-preferences",
        "--cluster-cidr",
        "--leader-elect-lease-duration",
        "--client-ca-file",
    ];
    assert_eq!(mistakes.len(), expected.len(), "{mistakes:#?}");
    for (mistake, expected) in mistakes.iter().zip(expected) {
        assert!(mistake.contains(expected) && !mistake.contains("s3cret"), "{mistake}");
    }
}

const FLAGS: &[(&str, &[&str])] = &[
    ("cluster-name", &["a", "b_c=d", "plan", "-x"]),
    ("resync-period", &["0", "90", "1m30s", "soon"]),
    ("controllers", &["*", "-route", "*,-service", "nodes", ""]),
    ("cluster-cidr", &["10.0.0.0/8", "10.0.0.0/8,fd00::/48", "10.0.0.0/33"]),
    ("kube-api-qps", &["0", "0.5", "1e-300", "1e300", "-1", "NaN", "inf"]),
    ("kube-api-burst", &["0", "10", "4294967295", "-1"]),
    ("leader-elect-lease-duration", &["0", "1ns", "20s", "87600h"]),
    ("leader-elect-retry-period", &["0", "1s", "87600h"]),
    ("concurrent-service-syncs", &["0", "5", "18446744073709551615"]),
    ("metrics-bind-address", &[":1", "[::1]:1", "0", "host"]),
    ("secure-port", &["0", "65536"]),
    ("v", &["0", "9", "256"]),
    ("no-such-flag", &["s3cret"]),
];

proptest::proptest! {
    // A case builds the whole command line parser, so the default is lower than elsewhere.
    #![proptest_config(proptest::test_runner::Config::with_cases(48))]

    #[test]
    fn every_spelling_of_flags_gives_the_same_settings_and_mistakes(
        flags in proptest::collection::vec((proptest::sample::select(FLAGS), 0..99usize, 0..4u8), 0..5),
    ) {
        let (mut plain, mut spelt) = (Vec::new(), Vec::new());
        for ((name, values), choice, spelling) in flags {
            let value = values[choice % values.len()];
            plain.push(format!("--{name}={value}"));
            let name = if spelling % 2 == 0 { name.replace('-', "_") } else { name.into() };
            spelt.extend(if spelling < 2 { vec![format!("--{name}={value}")] } else { vec![format!("--{name}"), value.into()] });
        }
        let [plain, spelt] = [plain, spelt].map(|words| {
            let mut mistakes = Mistakes::default();
            let settings = parse::<Cloud>(words, None, &mut mistakes).unwrap().settings;
            format!("{settings:?} {mistakes}")
        });
        proptest::prop_assert!(!plain.contains("s3cret"), "{}", plain);
        proptest::prop_assert_eq!(plain, spelt);
    }
}
