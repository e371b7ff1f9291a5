//! What must hold for any annotation. `PROPTEST_CASES` says how many cases are tried.

use std::sync::LazyLock;

use ccm_core::{Mistakes, Problem};
use k8s_openapi::api::core::v1::{Service, ServicePort};
use proptest::{collection::vec, prelude::*, sample::select};

use super::{
    Identity,
    annotations::{PER_PORT, PREFIX, WHOLE},
    parse::parse,
};
use crate::config::Config;

/// Values that some annotation takes, and values that are nearly so.
const VALUES: &[&str] = &[
    "true",
    "F",
    "0",
    "1",
    "3",
    "60",
    "61",
    "65536",
    "-1",
    "4294967296",
    "5s",
    "1m",
    "1.5h",
    "tcp",
    "HTTP",
    "https",
    "managed",
    "uploaded",
    "lb11",
    "FSN1",
    "round_robin",
    "least-connections",
    "10.0.0.5",
    "10.0.0.0/24",
    "::1",
    "a.example.com",
    "*.example.com.",
    "a=b",
    "a in (b)",
    "2??",
    "/healthz",
    "İ",
    "\0",
    "../../servers?x=1#",
];

fn annotations() -> impl Strategy<Value = Vec<(String, String)>> {
    let name = (
        select(Vec::from_iter(WHOLE.iter().chain(PER_PORT).map(|it| it.name))),
        select(&["", "", "", ".80", ".443", ".1"][..]),
    );
    let value = vec(select(VALUES), 1..3).prop_map(|items| items.join(","));
    vec((name.prop_map(|(name, port)| format!("{PREFIX}{name}{port}")), value), 1..5)
}

/// The outcome in a form that can be compared.
fn read(annotations: impl IntoIterator<Item = (String, String)>) -> Result<String, Problem> {
    static CONFIG: LazyLock<Config> = LazyLock::new(|| {
        let variable = |name: &str| matches!(name, "HCLOUD_TOKEN" | "HCLOUD_NETWORK").then(|| "5".into());
        Config::read(&variable, &mut Mistakes::default()).unwrap()
    });
    let mut service = Service::default();
    service.metadata.annotations = Some(annotations.into_iter().collect());
    let port = |port| ServicePort { port, node_port: Some(30000 + port), ..Default::default() };
    service.spec.get_or_insert_default().ports = Some(vec![port(80), port(443)]);
    let mut wanted = parse(&service, &Default::default(), |_| Default::default(), &CONFIG);
    wanted.mistakes.pop().map_or(Ok(()), Err)?;
    // They quote values as they were typed.
    wanted.notices.clear();
    Ok(format!("{wanted:?} {}", Identity::of(&service, None, false).name()))
}

proptest! {
    #[test]
    fn blanks_and_quotes_change_nothing(
        annotations in annotations(),
        (quote, end) in (select(&["", "\"", "'"][..]), select(&[" ", "\n", "\r\n"][..])),
    ) {
        let typed = annotations.iter().map(|(name, value)| (name.clone(), format!(" {quote}{value}{quote}{end}")));
        // Beside uploaded certificates, only the Go controller's own spelling of the type counts.
        let has = |name: &str| annotations.iter().any(|(key, _)| key.ends_with(name));
        prop_assume!(!(has("certificate-type") && has("http-certificates")));
        prop_assert_eq!(read(typed).ok(), read(annotations).ok());
    }

    #[test]
    fn any_value_is_read_or_its_annotation_is_named(mut annotations in annotations(), value: String) {
        annotations[0].1 = value;
        if let Err(problem) = read(annotations) {
            let message = problem.to_string();
            prop_assert!(matches!(problem, Problem::Fix(_)) && message.starts_with(PREFIX), "{}", message);
            prop_assert!(!message.contains(char::is_control), "{:?}", message);
        }
    }
}
