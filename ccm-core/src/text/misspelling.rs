//! Annotations that were meant for a provider, and that it does not know.

use strsim::osa_distance;

/// An annotation whose prefix or name is mistyped.
#[derive(Debug, PartialEq)]
pub struct Misspelling<'a> {
    /// The key as it was written.
    pub key: &'a str,
    /// The known name that is nearest.
    pub nearest: &'static str,
    /// Whether it is so near that it was probably meant. That setting must then stay as it is.
    pub was_meant: bool,
    /// What follows the name, such as a port.
    pub suffix: Option<&'a str>,
}

/// Those of `keys` that have `prefix` or nearly so, and are not that prefix with one of the `names`.
pub fn misspellings<'a>(
    keys: impl IntoIterator<Item = &'a String>,
    prefix: &str,
    names: &[&'static str],
) -> Vec<Misspelling<'a>> {
    let misspelling = |key: &'a String| {
        // A dot in the place of the slash leaves the prefix as long as it was.
        let (domain, rest) = key.split_once('/').or_else(|| key.split_at_checked(prefix.len()))?;
        let (whole, suffix) =
            rest.split_once('.').map_or((rest, None), |(name, suffix)| (name, Some(suffix)));
        let is_known = key.starts_with(prefix) && names.contains(&whole);
        if is_known || osa_distance(&letters(domain), &letters(prefix)) > 3 {
            return None;
        }
        let name = whole.trim_end_matches(|c: char| c.is_ascii_digit());
        let suffix = suffix.or(whole.get(name.len()..).filter(|digits| !digits.is_empty()));
        let given = letters(name);
        // A long part of a name, such as `proxy-protocol` of `uses-proxyprotocol`, counts as one typing error.
        let distance = |known: &str| match letters(known) {
            known if given.len() >= 8 && known != given && known.contains(&given) => 1,
            known => osa_distance(&given, &known),
        };
        let nearest = *names.iter().min_by_key(|known| distance(known))?;
        Some(Misspelling {
            key,
            nearest,
            was_meant: distance(nearest) <= (nearest.len() / 4).clamp(1, 3),
            suffix,
        })
    };
    keys.into_iter().filter_map(misspelling).collect()
}

fn letters(text: &str) -> String {
    text.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_key_is_judged_by_its_prefix_and_its_name() {
        let cases = [
            ("lb.example.org/uses-proxyprotocol.443", None),
            ("other.example.net/uses-proxyprotocol", None),
            ("lb.example.org/Uses_ProxyProtocol", Some(("uses-proxyprotocol", true))),
            ("lb.example.org/proxy-protocol", Some(("uses-proxyprotocol", true))),
            ("l-b.example.com/protocol", Some(("protocol", true))),
            ("lb.example.org.protocol", Some(("protocol", true))),
            ("lb.example.org/protocol-443", Some(("protocol", true))),
            ("lb.example.org/tpye", Some(("type", true))),
            ("lb.example.org/tier", Some(("type", false))),
        ];
        for (key, expected) in cases {
            let keys = [key.to_owned()];
            let found =
                super::misspellings(&keys, "lb.example.org/", &["protocol", "type", "uses-proxyprotocol"]);
            assert_eq!(found.first().map(|it| (it.nearest, it.was_meant)), expected, "{key}");
        }
    }
}
