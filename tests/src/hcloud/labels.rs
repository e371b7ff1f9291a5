//! Label syntax and selectors.

use super::model::Labels;
use super::reply::{Outcome, Refusal};
use super::settings::Edition;

fn is_word(text: &str) -> bool {
    let edge = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(edge)
        && text.ends_with(edge)
        && text.chars().all(|c| edge(c) || "-_.".contains(c))
}

fn is_key(key: &str) -> bool {
    match key.split_once('/') {
        Some((prefix, name)) => prefix.len() <= 253 && prefix.split('.').all(is_word) && is_word(name),
        None => is_word(key),
    }
}

pub(super) fn check(labels: &Labels) -> Outcome<()> {
    labels.iter().try_for_each(|(key, value)| {
        let fine = is_key(key) && !key.starts_with("hetzner.cloud/") && (value.is_empty() || is_word(value));
        Refusal::invalid("labels", format!("label {key}={value} is not allowed")).unless(fine)
    })
}

struct Requirement {
    key: String,
    /// `None` asks only whether the key is there.
    values: Option<Vec<String>>,
    negated: bool,
    /// It is written with `!=`.
    is_inequality: bool,
}

#[derive(Default)]
pub(super) struct Selector(Vec<Requirement>);

impl Selector {
    pub(super) fn parse(text: &str) -> Outcome<Self> {
        let mut in_set = false;
        let terms = text.split(|c| {
            in_set = (in_set || c == '(') && c != ')';
            c == ',' && !in_set
        });
        let requirements = terms.map(|term| Requirement::parse(term.trim())).collect::<Option<_>>();
        requirements.map(Self).ok_or_else(|| Refusal::invalid("label_selector", "malformed selector"))
    }

    pub(super) fn matches(&self, labels: &Labels, edition: Edition) -> bool {
        self.0.iter().all(|Requirement { key, values, negated, is_inequality }| {
            let holds =
                labels.get(key).is_some_and(|value| values.as_ref().is_none_or(|it| it.contains(value)));
            let needs_key = *is_inequality && edition == Edition::Live;
            holds != *negated && (!needs_key || labels.contains_key(key))
        })
    }
}

impl Requirement {
    fn parse(term: &str) -> Option<Self> {
        let operators = [("!=", true), ("==", false), ("=", false), (" notin ", true), (" in ", false)];
        let split =
            operators.iter().find_map(|(operator, negated)| Some((term.split_once(operator)?, *negated)));
        let (key, values, negated) = match split {
            Some(((key, values), negated)) => {
                let values = values.trim().trim_start_matches('(').trim_end_matches(')').split(',');
                (key.trim(), Some(values.map(|value| value.trim().to_owned()).collect()), negated)
            }
            None => (term.trim_start_matches('!'), None, term.starts_with('!')),
        };
        is_key(key).then(|| Self { key: key.to_owned(), values, negated, is_inequality: term.contains("!=") })
    }
}
