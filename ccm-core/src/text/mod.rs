//! Values as users type them, in flags, variables, annotations and files.
//!
//! An error here says what is allowed; the caller adds the setting's name and the value.

mod misspelling;
mod names;
#[cfg(test)]
mod properties;
mod selector;
pub mod yaml;

use std::{error::Error, fmt::Display, time::Duration};

pub use misspelling::{Misspelling, misspellings};
pub use names::{is_dns_name, is_label_key, is_label_value, resembles};
pub use selector::LabelSelector;

/// No setting needs more, and a longer wait could overflow a clock.
const LONGEST: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// Drops a byte order mark, the blanks around a value and one pair of quotes.
pub fn clean(value: &str) -> &str {
    let value = value.trim_start_matches('\u{feff}').trim();
    let unquoted = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    unquoted('"').or_else(|| unquoted('\'')).map_or(value, str::trim)
}

/// The items of a comma-separated list, cleaned, without the empty ones.
pub fn list(value: &str) -> impl Iterator<Item = &str> {
    let whole = clean(value);
    // In `"a","b"` the outer quotes are no pair.
    let whole = if whole.contains(['"', '\'']) { value } else { whole };
    whole.split(',').map(clean).filter(|item| !item.is_empty())
}

/// A boolean as Go spells it, in any letter case.
pub fn boolean(value: &str) -> Result<bool, String> {
    match clean(value).to_ascii_lowercase().as_str() {
        "1" | "t" | "true" => Ok(true),
        "0" | "f" | "false" => Ok(false),
        _ => Err("must be true or false".into()),
    }
}

/// A duration as Go spells it (`1m30s`), or a whole number of seconds.
pub fn duration(value: &str) -> Result<Duration, String> {
    let value = clean(value).to_lowercase().replace("h ", "h").replace("m ", "m");
    let go = || {
        let parsed = value.parse::<kube::core::Duration>().ok()?;
        (value.contains(|c: char| c.is_ascii_digit()) && !parsed.is_negative()).then(|| parsed.into())
    };
    let parsed = value.parse().ok().map(Duration::from_secs).or_else(go);
    parsed.filter(|parsed| *parsed <= LONGEST).ok_or_else(|| "must be a duration such as 30s or 1m30s".into())
}

/// A host's DNS name, in lower case and with no dot at its end.
pub fn host_name(value: &str) -> Result<String, String> {
    let name = value.trim_end_matches('.').to_lowercase();
    let valid = is_dns_name(&name) && name.parse::<std::net::IpAddr>().is_err();
    valid.then_some(name).ok_or_else(|| "must be a DNS name such as lb.example.com".into())
}

/// A cluster mark.
pub fn cluster_id(value: &str) -> Result<String, &'static str> {
    let id = clean(value);
    (!id.is_empty() && is_label_value(id))
        .then(|| id.to_owned())
        .ok_or("must be 1 to 63 letters, digits, '-', '_' and '.', and begin and end with a letter or digit")
}

/// The innermost cause of an error, which is the part that says what happened.
pub fn root_cause(error: &dyn Error) -> String {
    let innermost = std::iter::successors(error.source(), |cause| (*cause).source()).last();
    innermost
        .map_or_else(|| error.to_string(), |it| crate::tls::explain(it).unwrap_or_else(|| it.to_string()))
}

/// The first few items, since what follows them in a message must survive its cut.
pub fn some_of(items: impl IntoIterator<Item: Display, IntoIter: ExactSizeIterator>) -> String {
    const SHOWN: usize = 3;
    let items = items.into_iter();
    let more = (items.len() > SHOWN).then(|| format!(" and {} more", items.len() - SHOWN));
    Vec::from_iter(items.take(SHOWN).map(|item| item.to_string())).join(", ") + &more.unwrap_or_default()
}

/// One line that cannot act on a terminal. Control characters, and those that reorder text, are escaped as in JSON.
pub fn printable(line: &str) -> String {
    let acts = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    line.chars().map(|c| if acts(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() }).collect()
}

/// Cuts a message to a length that Events and conditions take.
pub(crate) fn shortened(message: &str) -> String {
    const LIMIT: usize = 1000;
    if message.len() <= LIMIT {
        return message.to_owned();
    }
    format!("{}...", &message[..message.floor_char_boundary(LIMIT)])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn booleans_are_read_as_people_type_them() {
        for value in ["true", "1", "T", "TRUE", " True\r\n", "\"true\"", "'true'"] {
            assert_eq!(boolean(value), Ok(true), "{value:?}");
        }
        assert_eq!(boolean("False"), Ok(false));
        for value in ["", "yes", "2", "\"true"] {
            assert!(boolean(value).is_err(), "{value:?}");
        }
    }

    #[test]
    fn durations_take_go_syntax_or_seconds() {
        let cases = [("1m30s", 90_000), ("500ms", 500), ("0", 0), ("15", 15_000), (" 1M 30S\n", 90_000)];
        for (value, millis) in cases {
            assert_eq!(duration(value), Ok(Duration::from_millis(millis)), "{value:?}");
        }
        for value in
            ["", "-", "+", "-5s", "1.5", "1 5", "5d", "soon", "18446744073709551615", "9999999999999h"]
        {
            assert!(duration(value).is_err(), "{value:?}");
        }
    }

    #[test]
    fn lists_lose_blanks_quotes_and_empty_items() {
        for value in ["a,b", " a , b ,\n", "\"a,b\"", "\"a\", \"b\""] {
            assert_eq!(list(value).collect::<Vec<_>>(), ["a", "b"], "{value:?}");
        }
    }

    #[test]
    fn long_messages_are_cut_between_characters() {
        assert_eq!(shortened(&format!("a{}", "é".repeat(600))), format!("a{}...", "é".repeat(499)));
    }
}
