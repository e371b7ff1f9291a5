use super::*;

/// Loads `config.yaml` from a directory with these files.
fn load(files: &[(&str, &str)]) -> Result<Config, String> {
    let directory = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let path = directory.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    let mut mistakes = Mistakes::default();
    let config = Config::load(&directory.path().join("config.yaml"), &mut mistakes);
    if mistakes.is_empty() { Ok(config) } else { Err(mistakes.to_string()) }
}

fn one(content: &str) -> Result<Config, String> {
    load(&[("config.yaml", content)])
}

fn ports(config: &Config) -> Vec<u16> {
    config.reserved.iter().map(|port| port.number).collect()
}

const FULL: &str = "\
dns: {baseDomain: example.com}
node:
  hostnameOverride: Edge-1
  nodeIP: 192.0.2.10
  nodeIPv6: 2001:DB8:0:0::10
network:
  clusterNetwork: [10.42.0.0/16, 'fd01::/48']
  cniPlugin: none
ingress:
  listenAddress: [eth1, '', '2001:0DB8::0001']
  ports:
    http: 8080
  tuningOptions: {threadCount: 4}
";

#[test]
fn our_keys_are_read_and_the_others_ignored() {
    let expected = Config {
        node_ip: "192.0.2.10".parse().ok(),
        node_ipv6: "2001:db8::10".parse().ok(),
        node_name: Some("edge-1".into()),
        families: vec![Family::IPv4, Family::IPv6],
        without_ovn: true,
        reserved: vec!["8080/TCP".parse().unwrap(), "443/TCP".parse().unwrap()],
        listen: vec![Listen::Nic("eth1".into()), Listen::Address("2001:db8::1".parse().unwrap())],
    };
    assert_eq!(one(FULL), Ok(expected));
}

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    for variant in [
        FULL.replace('\n', "\r\n"),
        format!("\u{feff}{FULL}"),
        format!("---\n{FULL}---\n"),
        FULL.replace("nodeIP:", "nodeIp:").replace("ingress:", "Ingress:"),
        FULL.replace("192.0.2.10", "\" 192.0.2.10 \"  # eth0").replace("8080", "'8080'"),
    ] {
        assert_eq!(one(&variant), one(FULL), "{variant}");
    }
}

#[test]
fn blank_files_and_empty_values_give_the_defaults() {
    assert_eq!(ports(&Config::default()), [80, 443]);
    for content in ["", " \n", "# all defaults\n", "node:\ningress:\n", "node: {nodeIP: ''}", "{}"] {
        assert_eq!(one(content), Ok(Config::default()), "{content:?}");
    }
}

#[test]
fn drop_ins_merge_maps_replace_lists_and_remove_with_null() {
    let config = load(&[
        ("config.yaml", FULL),
        ("config.d/20-b.yaml", "ingress: {listenAddress: [eth3], ports: {https: 8443}}"),
        ("config.d/10-a.yaml", "ingress: {listenAddress: [eth2]}\nnode: {nodeIP: null}\nnetwork: null"),
        ("config.d/15-blank.yaml", "# nothing\n"),
        ("config.d/30-c.yml", "ingress: {status: Removed}"),
        ("config.d/30-c.yaml.bak", "}{"),
    ])
    .unwrap();
    assert_eq!(config.listen, [Listen::Nic("eth3".into())]);
    assert_eq!(ports(&config), [8080, 8443]);
    assert_eq!((config.node_ip, config.node_name.as_deref()), (None, Some("edge-1")));
    assert_eq!((config.families, config.without_ovn), (vec![], false));
}

#[test]
fn a_subdirectory_takes_its_turn_by_name_and_no_main_file_is_needed() {
    let http = |port| format!("ingress: {{ports: {{http: {port}}}}}");
    let (first, second, third) = (http(1), http(2), http(3));
    let mut files = vec![("config.d/a.yaml", &*first), ("config.d/b/z.yaml", &*second)];
    assert_eq!(ports(&load(&files).unwrap()), [2, 443]);
    files.push(("config.d/b.yaml", &third));
    assert_eq!(ports(&load(&files).unwrap()), [3, 443]);
}

#[test]
fn a_removed_router_reserves_nothing() {
    assert_eq!(one("ingress: {status: Removed}").unwrap().reserved, []);
}

#[test]
fn a_mistake_is_named_with_its_file_and_line() {
    for (content, expected) in [
        ("node:\n  hostnameOverride: a\n  nodeIP: 192.0.2\n", "\"192.0.2\" is not an IP address at line 3"),
        ("node:\n  nodeIPv6: 192.0.2.1\n", "is not an IPv6 address at line 2"),
        ("ingress:\n  ports:\n    http: 0\n", "is not a port from 1 to 65535 at line 3"),
        ("ingress:\n  status: Off\n", "is not Managed or Removed at line 2"),
        ("ingress:\n  listenAddress: eth0\n", "expected a sequence at line 2"),
        ("network:\n  clusterNetwork:\n  - 10.42.0.0/16\n  - fd01\n", "10.42.0.0/16 at line 4"),
        ("node:\n  hostnameOverride: édge 1\n", "'-' and '.' at line 2"),
        ("dns: {}\nnode: edge\n", "expected keys with values at line 2"),
        ("node:\n\tnodeIP: 192.0.2.1\n", "at line 2"),
        ("dns:\n  baseDomain: 'a\n", "at line 2"),
        ("x: &x {nodeIP: 192.0.2.1}\nnode:\n  <<: *x\n", "write its keys out at line 3"),
    ] {
        let error = load(&[("config.d/10.yaml", content)]).unwrap_err();
        assert!(error.contains("config.d/10.yaml: ") && error.contains(expected), "{error}");
    }
}

#[test]
fn a_path_that_leads_nowhere_is_a_mistake() {
    assert!(load(&[]).unwrap_err().contains("no such file"));
}

proptest::proptest! {
    #[test]
    fn any_file_is_read_or_the_place_of_its_mistake_is_named(
        lines in proptest::collection::vec(
            "( {2}){0,2}(- )?((node|nodeIP|network|clusterNetwork|ingress|ports|http|status|listenAddress|<<): )?\
             (|null|0|80|65536|Removed|192\\.0\\.2\\.1|::1|10\\.0\\.0\\.0/8|\\[\\]|\\{\\}|&a|\\*a|\\[)",
            1..5,
        ),
    ) {
        let read = |end| text::yaml::parse_first::<Option<Section<File>>>(&(lines.join(end) + end))
            .map(|layer| layer.map(|Section(layer)| format!("{:?}", Config::from(layer))));
        let (unix, windows) = (read("\n"), read("\r\n"));
        proptest::prop_assert!(unix.as_ref().err().is_none_or(|error| error.contains("line ")), "{:?}", unix);
        proptest::prop_assert_eq!(unix, windows);
    }
}
