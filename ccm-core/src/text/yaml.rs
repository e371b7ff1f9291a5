//! The only module that uses `serde_yaml`, which is no longer maintained.

use serde::de::DeserializeOwned;

// The parser's time grows with the square of the nesting, and each alias is a copy. Characters are counted, and
// not tokens, so that no quoting can hide one.
const FILE_BRACKETS: usize = 4096;
const ANNOTATION_BRACKETS: usize = 256;
const ANNOTATION_ALIASES: usize = 32;
const ANNOTATION_KIB: usize = 32;

/// Reads one YAML (or JSON) document. The error gives the line and column.
pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    check_brackets(text, FILE_BRACKETS)?;
    serde_yaml::from_str(text.trim_start_matches('\u{feff}')).map_err(describe)
}

/// Like [`parse`], but ignores any further document, as Go's readers do.
pub fn parse_first<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    check_brackets(text, FILE_BRACKETS)?;
    let first = serde_yaml::Deserializer::from_str(text.trim_start_matches('\u{feff}')).next();
    first.map_or_else(|| parse(text), |first| T::deserialize(first).map_err(describe))
}

/// Like [`parse`], with tighter limits, for text that anybody who may create a Service can write.
pub fn parse_annotation<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    if text.len() > ANNOTATION_KIB << 10 {
        return Err(format!("it is larger than {ANNOTATION_KIB} KiB"));
    }
    if text.matches('*').count() > ANNOTATION_ALIASES {
        return Err(format!("it has more than {ANNOTATION_ALIASES} aliases (*)"));
    }
    check_brackets(text, ANNOTATION_BRACKETS)?;
    parse(text)
}

fn check_brackets(text: &str, most: usize) -> Result<(), String> {
    let within = text.matches(['[', '{']).count() <= most;
    within.then_some(()).ok_or_else(|| format!("it has more than {most} opening brackets"))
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
    fn each_limit_lets_its_figure_pass_and_names_it_beyond() {
        let refusal = |text: String| super::parse_annotation::<Vec<serde_json::Value>>(&text).err();
        let size = |bytes: usize| refusal(format!("[{}]", "a".repeat(bytes - 2)));
        let aliases = |count| refusal(format!("[&a b{}]", ", *a".repeat(count)));
        let brackets = |count: usize| refusal(format!("[{}]", "{},".repeat(count - 1)));
        assert_eq!([size(32 << 10), aliases(32), brackets(256)], [None, None, None]);
        assert_eq!(size((32 << 10) + 1).unwrap(), "it is larger than 32 KiB");
        assert_eq!(aliases(33).unwrap(), "it has more than 32 aliases (*)");
        assert_eq!(brackets(257).unwrap(), "it has more than 256 opening brackets");
        assert!(refusal("- ".repeat(129) + "a").unwrap().starts_with("recursion limit exceeded"));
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
