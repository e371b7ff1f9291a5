//! Which subnets of the external network a floating IP may come from.

use std::{fmt, str::FromStr};

use ccm_core::text;
use regex_lite::{Regex, RegexBuilder};

use crate::client::{Id, Subnet};

/// `floating-subnet-id`, `floating-subnet` and `floating-subnet-tags`, which are taken as a group.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct SubnetChoice {
    /// Beats the other two.
    pub(crate) id: Option<Id>,
    pub(crate) name: Option<NamePattern>,
    pub(crate) tags: Option<TagFilter>,
}

impl SubnetChoice {
    pub(crate) fn is_set(&self) -> bool {
        *self != Self::default()
    }

    pub(crate) fn admits(&self, subnet: &Subnet) -> bool {
        if let Some(id) = &self.id {
            return subnet.id == *id;
        }
        let by_name = |name: &NamePattern| name.regex.is_match(&subnet.name) != name.negated;
        let by_tags = |filter: &TagFilter| {
            let (mut tags, has) = (filter.tags.iter(), |tag| subnet.tags.contains(tag));
            (if filter.all { tags.all(has) } else { tags.any(has) }) != filter.negated
        };
        self.name.as_ref().is_none_or(by_name) && self.tags.as_ref().is_none_or(by_tags)
    }
}

impl fmt::Display for SubnetChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match (&self.id, &self.name, &self.tags) {
            (Some(_), ..) => "floating-subnet-id",
            (_, Some(_), Some(_)) => "floating-subnet and floating-subnet-tags",
            (_, Some(_), None) => "floating-subnet",
            (_, None, _) => "floating-subnet-tags",
        })
    }
}

fn without(prefix: char, text: &str) -> (bool, &str) {
    text.strip_prefix(prefix).map_or((false, text), |rest| (true, rest))
}

/// A glob, or `~` and a regular expression, for the whole name. A leading `!` negates it.
#[derive(Clone, Debug)]
pub(crate) struct NamePattern {
    negated: bool,
    regex: Regex,
}

impl PartialEq for NamePattern {
    fn eq(&self, other: &Self) -> bool {
        (self.negated, self.regex.as_str()) == (other.negated, other.regex.as_str())
    }
}

impl FromStr for NamePattern {
    type Err = String;

    fn from_str(pattern: &str) -> Result<Self, String> {
        let (negated, pattern) = without('!', text::clean(pattern));
        let expression = match without('~', pattern) {
            (true, expression) => expression.to_owned(),
            (false, glob) => regex_lite::escape(glob).replace(r"\*", ".*").replace(r"\?", "."),
        };
        // Anybody who may create a Service can write one, and it is compiled at each pass.
        if pattern.len() > 1 << 10 {
            return Err("is longer than 1 KiB".into());
        }
        let regex = RegexBuilder::new(&format!("^(?:{expression})$")).size_limit(256 << 10).build();
        Ok(Self { negated, regex: regex.map_err(|error| format!("is no regular expression: {error}"))? })
    }
}

/// `a,b` is either tag, and `&a,b` both. A leading `!` negates it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TagFilter {
    negated: bool,
    all: bool,
    tags: Vec<String>,
}

impl FromStr for TagFilter {
    type Err = String;

    fn from_str(filter: &str) -> Result<Self, String> {
        let (negated, filter) = without('!', text::clean(filter));
        let (all, filter) = without('&', filter);
        let tags: Vec<_> = text::list(filter).map(String::from).collect();
        if tags.is_empty() { Err("names no tag".into()) } else { Ok(Self { negated, all, tags }) }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn names_and_tags_choose_subnets() {
        let subnets = [("pub.1", vec!["a"]), ("pub-22", vec!["a", "b"]), ("my-pub", vec![])].map(|(name, tags)| {
            let fields = json!({"id": name, "name": name, "network_id": "n", "cidr": "192.0.2.0/24", "tags": tags});
            serde_json::from_value::<Subnet>(fields).unwrap()
        });
        for (name, tags, expected) in [
            ("pub*", "", "pub.1 pub-22"),
            ("pub.?", "", "pub.1"),
            ("pub", "", ""),
            ("!pub*", "", "my-pub"),
            (r"~pub.\d+|my", "", "pub.1 pub-22"),
            ("", " a, b ", "pub.1 pub-22"),
            ("", "&a,b", "pub-22"),
            ("", "!a,b", "my-pub"),
            ("", "!&a,b", "pub.1 my-pub"),
            ("pub*", "!b", "pub.1"),
        ] {
            let name = Some(name).filter(|it| !it.is_empty()).map(|it| it.parse().unwrap());
            let choice = SubnetChoice { id: None, name, tags: tags.parse().ok() };
            let names: Vec<_> = subnets.iter().filter(|it| choice.admits(it)).map(|it| &*it.name).collect();
            assert_eq!(names.join(" "), expected, "{choice:?}");
        }
        for refused in ["~(", "~(a{100}){1000}", &"a".repeat(1025)] {
            assert!(refused.parse::<NamePattern>().is_err(), "{refused}");
        }
    }
}
