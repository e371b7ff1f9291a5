//! Kubernetes label selectors in their text form.

use std::{collections::BTreeMap, str::FromStr};

use super::names::{is_label_key, is_label_value};

/// A parsed label selector, such as `role=edge,zone in (a,b),!spot`. The empty one selects everything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LabelSelector(Vec<(String, Test)>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Test {
    Present,
    Absent,
    In(Vec<String>),
    NotIn(Vec<String>),
    Above(i64),
    Below(i64),
}

impl LabelSelector {
    /// Whether every term holds for these labels.
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.0.iter().all(|(key, test)| {
            let value = labels.get(key);
            let number = || value.and_then(|value| value.parse::<i64>().ok());
            match test {
                Test::Present => value.is_some(),
                Test::Absent => value.is_none(),
                Test::In(values) => value.is_some_and(|value| values.contains(value)),
                Test::NotIn(values) => value.is_none_or(|value| !values.contains(value)),
                Test::Above(bound) => number().is_some_and(|number| number > *bound),
                Test::Below(bound) => number().is_some_and(|number| number < *bound),
            }
        })
    }

    /// A label that whatever matches has, with one of these values.
    pub(crate) fn required(&self) -> Option<(&str, &[String])> {
        self.0.iter().find_map(|(key, test)| match test {
            Test::In(values) => Some((key.as_str(), values.as_slice())),
            _ => None,
        })
    }
}

impl FromStr for LabelSelector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = super::clean(text);
        if text.is_empty() {
            return Ok(Self::default());
        }
        let mut in_set = false;
        let terms = text.split(|c| {
            in_set = (in_set || c == '(') && c != ')';
            c == ',' && !in_set
        });
        let parse = |text: &str| {
            term(text.trim()).ok_or_else(|| {
                format!(
                    "must be a label selector such as \"a=b,c in (d,e),!f\"; {:?} is no term",
                    text.trim()
                )
            })
        };
        terms.map(parse).collect::<Result<_, _>>().map(Self)
    }
}

fn term(text: &str) -> Option<(String, Test)> {
    if let Some(key) = text.strip_prefix('!').map(str::trim) {
        return is_label_key(key).then(|| (key.to_owned(), Test::Absent));
    }
    let end = text.find(|c: char| c.is_whitespace() || "=!<>(".contains(c)).unwrap_or(text.len());
    let (key, rest) = text.split_at(end);
    let rest = rest.trim();
    let test = if rest.is_empty() {
        Test::Present
    } else if let Some(one) = rest.strip_prefix("==").or_else(|| rest.strip_prefix('=')) {
        Test::In(vec![value(one)?])
    } else if let Some(one) = rest.strip_prefix("!=") {
        Test::NotIn(vec![value(one)?])
    } else if let Some(bound) = rest.strip_prefix('>') {
        Test::Above(bound.trim().parse().ok()?)
    } else if let Some(bound) = rest.strip_prefix('<') {
        Test::Below(bound.trim().parse().ok()?)
    } else {
        let (operator, set) = rest.strip_suffix(')')?.split_once('(')?;
        let values = set.split(',').map(value).collect::<Option<_>>()?;
        match operator.trim().to_ascii_lowercase().as_str() {
            "in" => Test::In(values),
            "notin" => Test::NotIn(values),
            _ => return None,
        }
    };
    is_label_key(key).then(|| (key.to_owned(), test))
}

fn value(text: &str) -> Option<String> {
    let text = super::clean(text);
    is_label_value(text).then(|| text.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_operator_matches_as_in_kubernetes() {
        let labels = [("role", "edge"), ("example.com/zone", "b"), ("cores", "8"), ("empty", "")];
        let labels = labels.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        let cases = [
            ("", true),
            ("role", true),
            ("! role", false),
            ("role=edge", true),
            (" role == \"edge\"\n", true),
            ("role=Edge", false),
            ("role!=edge", false),
            ("other!=edge", true),
            ("empty=", true),
            ("example.com/zone in (a, b),role=edge", true),
            ("example.com/zone notin(a,b)", false),
            ("other NotIn (a)", true),
            ("cores>4,cores<9", true),
            ("cores>8", false),
            ("role>0", false),
        ];
        for (text, expected) in cases {
            assert_eq!(text.parse::<LabelSelector>().unwrap().matches(&labels), expected, "{text:?}");
        }
    }

    #[test]
    fn a_broken_term_is_named() {
        for text in ["a=b=c", "a in (b", "a in b", "a b", "a: b", "=b", "!", "!a=b", "a,,b", "a>b", "a (b)"] {
            assert!(text.parse::<LabelSelector>().is_err(), "{text:?}");
        }
        assert!("a=b, c d".parse::<LabelSelector>().unwrap_err().ends_with("\"c d\" is no term"));
    }
}
