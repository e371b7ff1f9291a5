use super::*;

fn read(variables: &[(&str, &str)]) -> (Option<Config>, Mistakes) {
    let variable =
        |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string());
    let mut mistakes = Mistakes::default();
    (Config::read(&variable, &mut mistakes), mistakes)
}

#[test]
fn values_are_read_as_people_type_them() {
    let (config, mistakes) = read(&[
        ("HCLOUD_TOKEN", "\u{feff}abc\r\n"),
        ("HCLOUD_TOKEN_FILE", "/missing"),
        ("HCLOUD_ENDPOINT", "http://127.0.0.1:1/v1/"),
        ("HCLOUD_NETWORK", ""),
        ("HCLOUD_INSTANCES_ADDRESS_FAMILY", "DualStack"),
        ("HCLOUD_LOAD_BALANCERS_LOCATION", " \"FSN1\" "),
        ("HCLOUD_LOAD_BALANCERS_HEALTH_CHECK_INTERVAL", "20"),
        ("HCLOUD_LOAD_BALANCERS_HEALTH_CHECK_RETRIES", "0"),
    ]);
    assert!(mistakes.is_empty(), "{mistakes}");
    let config = config.unwrap();
    assert_eq!(config.token.value().expose(), "abc");
    assert_eq!(
        (&*config.endpoint, config.network, config.routes_enabled),
        ("http://127.0.0.1:1/v1", None, false)
    );
    assert_eq!(config.families, Families { ipv4: true, ipv6: true });
    assert_eq!(
        config.defaults,
        Defaults { location: Some("fsn1".into()), check_interval: Some(20), ..Default::default() }
    );
}

#[test]
fn every_mistake_is_named_and_no_secret() {
    let wrong = [
        ("HCLOUD_TOKEN", "s3cret s3cret"),
        ("HCLOUD_DEBUG", ""),
        ("HCLOUD_ENDPOINT", "api.example.com"),
        ("HCLOUD_SERVER_CACHE_MODE", "some"),
        ("HCLOUD_METRICS_ADDRESS", "8233"),
        ("HCLOUD_LOAD_BALANCERS_LOCATION", "fsn1"),
        ("HCLOUD_LOAD_BALANCERS_NETWORK_ZONE", "eu-central"),
        ("HCLOUD_LOAD_BALANCERS_HEALTH_CHECK_INTERVAL", "2s"),
        ("ROBOT_PASSWORD", "s3cret"),
        ("ROBOT_PROVIDER_ID_FORMAT", "bm"),
    ];
    let message = read(&[&wrong[..], &[("ROBOT_ENABLED", "true")]].concat()).1.to_string();
    assert!(wrong.iter().all(|(name, _)| message.contains(name)) && !message.contains("s3cret"), "{message}");
}

#[test]
fn an_empty_token_wins_over_its_file() {
    let (config, mistakes) = read(&[("HCLOUD_TOKEN", ""), ("HCLOUD_TOKEN_FILE", "/missing")]);
    assert!(config.is_none() && mistakes.to_string().starts_with("HCLOUD_TOKEN is missing or empty"));
}

#[test]
fn help_lists_every_variable_that_is_read() {
    let listed =
        VARIABLES.iter().flat_map(|(names, meaning)| names.split(", ").chain(meaning.split([' ', ','])));
    let listed: Vec<_> = listed.collect();
    let variable = |name: &str| {
        let suffix = name.trim_start_matches("HCLOUD_LOAD_BALANCERS_");
        assert!(listed.contains(&name) || listed.contains(&suffix), "{name}");
        ["ROBOT_ENABLED", "HCLOUD_NETWORK"].contains(&name).then(|| "1".to_owned())
    };
    Config::read(&variable, &mut Mistakes::default());
}
