//! What must hold for any text. `PROPTEST_CASES` says how many cases are tried.

use std::{collections::BTreeMap, time::Duration};

use proptest::{
    collection::{btree_map, vec},
    prelude::*,
    sample::select,
};

use super::*;
use crate::ListenAddress;

/// Pieces of every grammar here, which get further into a parser than random characters do.
fn soup() -> impl Strategy<Value = String> {
    const PIECES: &[&str] = &[
        "0",
        "1",
        "9",
        "18446744073709551616",
        "999999999999999999999999999999",
        ".",
        "e",
        "e999",
        "-",
        "+",
        "h",
        "m",
        "s",
        "ms",
        "us",
        "µs",
        "ns",
        "inf",
        "nan",
        " ",
        "\r\n",
        "\t",
        "\u{feff}",
        "\0",
        "\"",
        "'",
        ",",
        "=",
        "!",
        "<",
        ">",
        "(",
        ")",
        "in",
        "notin",
        "a",
        "/",
        "İ",
        "é",
        "[",
        "]",
        "{",
        "}",
        ":",
        ": ",
        "- ",
        "&a ",
        "*a",
        "#",
        "|",
        "---",
        "<<",
        "true",
    ];
    prop_oneof![9 => vec(select(PIECES), 0..12).prop_map(|pieces| pieces.concat()), 1 => any::<String>()]
}

/// What editors and templates put around a value.
fn wrapping() -> impl Strategy<Value = (String, String)> {
    (
        select(&["", " ", "\u{feff}", "\t"][..]),
        select(&["", "\"", "'"][..]),
        select(&["", " ", "\n", "\r\n"][..]),
    )
        .prop_map(|(before, quote, after)| (format!("{before}{quote}"), format!("{quote}{after}")))
}

const KEYS: &[&str] = &["a", "in", "example.com/b_c"];
const VALUES: &[&str] = &["1", "20", "notin", "x.Y"];

proptest! {
    #[test]
    fn no_text_makes_a_parser_panic(text in soup()) {
        let _ = (boolean(&text), text.parse::<LabelSelector>(), text.parse::<ListenAddress>());
        let _ = yaml::parse::<serde_json::Value>(&text);
        prop_assert!(duration(&text).is_err() || duration(&text) <= Ok(LONGEST));
        prop_assert!(list(&text).all(|item| !item.is_empty() && !item.contains(',')));
    }

    #[test]
    fn a_duration_is_the_sum_of_its_parts(
        (hours, minutes, seconds, millis) in (0..1000u64, 0..1000u64, 0..1000u64, 0..1000u64),
        (blank, upper, (before, after)) in (select(&["", " "][..]), any::<bool>(), wrapping()),
    ) {
        let text = format!("{before}{hours}h{blank}{minutes}m{blank}{seconds}s{millis}ms{after}");
        let text = if upper { text.to_uppercase() } else { text };
        let sum = Duration::from_millis(((hours * 60 + minutes) * 60 + seconds) * 1000 + millis);
        prop_assert_eq!(duration(&text), Ok(sum));
    }

    #[test]
    fn a_list_gives_back_its_items(items in vec("[a-z*.=]{1,5}", 0..5), (before, after) in wrapping(), each: bool) {
        let text = match each {
            true => Vec::from_iter(items.iter().map(|item| format!("{before}{item}{after}"))).join(","),
            false => format!("{before}{}{after}", items.join(", ")),
        };
        prop_assert_eq!(Vec::from_iter(list(&text)), items);
    }

    #[test]
    fn a_selector_matches_when_each_of_its_terms_does(
        terms in vec((select(KEYS), 0..8, select(VALUES), select(VALUES), select(&["", " ", "\t "][..])), 0..4),
        labels in btree_map(select(KEYS), select(VALUES), 0..3),
        (before, after) in wrapping(),
    ) {
        let (written, holds): (Vec<_>, Vec<_>) = terms.iter().map(|&(key, operator, one, other, gap)| {
            let value = labels.get(key).copied();
            let number = value.and_then(|value| value.parse::<i64>().ok());
            let listed = value == Some(one) || value == Some(other);
            match operator {
                0 => (format!("{key}{gap}"), value.is_some()),
                1 => (format!("!{gap}{key}"), value.is_none()),
                2 => (format!("{key}{gap}={gap}{one}"), value == Some(one)),
                3 => (format!("{key}{gap}!={gap}{one}"), value != Some(one)),
                4 => (format!("{key} in{gap}({one},{gap}{other})"), listed),
                5 => (format!("{key} notin{gap}({one}{gap},{other})"), !listed),
                6 => (format!("{key}{gap}>{gap}1"), number.is_some_and(|number| number > 1)),
                _ => (format!("{key}{gap}<{gap}20"), number.is_some_and(|number| number < 20)),
            }
        }).unzip();
        let selector = format!("{before}{}{after}", written.join(",")).parse::<LabelSelector>();
        let labels: BTreeMap<_, _> = labels.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        prop_assert_eq!(selector.map(|it| it.matches(&labels)), Ok(!holds.contains(&false)));
    }
}
