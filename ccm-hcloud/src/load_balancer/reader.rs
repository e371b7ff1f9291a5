//! Reading a Service's annotations: per-port forms, mistakes, and which ones have been set before.

use std::collections::{BTreeMap, BTreeSet};

use ccm_core::{Notice, Problem, text};

use super::annotations::{PER_PORT, PREFIX, WHOLE, is_per_port, is_whole};
use crate::reason;

pub(super) struct Annotations<'a> {
    values: BTreeMap<&'a str, &'a str>,
    /// The settings that were annotated at an earlier pass.
    before: &'a BTreeSet<String>,
    /// The port that is being read for, if any.
    pub(super) port: Option<u16>,
    /// The settings that are annotated now, of those that otherwise stay as they are found.
    pub(super) set: BTreeSet<String>,
    /// What is being read has no effect, so a mistake in it is only worth a Warning.
    pub(super) lenient: bool,
    mistakes: BTreeSet<String>,
    harmless: BTreeSet<String>,
}

impl<'a> Annotations<'a> {
    pub(super) fn new(all: Option<&'a BTreeMap<String, String>>, before: &'a BTreeSet<String>) -> Self {
        let ours = all
            .into_iter()
            .flatten()
            .filter_map(|(key, value)| Some((key.strip_prefix(PREFIX)?, value.as_str())));
        Self {
            values: ours.collect(),
            before,
            port: None,
            set: BTreeSet::new(),
            lenient: false,
            mistakes: BTreeSet::new(),
            harmless: BTreeSet::new(),
        }
    }

    /// The value, if the annotation is there and can be read.
    pub(super) fn get<T>(&mut self, name: &str, parse: impl Fn(&str) -> Result<T, String>) -> Option<T> {
        let value = *self.values.get(&*self.key(name)?)?;
        parse(text::clean(value)).map_err(|allowed| self.refuse(name, &allowed)).ok()
    }

    /// For text, where a blank value is none: charts render one for each value that is left out.
    pub(super) fn text<T>(&mut self, name: &str, parse: impl Fn(&str) -> Result<T, String>) -> Option<T> {
        self.get(name, |value| (!value.is_empty()).then(|| parse(value)).transpose()).flatten()
    }

    /// For a setting that stays as it is found unless somebody has an opinion. `annotated` or the cluster-wide
    /// default decides; if its annotation has been removed, it goes back to `default`.
    pub(super) fn kept<T>(
        &mut self,
        name: &str,
        annotated: Option<T>,
        cluster_wide: Option<T>,
        default: T,
    ) -> Option<T> {
        if annotated.is_some() {
            self.set.insert(self.key(name).unwrap_or_else(|| self.for_port(name)));
        }
        let was_set = self.before.contains(name) || self.before.contains(&self.for_port(name));
        annotated.or(cluster_wide).or(was_set.then_some(default))
    }

    /// Notes that an annotation cannot be honoured.
    pub(super) fn refuse(&mut self, name: &str, why: &str) {
        let key = self.key(name).unwrap_or_else(|| name.to_owned());
        let list = if self.lenient { &mut self.harmless } else { &mut self.mistakes };
        list.insert(match self.values.get(&*key) {
            Some(value) => format!("{PREFIX}{key} is {value:?}: {why}"),
            None => format!("{PREFIX}{key}: {why}"),
        });
    }

    pub(super) fn is_for_this_port(&self, name: &str) -> bool {
        self.values.contains_key(&*self.for_port(name))
    }

    /// Names all that was wrong.
    pub(super) fn check(&self) -> Result<(), Problem> {
        if self.mistakes.is_empty() {
            return Ok(());
        }
        Err(Problem::fix(
            reason::INVALID_ANNOTATION,
            self.mistakes.iter().map(String::as_str).collect::<Vec<_>>().join("; "),
        ))
    }

    /// A Warning for each annotation under our prefix that has no effect, because of its name or of a harmless mistake.
    pub(super) fn unknown(&self, ports: &BTreeSet<u16>) -> Vec<Notice> {
        let hint = |key: &str| {
            let (name, port) = key.split_once('.').map_or((key, None), |(name, port)| (name, Some(port)));
            match port {
                None if is_whole(name) || is_per_port(name) => None,
                Some(port) if is_per_port(name) && ports.iter().any(|known| known.to_string() == port) => {
                    None
                }
                Some(port) if is_per_port(name) => Some(format!("the Service has no TCP port {port}")),
                Some(_) if is_whole(name) => Some(format!("{name} cannot be set for one port")),
                _ => {
                    let distance = |known: &&str| strsim::damerau_levenshtein(known, &name.to_lowercase());
                    WHOLE
                        .iter()
                        .chain(PER_PORT)
                        .map(|known| known.name)
                        .min_by_key(distance)
                        .map(|nearest| format!("did you mean {PREFIX}{nearest}?"))
                }
            }
        };
        let notice = |key: &&str| {
            Some(Notice::new(reason::UNKNOWN_ANNOTATION, format!("{PREFIX}{key} is ignored: {}", hint(key)?)))
        };
        let harmless = self.harmless.iter().map(|mistake| {
            Notice::new(reason::ANNOTATION_IGNORED, format!("{mistake}. A TCP check does not use it"))
        });
        self.values.keys().filter_map(notice).chain(harmless).collect()
    }

    fn key(&self, name: &str) -> Option<String> {
        debug_assert!(is_whole(name) || is_per_port(name), "{name} is not listed");
        [self.for_port(name), name.to_owned()].into_iter().find(|key| self.values.contains_key(&**key))
    }

    fn for_port(&self, name: &str) -> String {
        self.port.map_or_else(|| name.to_owned(), |port| format!("{name}.{port}"))
    }
}
