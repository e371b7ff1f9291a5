//! The samples, and files as people mistype them.

use std::{fs, time::Duration};

use super::{
    document::{GLOBAL, LOAD_BALANCER, NETWORKING, Section},
    *,
};
use crate::client::{Identity, Login, Method, Named, Scope, User};

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/samples");
/// Four lines.
const LOGIN: &str = "[Global]\nauth-url = http://127.0.0.1:5000\nuser-id = u\npassword = p\n";

fn source() -> Source {
    Source { path: "cloud.conf".into(), ..Source::default() }
}

fn sample_text(name: &str) -> String {
    fs::read_to_string(Path::new(SAMPLES).join(name)).unwrap()
}

/// Without its `ca-file`, which is on no machine that runs tests.
pub(crate) fn sample(name: &str) -> Config {
    source().parse(&sample_text(name).replace("ca-file=", "#")).unwrap()
}

/// `[LoadBalancer]` with these lines, which may go on to other sections.
pub(crate) fn services(lines: &str) -> Arc<super::Services> {
    source().parse(&format!("{LOGIN}[LoadBalancer]\n{lines}")).unwrap().services.unwrap()
}

/// The section `lb` with these lines, which may go on to other sections.
pub(crate) fn section(lines: &str) -> Arc<NodeBalancer> {
    source().parse(&format!("{LOGIN}[NodeLoadBalancer \"lb\"]\n{lines}")).unwrap().node_balancers["lb"]
        .clone()
}

fn document(name: &str) -> Document {
    let mut remarks = Remarks::default();
    let document = Document::parse(&sample_text(name), &mut remarks);
    assert_eq!(remarks.errors, [""; 0]);
    document
}

/// A value of any type, as text.
fn shown(section: &Section, key: &str) -> String {
    (section.written(key).map(String::from))
        .or(section.boolean(key).map(|value| value.to_string()))
        .or(section.integer(key).map(|value| value.to_string()))
        .or(section.duration(key).map(|value| format!("{value:?}")))
        .unwrap_or_else(|| format!("{:?}", section.list(key)))
}

#[test]
fn every_sample_reads_as_the_go_controller_reads_it() {
    const NETWORK: &str = "aaaaaaaa-0000-4000-8000-000000000001";
    let monitor = [("monitor-delay", "60s"), ("monitor-timeout", "30s"), ("monitor-max-retries", "3")];
    let expected: &[(_, _, &[_])] = &[
        ("rke.conf", GLOBAL, &[("auth-url", "http://127.0.0.1:5000/v3"), ("region", "[]")]),
        (
            "rke.conf",
            LOAD_BALANCER,
            &[("lb-version", "v2"), ("floating-network-id", NETWORK), ("create-monitor", "true")],
        ),
        ("rke.conf", LOAD_BALANCER, &monitor),
        (
            "kubespray.conf",
            GLOBAL,
            &[("auth-url", "http://127.0.0.1:5000/identity/"), ("region", "RegionOne")],
        ),
        ("kubespray.conf", LOAD_BALANCER, &monitor),
        (
            "kubespray.conf",
            LOAD_BALANCER,
            &[("create-monitor", "false"), ("manage-security-groups", "true"), ("internal-lb", "false")],
        ),
        (
            "kubespray.conf",
            LOAD_BALANCER,
            &[("subnet-id", "bbbbbbbb-0000-4000-8000-000000000001"), ("lb-provider", "octavia")],
        ),
        ("kubespray.conf", NETWORKING, &[("internal-network-name", r#"["nodes", "storage net"]"#)]),
        (
            "kubespray.conf",
            NETWORKING,
            &[("public-network-name", r#"["public"]"#), ("ipv6-support-disabled", "false")],
        ),
        ("magnum.conf", GLOBAL, &[("ca-file", "/etc/kubernetes/ca-bundle.crt"), ("region", "RegionOne")]),
        ("magnum.conf", LOAD_BALANCER, &monitor),
        (
            "magnum.conf",
            LOAD_BALANCER,
            &[("lb-provider", "ovn"), ("lb-method", "SOURCE_IP_PORT"), ("create-monitor", "true")],
        ),
        (
            "magnum.conf",
            LOAD_BALANCER,
            &[("subnet-id", "bbbbbbbb-0000-4000-8000-000000000002"), ("floating-network-id", NETWORK)],
        ),
        ("magnum.conf", NETWORKING, &[("internal-network-name", r#"["demo-cluster"]"#)]),
        ("appcred-crlf.conf", GLOBAL, &[("region", "RegionTwo"), ("os-endpoint-type", "internal")]),
        ("appcred-crlf.conf", LOAD_BALANCER, &[("max-shared-lb", "5"), ("create-monitor", "true")]),
        (
            "quoting.conf",
            GLOBAL,
            &[("auth-url", "http://127.0.0.1:5000/v3"), ("region", "RegionTwo"), ("tls-insecure", "True")],
        ),
        (
            "quoting.conf",
            LOAD_BALANCER,
            &[("create-monitor", "true"), ("cascade-delete", "false"), ("lb-provider", "")],
        ),
        ("quoting.conf", LOAD_BALANCER, &[("monitor-delay", "90s"), ("node-selector", "env=prod, ingress")]),
        ("quoting.conf", NETWORKING, &[("public-network-name", r#"["ext-a", "ext-b"]"#)]),
        ("quoting.conf", NETWORKING, &[("address-sort-order", "192.168.0.0/16,10.0.0.0/8")]),
    ];
    for (file, name, values) in expected {
        let section = document(file).section(name);
        for (key, value) in *values {
            assert_eq!(shown(&section, key), *value, "{file}: {key}");
        }
    }
    assert!(sample_text("appcred-crlf.conf").contains("\r\n"), "the sample has lost its line ends");
    let crlf = document("appcred-crlf.conf");
    let classes: BTreeMap<_, _> = crlf.titled("loadbalancerclass").collect();
    assert_eq!(classes.keys().copied().collect::<Vec<_>>(), ["Office", "internetFacing"]);
    assert_eq!(classes["Office"].text("floating-subnet-tags"), Some("&office,v4"));
    assert_eq!(classes["internetFacing"].text("floating-subnet"), Some("ext-*"));
    assert_eq!(classes["internetFacing"].text("floating-network-id"), Some(NETWORK));
    assert!(!sample("quoting.conf").cloud.tls.insecure);
}

#[test]
fn a_byte_order_mark_and_windows_line_ends_change_nothing() {
    let saved = format!("\u{feff}{}", sample_text("quoting.conf").replace('\n', "\r\n"));
    assert_eq!(source().parse(&saved).unwrap(), sample("quoting.conf"));
}

#[test]
fn a_bad_line_is_named_with_its_key_and_never_its_value() {
    let lb = "[NodeLoadBalancer \"lb\"]";
    let cases = [
        (r"password = s3cret\b".into(), "line 5: password: to write a backslash"),
        (r#"password = "s3cret\b""#.into(), "line 5: password: to write a backslash"),
        ("password = \"s3cret".into(), "line 5: password: a quote is not closed"),
        ("auth_url = http://s3cret".into(), "line 5: auth_url: a name has only letters, digits and -"),
        ("password: s3cret".into(), "line 5: must have the form key = value"),
        ("password".into(), "line 5: password: needs = and a value"),
        ("auth-url = s3cret".into(), "line 5: auth-url: must be a URL"),
        ("os-endpoint-type = s3cret".into(), "line 5: os-endpoint-type: must be public"),
        ("ca-file = /nowhere".into(), "line 5: ca-file: cannot read /nowhere"),
        ("application-credential-id = a".into(), "line 1: application-credential-secret: is missing"),
        ("tenant-name = t".into(), "line 5: tenant-name: needs domain-id"),
        ("[LoadBalancer]\ncreate-monitor = s3cret".into(), "line 6: create-monitor: must be true or false"),
        ("[LoadBalancer]\nmax-shared-lb =".into(), "line 6: max-shared-lb: must be a whole number"),
        ("[LoadBalancer]\nlb-version = v1".into(), "line 6: lb-version: must be v2"),
        ("[LoadBalancer".into(), "line 5: a section begins with"),
        ("[NodeLoadBalancer]".into(), "line 5: needs a name"),
        (format!("{lb}\nedge-selectr = a"), "line 6: edge-selectr: is not one of"),
        (format!("{lb}\nedge-selector = a b"), "line 6: edge-selector: must be a label selector"),
        (format!("{lb}\napi-ports = 443"), "line 6: api-ports: port 443 is among the ingress-ports"),
        (format!("{lb}\napi-ports = 70000"), "line 6: api-ports: \"70000\" is no port"),
        (format!("{lb}\napi-ports =\ningress-ports ="), "line 6: api-ports: is empty"),
        (format!("{lb}\nid = ../pools"), "line 6: id: must be an ID"),
        (format!("{lb}\nmonitor-delay = 500ms"), "line 6: monitor-delay: must be from 1"),
        (format!("{lb}\nmonitor-max-retries = 11"), "line 6: monitor-max-retries: must be from 1 to 10"),
        (format!("{lb}\nlb-method = RANDOM"), "line 6: lb-method: must be ROUND_ROBIN"),
        (format!("{lb}\ninternal-lb\nfloating-ip = 192.0.2.1"), "line 7: floating-ip: cannot go with"),
        (
            format!("{lb}\nid = a\n[NodeLoadBalancer \"z\"]\nid = A"),
            "line 8: id: is also that of section \"lb\"",
        ),
    ];
    for (lines, expected) in cases {
        let errors = source().parse(&format!("{LOGIN}{lines}\n")).unwrap_err();
        assert!(
            errors.len() == 1 && errors[0].starts_with(&format!("cloud.conf, {expected}")),
            "{lines}: {errors:?}"
        );
        assert!(!errors[0].contains("s3cret"), "{errors:?}");
    }
    assert!(source().parse("region = r").unwrap_err()[0].contains("line 1: comes before any section"));
}

#[test]
fn a_comment_inside_a_word_cuts_the_value_with_a_warning() {
    for (value, read, warned) in
        [("abc#1", "abc", true), ("abc #1", "abc", false), ("\"abc#1\"", "abc#1", false)]
    {
        let config = source().parse(&format!("{LOGIN}password={value}")).unwrap();
        assert_eq!(config.cloud.login.identity, Identity::Password(User::Id("u".into()), read.into()));
        let warnings = config.warnings.concat();
        assert_eq!(warnings.starts_with("cloud.conf, line 5: password: "), warned, "{value}");
        assert!(!warnings.contains("abc") && !format!("{config:?}").contains("abc"));
    }
}

#[test]
fn a_duration_without_a_unit_is_in_seconds() {
    let config = source().parse(&format!("{LOGIN}[Metadata]\nrequest-timeout = 10")).unwrap();
    assert_eq!(config.cloud.timeout, Duration::from_secs(10));
    let shared = section("[LoadBalancer]\nmonitor-delay = 60\nmonitor-timeout = 30").shared;
    assert_eq!((shared.delay, shared.timeout), (Some(60), Some(30)));
}

#[test]
fn a_section_has_defaults_and_takes_the_rest_from_load_balancer() {
    let empty = section("");
    assert_eq!(empty.ports().collect::<Vec<_>>(), [6443, 80, 443]);
    assert_eq!(empty.provider.as_deref(), Some("amphora"));

    let shared = "[LoadBalancer]\nsubnet-id = AA\nlb-provider = ovn\ninternal-lb = true";
    let plain = section(shared);
    assert_eq!(
        (&plain.subnet, plain.provider.as_deref(), plain.internal),
        (&"aa".parse().ok(), Some("ovn"), true)
    );

    let own = "subnet-id =\nlb-provider =\nfloating-ip = 192.0.2.1\napi-ports = 6443, 9345\ningress-ports =";
    let own = section(&format!("{own}\nlb-method = source_ip\n{shared}"));
    assert_eq!((&own.subnet, &own.provider, own.internal), (&None, &None, false));
    assert_eq!((own.ports().collect::<Vec<_>>(), own.own.method), (vec![6443, 9345], Some(Method::SourceIp)));
}

fn through_yaml(path: &Path, keys: &str, os_cloud: Option<&str>) -> Result<Cloud, String> {
    let source = Source { cloud: os_cloud.map(String::from), ..source() };
    let text = format!("[Global]\nuse-clouds=true\nclouds-file={}\n{keys}", path.display());
    source.parse(&text).map(|config| config.cloud).map_err(|errors| errors.concat())
}

#[test]
fn an_entry_of_clouds_yaml_is_chosen_by_key_or_variable() {
    let read = |keys, os_cloud| through_yaml(&Path::new(SAMPLES).join("clouds.yaml"), keys, os_cloud);
    let first = read("cloud=openstack\nusername=ignored\ntenant-id=ignored", Some("staging")).unwrap();
    let identity =
        Identity::CredentialById("55555555555545558555555555555555".into(), "made-up-yaml-secret".into());
    assert_eq!(first.login, Login { identity, scope: None });
    assert_eq!(
        (first.auth_url.as_str(), first.region.as_deref(), first.interface),
        ("http://127.0.0.1:5000/", Some("RegionOne"), "public")
    );

    let staging = read("cloud=staging\nregion=RegionTwo\npassword=ignored", None).unwrap();
    let user = User::Name("stage".into(), Named::Name("Default".into()));
    let scope = Some(Scope::ProjectId("66666666666646668666666666666666".into()));
    assert_eq!(
        staging.login,
        Login { identity: Identity::Password(user, r"it's #not; a\comment".into()), scope }
    );
    assert_eq!(
        (staging.auth_url.as_str(), staging.region.as_deref(), staging.interface),
        ("http://127.0.0.1:5001/v3/", Some("RegionTwo"), "internal")
    );
    assert_eq!(read("", Some("staging")).unwrap(), Cloud { region: Some("RegionOne".into()), ..staging });

    for keys in ["", "cloud=missing"] {
        assert!(read(keys, None).unwrap_err().ends_with("which are: openstack, staging"));
    }
}

#[test]
fn secure_yaml_overrides_an_entry_and_a_profile_fills_it() {
    let directory = tempfile::tempdir().unwrap();
    let write = |name, text| fs::write(directory.path().join(name), text).unwrap();
    write(
        "clouds.yaml",
        "\u{feff}base: &b {user_id: '007'}\r\nclouds: {a: {profile: p, auth: {<<: *b, password: old}}}",
    );
    write("secure.yml", "clouds: {a: {auth: {password: 0123}}}");
    write("clouds-public.yaml", "public-clouds: {p: {auth: {auth_url: 'http://127.0.0.1:1'}}}");
    let read = || through_yaml(&directory.path().join("clouds.yaml"), "", None);
    assert_eq!(read().unwrap().login.identity, Identity::Password(User::Id("007".into()), "0123".into()));

    write("secure.yml", "clouds:\n  a:\n    auth: s3cret");
    let error = read().unwrap_err();
    assert!(
        error.contains("clouds.a.auth: wrong type") && error.contains("line 3") && !error.contains("s3cret"),
        "{error}"
    );
}

proptest::proptest! {
    #[test]
    fn any_quoted_password_comes_through_whole(password in "[^\r\n\0]{1,40}") {
        let quoted = password.replace('\\', r"\\").replace('"', "\\\"");
        let config = source().parse(&format!("{LOGIN}password = \"{quoted}\" ; note")).unwrap();
        assert_eq!(config.cloud.login.identity, Identity::Password(User::Id("u".into()), password.as_str().into()));
    }
}
