//! Kubernetes' rules for names and labels.

/// Whether Kubernetes takes `text` as a label's value.
pub fn is_label_value(text: &str) -> bool {
    let marks = ['-', '_', '.'];
    text.len() <= 63
        && text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(&c))
        && !text.starts_with(marks)
        && !text.ends_with(marks)
}

/// Whether Kubernetes takes `text` as a label's key.
pub fn is_label_key(text: &str) -> bool {
    let is_name = |name: &str| !name.is_empty() && is_label_value(name);
    match text.split_once('/') {
        Some((prefix, name)) => is_dns_name(prefix) && is_name(name),
        None => is_name(text),
    }
}

/// Whether `text` is a lower-case DNS name.
pub fn is_dns_name(text: &str) -> bool {
    let is_part = |part: &str| {
        !part.is_empty()
            && is_label_value(part)
            && !part.contains(|c: char| c == '_' || c.is_ascii_uppercase())
    };
    text.len() <= 253 && text.split('.').all(is_part)
}

/// Whether `given` is `known`, or so close to it that it was probably meant to be: within one typing error for a
/// short word, and three for a key with a prefix. Letter case does not count.
pub fn resembles(given: &str, known: &str) -> bool {
    let errors = if known.contains('/') { 3 } else { 1 };
    given.len().abs_diff(known.len()) <= errors
        && strsim::osa_distance(&given.to_lowercase(), &known.to_lowercase()) <= errors
}
