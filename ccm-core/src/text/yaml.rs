//! The only module that uses `serde_yaml`, which is no longer maintained.

use serde::de::DeserializeOwned;

// The parser's time grows with the square of the nesting. Characters are counted, and not tokens, so
// that no quoting can hide one.
const FILE_BRACKETS: usize = 4096;

/// Reads one YAML (or JSON) document. The error gives the line and column.
pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    check_brackets(text)?;
    serde_yaml::from_str(text.trim_start_matches('\u{feff}')).map_err(describe)
}

/// Like [`parse`], but ignores any further document, as Go's readers do.
pub fn parse_first<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    check_brackets(text)?;
    let first = serde_yaml::Deserializer::from_str(text.trim_start_matches('\u{feff}')).next();
    first.map_or_else(|| parse(text), |first| T::deserialize(first).map_err(describe))
}

fn check_brackets(text: &str) -> Result<(), String> {
    let within = text.matches(['[', '{']).count() <= FILE_BRACKETS;
    within.then_some(()).ok_or_else(|| format!("it has more than {FILE_BRACKETS} opening brackets"))
}

fn describe(error: serde_yaml::Error) -> String {
    match error.location() {
        // serde_yaml leaves this one place out of its message.
        Some(place) if (place.line(), place.column()) == (1, 1) => format!("{error} at line 1 column 1"),
        _ => error.to_string(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_mistake_at_the_very_start_has_a_line_too() {
        assert!(super::parse::<u8>("```yaml").unwrap_err().ends_with("at line 1 column 1"));
    }

    #[test]
    fn deep_nesting_is_refused() {
        assert!(
            super::parse::<serde_json::Value>(&("- ".repeat(129) + "a"))
                .unwrap_err()
                .starts_with("recursion limit exceeded")
        );
        for parse in [super::parse::<()>, super::parse_first] {
            assert_eq!(parse(&"[".repeat(4097)).unwrap_err(), "it has more than 4096 opening brackets");
        }
    }

    #[test]
    fn only_parse_first_lets_a_second_document_pass() {
        assert_eq!(super::parse_first("1\n---\n2\n"), Ok(1));
        assert_eq!(super::parse_first(""), Ok(None::<u8>));
        assert!(super::parse::<u8>("1\n---\n2\n").is_err());
    }
}
