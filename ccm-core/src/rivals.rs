//! Writes to a Service or a Node that another controller keeps undoing. They back off, so that the two do not fight.
//!
//! We write a field only when it differs from what we want. Writing the same value to it again therefore means that
//! somebody has changed it in between.

use std::{collections::HashMap, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use parking_lot::Mutex;
use serde::Serialize;
use sha2::{Digest, Sha256};
use tokio::time::Instant;

use crate::{Backoff, Notice, Store, Subject, Watched, api::FIELD_MANAGER, reason};

/// How often a value is written again at once, as after a `kubectl replace`, before the writes back off.
const FREE_REWRITES: u32 = 3;
/// A value that has lasted this long beyond its backoff is not being fought over.
const FORGET_AFTER: Duration = Duration::from_secs(120);
/// An edit that follows our write within this time may be the rival's own answer to it.
const RIVALS_ANSWER: Duration = Duration::from_secs(5);

/// A part of an object that we write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Field {
    Finalizers,
    Record,
    Annotations,
    Conditions,
    Ingress,
    NodeAddresses,
    NodeLabels,
}

impl Field {
    fn path(self) -> &'static [&'static str] {
        match self {
            Self::Finalizers => &["metadata", "finalizers"],
            Self::Record => &["metadata", "annotations", crate::service::RECORD],
            Self::Annotations => &["metadata", "annotations"],
            Self::Conditions => &["status", "conditions"],
            Self::Ingress => &["status", "loadBalancer", "ingress"],
            Self::NodeAddresses => &["status", "addresses"],
            Self::NodeLabels => &["metadata", "labels"],
        }
    }
}

/// A value for a field. Only its hash is kept, since all that matters is whether two are equal.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Write {
    pub(crate) field: Field,
    value: [u8; 32],
}

impl Write {
    pub(crate) fn new(field: Field, value: &impl Serialize) -> Self {
        Self { field, value: Sha256::digest(serde_json::to_vec(value).unwrap_or_default()).into() }
    }
}

/// Our last write to each field of each object.
#[derive(Default)]
pub(crate) struct Rivals(Mutex<HashMap<Subject, Vec<History>>>);

struct History {
    write: Write,
    written_at: Instant,
    rewrites: u32,
    backoff: Backoff,
    backoff_until: Instant,
    /// Who undid the write, in words.
    rival: String,
    /// The current pass has left the write out.
    withheld: bool,
    /// The Warning has been sent since the last write.
    warned: bool,
}

impl History {
    fn new(write: Write) -> Self {
        Self {
            write,
            written_at: Instant::now(),
            rewrites: 0,
            backoff: Backoff::new(Duration::from_secs(10), Duration::from_secs(600)),
            backoff_until: Instant::now(),
            rival: String::new(),
            withheld: false,
            warned: false,
        }
    }

    fn is_current(&self) -> bool {
        Instant::now() < self.backoff_until + FORGET_AFTER
    }

    fn notice(&self) -> Notice {
        let message = format!(
            "our write to {} keeps being undone by {}, so it is made less and less often. Stop that controller, or \
             make it leave this field alone. The next write is within 10 minutes, or when you edit the object",
            self.write.field.path().join("."),
            self.rival
        );
        Notice::new(reason::RIVAL_CONTROLLER, message)
    }
}

impl Rivals {
    /// Says why `write` has to be left out for now, if it has.
    pub(crate) fn withhold(&self, object: &Subject, write: Write) -> Option<Notice> {
        let mut objects = self.0.lock();
        let mut histories = objects.get_mut(object)?.iter_mut();
        let history = histories.find(|it| it.write == write && it.backoff_until > Instant::now())?;
        history.withheld = true;
        Some(history.notice())
    }

    /// Awaits `send`, which makes these `writes`, and counts them if it succeeds.
    pub(crate) async fn count<K: Watched, T, E>(
        &self,
        store: &Store<K>,
        object: &K,
        writes: &[Write],
        send: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let subject = Subject::of(object);
        let mut rivals = Vec::new();
        for write in writes {
            // The rival is the field's manager only until we write, so it is looked up first.
            let starts_backoff = self.rewrites_after(&subject, *write) >= FREE_REWRITES;
            rivals.push(if starts_backoff {
                store.rival_of(object, write.field.path()).await
            } else {
                String::new()
            });
        }
        let sent = send.await?;
        writes.iter().zip(rivals).for_each(|(write, rival)| self.note(&subject, *write, rival));
        Ok(sent)
    }

    /// Ends a pass. If it has withheld a write, returns when to try again, and the Warnings that are not yet sent.
    pub(crate) fn end_pass(&self, object: &Subject) -> Option<(Instant, Vec<Notice>)> {
        let mut objects = self.0.lock();
        let (mut due, mut warnings) = (Vec::new(), Vec::new());
        for history in objects.get_mut(object)?.iter_mut().filter(|history| history.withheld) {
            due.push(history.backoff_until);
            warnings.extend((!history.warned).then(|| history.notice()));
            (history.withheld, history.warned) = (false, true);
        }
        Some((due.into_iter().min()?, warnings))
    }

    /// The user has edited the object, which allows one more write of each field.
    pub(crate) fn edited(&self, object: &Subject) {
        for history in self.0.lock().get_mut(object).into_iter().flatten() {
            if history.written_at.elapsed() > RIVALS_ANSWER {
                history.backoff_until = history.backoff_until.min(Instant::now());
            }
        }
    }

    fn rewrites_after(&self, object: &Subject, write: Write) -> u32 {
        let objects = self.0.lock();
        let earlier =
            objects.get(object).into_iter().flatten().find(|it| it.write == write && it.is_current());
        earlier.map_or(0, |history| history.rewrites + 1)
    }

    fn note(&self, object: &Subject, write: Write, rival: String) {
        let mut objects = self.0.lock();
        objects.retain(|_, histories| histories.iter().any(History::is_current));
        let histories = objects.entry(object.clone()).or_default();
        let earlier = histories.extract_if(.., |history| history.write.field == write.field).next();
        let mut history = match earlier.filter(|earlier| earlier.write == write && earlier.is_current()) {
            Some(earlier) => {
                History { rewrites: earlier.rewrites + 1, backoff: earlier.backoff, ..History::new(write) }
            }
            None => History::new(write),
        };
        if history.rewrites >= FREE_REWRITES {
            history.backoff_until += history.backoff.next_delay();
            history.rival = rival;
        }
        histories.push(history);
    }
}

/// See [`Store::rival_of`].
pub(crate) fn describe(managers: &[ManagedFieldsEntry], field: &[&str]) -> String {
    let owns = |entry: &&ManagedFieldsEntry| {
        let fields = entry.fields_v1.as_ref().map(|fields| &fields.0);
        field.iter().fold(fields, |fields, name| fields?.get(format!("f:{name}"))).is_some()
    };
    let is_another = |entry: &&ManagedFieldsEntry| entry.manager.as_deref() != FIELD_MANAGER.get().copied();
    // A second daemon of ours has our name, so an owner of that name counts if there is no other.
    let candidates: [Vec<_>; 3] = [
        managers.iter().filter(owns).filter(is_another).collect(),
        managers.iter().filter(owns).filter(|_| field[0] == "status").collect(),
        managers.iter().filter(is_another).collect(),
    ];
    let entries = candidates.into_iter().find(|entries| !entries.is_empty()).unwrap_or_default();
    let names: std::collections::BTreeSet<_> =
        entries.iter().filter_map(|entry| entry.manager.as_deref()).collect();
    match Vec::from_iter(names.into_iter().map(|name| format!("{name:?}"))).as_slice() {
        [] => "a controller that left no field manager".into(),
        [one] => format!("the field manager {one}"),
        several => format!("one of the field managers {}", several.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Service;
    use tokio::time::advance;

    use super::*;

    /// Offers the write once a second, as a rival that undoes it at once makes us do.
    async fn writes_in(rivals: &Rivals, seconds: u32, write: Write) -> usize {
        let (service, mut writes) = (Subject::of(&Service::default()), 0);
        for _ in 0..seconds {
            if rivals.withhold(&service, write).is_none() {
                rivals.note(&service, write, String::new());
                writes += 1;
            }
            advance(Duration::from_secs(1)).await;
        }
        writes
    }

    #[tokio::test(start_paused = true)]
    async fn a_write_that_is_always_undone_backs_off_to_ten_minutes_and_a_new_value_does_not() {
        let (rivals, write) = (Rivals::default(), Write::new(Field::Ingress, &"192.0.2.1"));
        assert_eq!(writes_in(&rivals, 8, write).await, 4);
        writes_in(&rivals, 3600, write).await;
        let hourly = writes_in(&rivals, 3600, write).await;
        assert!((6..=8).contains(&hourly), "{hourly}");
        assert_eq!(writes_in(&rivals, 1, Write::new(Field::Ingress, &"192.0.2.2")).await, 1);
    }

    #[tokio::test(start_paused = true)]
    async fn an_edit_ends_the_backoff_unless_it_answers_our_write() {
        let (rivals, write) = (Rivals::default(), Write::new(Field::Record, &"{}"));
        let service = Subject::of(&Service::default());
        writes_in(&rivals, 4, write).await;
        rivals.edited(&service);
        assert_eq!(writes_in(&rivals, 5, write).await, 0);
        rivals.edited(&service);
        assert_eq!(writes_in(&rivals, 5, write).await, 1);
    }
}
