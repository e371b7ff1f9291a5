//! Reading a Service's annotations: per-port forms, mistakes, and which ones have been set before.

use std::collections::{BTreeMap, BTreeSet};

use ccm_core::{
    Notice, Problem, service,
    text::{self, Misspelling},
};
use k8s_openapi::api::core::v1::Service;

use super::annotations::{self, PER_PORT, PREFIX, is_per_port, is_whole};
use crate::reason;

/// Keys are without [`PREFIX`], and may end in a port.
pub(super) struct Annotations<'a> {
    values: BTreeMap<&'a str, &'a str>,
    misspellings: Vec<Misspelling<'a>>,
    /// The Service's TCP ports, as a key spells them.
    ports: Vec<String>,
    /// Whether the Service has an address. Until then, a misspelt annotation has no setting to leave as it is.
    is_serving: bool,
    /// The settings that were annotated at an earlier pass.
    before: &'a BTreeSet<String>,
    /// The port that is being read for, if any.
    pub(super) port: Option<u16>,
    /// The settings that are annotated now, of those that otherwise stay as they are found.
    pub(super) set: BTreeSet<String>,
    /// Why what is being read has no effect. A mistake in it is then only worth a Warning.
    pub(super) unused_because: Option<&'static str>,
    /// By key: why it has no effect, or `None` if it has one on some port.
    unused: BTreeMap<String, Option<&'static str>>,
    /// By key.
    mistakes: BTreeMap<String, String>,
}

impl<'a> Annotations<'a> {
    pub(super) fn new(service: &'a Service, before: &'a BTreeSet<String>) -> Self {
        let all = service.metadata.annotations.iter().flatten();
        let ours = all.clone().filter_map(|(key, value)| Some((key.strip_prefix(PREFIX)?, value.as_str())));
        let ports = service.spec.iter().flat_map(|spec| spec.ports.iter().flatten());
        let ports = ports.filter(|port| port.protocol.as_deref().is_none_or(|it| it == "TCP"));
        Self {
            values: ours.collect(),
            ports: ports.map(|port| port.port.to_string()).collect(),
            misspellings: text::misspellings(all.map(|(key, _)| key), PREFIX, &annotations::names()),
            is_serving: !service::published(service).is_empty(),
            before,
            port: None,
            set: BTreeSet::new(),
            unused_because: None,
            unused: BTreeMap::new(),
            mistakes: BTreeMap::new(),
        }
    }

    /// The value, if the annotation is there and can be read.
    pub(super) fn get<T>(&mut self, name: &str, parse: impl Fn(&str) -> Result<T, String>) -> Option<T> {
        let key = self.key(name)?;
        let value = text::clean(self.values.get(&*key)?);
        // Charts write a blank or `false` for whatever is left out.
        let why = self.unused_because.filter(|_| !value.is_empty() && !value.eq_ignore_ascii_case("false"));
        let unused = self.unused.entry(key).or_insert(why);
        *unused = unused.and(why);
        parse(value).map_err(|allowed| self.refuse(name, &allowed)).ok()
    }

    /// For text, where a blank value is none: charts render one for each value that is left out.
    pub(super) fn text<T>(&mut self, name: &str, parse: impl Fn(&str) -> Result<T, String>) -> Option<T> {
        self.get(name, |value| (!value.is_empty()).then(|| parse(value)).transpose()).flatten()
    }

    /// The value exactly as it was written.
    pub(super) fn raw(&self, name: &str) -> Option<&'a str> {
        self.values.get(&*self.key(name)?).copied()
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
        let forms = [name.to_owned(), self.for_port(name)];
        let earlier: Vec<_> = forms.into_iter().filter(|key| self.before.contains(key)).collect();
        if self.is_held(name) {
            self.set.extend(earlier);
            return None;
        }
        if annotated.is_some() {
            self.set.insert(self.key(name).unwrap_or_else(|| self.for_port(name)));
        }
        annotated.or(cluster_wide).or((!earlier.is_empty()).then_some(default))
    }

    /// Whether a setting that has been read must stay as it is, since its value or its name has a mistake.
    pub(super) fn is_held(&self, name: &str) -> bool {
        let is_missing = |suffix: Option<&str>| match suffix.filter(|_| is_per_port(name)) {
            // A suffix that is none of the Service's ports may be meant for any.
            Some(port) => {
                let is_anothers =
                    self.ports.iter().any(|it| it == port) && self.for_port(name) != format!("{name}.{port}");
                !is_anothers && !self.is_for_this_port(name)
            }
            None => self.key(name).is_none(),
        };
        let misspelt = self.misspellings.iter().filter(|it| it.was_meant).map(|it| (it.nearest, it.suffix));
        let mut meant = misspelt.chain(self.misplaced().map(|(name, suffix)| (name, Some(suffix))));
        self.is_refused(name)
            || (self.is_serving && meant.any(|(meant, suffix)| meant == name && is_missing(suffix)))
    }

    /// If the annotation is absent, the key of one that was probably meant to be it.
    pub(super) fn misspelt_as(&self, name: &str) -> Option<&str> {
        let meant = self.misspellings.iter().find(|it| it.was_meant && it.nearest == name);
        meant.filter(|_| self.key(name).is_none()).map(|it| it.key)
    }

    /// Reads again as if no misspelt name held a setting; `None` if none does.
    pub(super) fn without_holds<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> Option<T> {
        if !self.is_serving || (self.misspellings.is_empty() && self.misplaced().next().is_none()) {
            return None;
        }
        self.is_serving = false;
        let result = read(self);
        self.is_serving = true;
        Some(result)
    }

    /// Each known name that has a suffix which it cannot have, with that suffix.
    fn misplaced(&self) -> impl Iterator<Item = (&'a str, &'a str)> {
        let suffixed = self.values.keys().filter_map(|key| key.split_once('.'));
        suffixed.filter(|(name, port)| {
            is_whole(name) || (is_per_port(name) && self.ports.iter().all(|it| it != port))
        })
    }

    /// Whether an annotation for the port that has been read was refused.
    pub(super) fn has_mistake_for_port(&self) -> bool {
        PER_PORT.iter().any(|known| self.is_refused(known.name))
    }

    pub(super) fn is_refused(&self, name: &str) -> bool {
        self.mistakes.contains_key(self.key(name).as_deref().unwrap_or(name))
    }

    /// Notes that an annotation cannot be honoured.
    pub(super) fn refuse(&mut self, name: &str, why: &str) {
        let key = self.key(name).unwrap_or_else(|| name.to_owned());
        let message = match self.values.get(&*key) {
            _ if self.unused_because.is_some() => return,
            Some(value) => format!("{PREFIX}{key} is {value:?}: {why}"),
            None => format!("{PREFIX}{key}: {why}"),
        };
        self.mistakes.entry(key).or_insert(message);
    }

    /// Notes that an annotation, if it has been read, has no effect after all.
    pub(super) fn ignore(&mut self, key: &str, why: &'static str) {
        if let Some(unused) = self.unused.get_mut(key) {
            unused.get_or_insert(why);
        }
    }

    pub(super) fn is_for_this_port(&self, name: &str) -> bool {
        self.values.contains_key(&*self.for_port(name))
    }

    /// Names all that was refused.
    pub(super) fn mistakes(&self) -> Option<Problem> {
        let messages: Vec<_> = self.mistakes.values().map(String::as_str).collect();
        (!messages.is_empty()).then(|| Problem::fix(reason::INVALID_ANNOTATION, messages.join("; ")))
    }

    /// A Warning for each annotation that has no effect, once all have been read.
    pub(super) fn warnings(&self) -> Vec<Notice> {
        let misspelt = self.misspellings.iter().map(|Misspelling { key, nearest, was_meant, .. }| {
            let held = if *was_meant && self.is_serving { " That setting stays as it is" } else { "" };
            let message = format!("{key} is ignored: did you mean {PREFIX}{nearest}?{held}");
            Notice::new(reason::UNKNOWN_ANNOTATION, message)
        });
        let misplaced = self.misplaced().map(|(name, suffix)| {
            let why = match is_whole(name) {
                true => format!("{name} cannot be set for one port"),
                false => format!("the Service has no TCP port {suffix}"),
            };
            let held = if self.is_serving { ". That setting stays as it is" } else { "" };
            Notice::new(
                reason::UNKNOWN_ANNOTATION,
                format!("{PREFIX}{name}.{suffix} is ignored: {why}{held}"),
            )
        });
        let unused = self.unused.iter().filter_map(|(key, why)| Some(ignored(key, (*why)?)));
        misspelt.chain(misplaced).chain(unused).collect()
    }

    fn key(&self, name: &str) -> Option<String> {
        debug_assert!(is_whole(name) || is_per_port(name), "{name} is not listed");
        [self.for_port(name), name.to_owned()].into_iter().find(|key| self.values.contains_key(&**key))
    }

    fn for_port(&self, name: &str) -> String {
        self.port.map_or_else(|| name.to_owned(), |port| format!("{name}.{port}"))
    }
}

pub(super) fn ignored(name: &str, why: &str) -> Notice {
    Notice::new(reason::ANNOTATION_IGNORED, format!("{PREFIX}{name} is ignored: {why}"))
}
