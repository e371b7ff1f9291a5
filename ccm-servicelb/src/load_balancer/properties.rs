//! What must hold for any annotation. `PROPTEST_CASES` says how many cases are tried.

use std::{collections::BTreeSet, net::Ipv4Addr};

use ipnet::Ipv4Net;
use k8s_openapi::api::core::v1::Toleration;
use proptest::{collection::vec, option, prelude::*, sample::select};
use serde_json::json;

use super::tests::{PRIORITY, RANGES, TOLERATIONS, annotated, forwarder, wanted};

const PIECES: &[&str] = &[
    "[",
    "]",
    "{",
    "}",
    "- ",
    ": ",
    ",",
    "\n",
    "  ",
    "\"",
    "&a ",
    "*a",
    "null",
    "key",
    "operator",
    "Exists",
    "value",
    "effect",
    "tolerationSeconds",
    "9223372036854775808",
    "10.0.0.0",
    "/8",
    "/33",
    "::",
    "a.b",
    "İ",
];

fn toleration() -> impl Strategy<Value = Toleration> {
    let effect = option::of(select(&["NoSchedule", "PreferNoSchedule", "NoExecute"][..]));
    ("[a-z0-9]{1,4}", option::of("true|007|1e3|[a-z]{1,3}"), effect, option::of(any::<i64>())).prop_map(
        |(key, value, effect, toleration_seconds)| Toleration {
            key: Some(key),
            operator: Some(if value.is_some() { "Equal" } else { "Exists" }.into()),
            value,
            effect: effect.map(String::from),
            toleration_seconds,
        },
    )
}

proptest! {
    #[test]
    fn any_value_is_read_or_its_annotation_is_named(
        key in select(&[TOLERATIONS, TOLERATIONS, PRIORITY, RANGES][..]),
        pieces in vec(select(PIECES), 0..14),
    ) {
        if let Err(problem) = wanted(&annotated(key, &pieces.concat())).pods {
            prop_assert!(problem.to_string().starts_with(key), "{}", problem);
        }
    }

    #[test]
    fn tolerations_come_through_as_json_and_as_yaml(tolerations in vec(toleration(), 1..4), yaml: bool) {
        let as_yaml = |toleration| {
            let json = json!(toleration);
            let fields = json.as_object().unwrap().iter().map(|(name, value)| format!("{name}: {value}\r\n"));
            format!("- {}", Vec::from_iter(fields).join("  "))
        };
        let text = if yaml { tolerations.iter().map(as_yaml).collect() } else { json!(tolerations).to_string() };
        prop_assert_eq!(forwarder(&annotated(TOLERATIONS, &text)).tolerations, tolerations);
    }

    #[test]
    fn source_ranges_are_neither_lost_nor_widened(ranges in vec((any::<u32>(), 1..=32u8), 1..5)) {
        let ranges = ranges.into_iter().map(|(bits, prefix)| Ipv4Net::new_assert(Ipv4Addr::from(bits), prefix));
        let text: String = ranges.clone().map(|range| format!(" {range},\n")).collect();
        let networks = BTreeSet::from_iter(ranges.map(|range| range.trunc().to_string()));
        prop_assert_eq!(forwarder(&annotated(RANGES, &text)).ranges, Vec::from_iter(networks));
    }
}
