//! core/v1 Events, which are the only kind that the Go controllers' roles may write.

use std::{collections::HashMap, sync::Arc, time::Duration};

use k8s_openapi::{
    api::core::v1::{self as core, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
    jiff::Timestamp,
};
use kube::{
    Api, Client,
    api::{Patch, PatchParams, PostParams},
};
use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot},
    time::Instant,
};

use crate::{Backoff, Notice, Problem, Reason, Subject, text};

/// How long the API server keeps an Event by default.
const LIFETIME: Duration = Duration::from_secs(3600);
const REMINDER: Duration = Duration::from_secs(50 * 60);
/// The allowance of one object for one reason: a burst, and then one Event per interval, as in client-go.
const BURST: u32 = 25;
const INTERVAL: Duration = Duration::from_secs(300);
/// How many Events of one reason may wait.
const BACKLOG: usize = 4096;
const ATTEMPTS: usize = 8;

/// Something that happened, to be shown by `kubectl describe`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Event {
    /// It went as it should.
    Normal(Notice),
    /// Somebody should look.
    Warning(Notice),
}

/// An Event with its object and its source.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Entry {
    component: &'static str,
    subject: Subject,
    kind: &'static str,
    reason: Reason,
    message: String,
}

impl Entry {
    /// `None` if neither the Event nor its pass has an object.
    pub(crate) fn new(component: &'static str, event: Event, own: Option<&Subject>) -> Option<Self> {
        let (kind, notice) = match event {
            Event::Normal(notice) => ("Normal", notice),
            Event::Warning(notice) => ("Warning", notice),
        };
        let subject = notice.subject.map(|subject| *subject).or_else(|| own.cloned())?;
        Some(Self {
            component,
            subject,
            kind,
            reason: notice.reason,
            message: text::shortened(&notice.message),
        })
    }
}

enum Message {
    /// With its place in its reason's backlog.
    Send(Box<Entry>, OwnedSemaphorePermit),
    Flush(oneshot::Sender<()>),
}

/// Queues Events. No pass waits for one to be written.
#[derive(Clone)]
pub(crate) struct Recorder {
    queue: mpsc::UnboundedSender<Message>,
    backlogs: Arc<Mutex<HashMap<Reason, Arc<Semaphore>>>>,
    /// How many passes currently raise each Warning, and when it was last sent.
    active: Arc<Mutex<HashMap<Entry, (usize, Instant)>>>,
}

impl Recorder {
    pub(crate) fn new(client: Client) -> (Self, impl Future<Output = ()>) {
        let (queue, messages) = mpsc::unbounded_channel();
        (Self::sending_to(queue), Writer { client, history: History::default() }.run(messages))
    }

    #[cfg(test)]
    pub(crate) fn detached() -> Self {
        Self::sending_to(mpsc::unbounded_channel().0)
    }

    fn sending_to(queue: mpsc::UnboundedSender<Message>) -> Self {
        Self { queue, backlogs: Arc::default(), active: Arc::default() }
    }

    pub(crate) fn send(&self, entry: Entry) {
        if entry.kind == "Warning" {
            tracing::warn!(about = %entry.subject, reason = entry.reason.as_str(), "{}", entry.message);
        }
        let backlog = self
            .backlogs
            .lock()
            .entry(entry.reason)
            .or_insert_with(|| Semaphore::new(BACKLOG).into())
            .clone();
        match backlog.try_acquire_owned() {
            // The writer ends only with the process.
            Ok(place) => drop(self.queue.send(Message::Send(Box::new(entry), place))),
            Err(_) => tracing::debug!("dropped an Event: too many of reason {} are waiting", entry.reason),
        }
    }

    /// Sends `event` about `subject`, unless the Event names an object of its own.
    pub(crate) fn record(&self, component: &'static str, subject: Option<&Subject>, event: Event) {
        Entry::new(component, event, subject).into_iter().for_each(|entry| self.send(entry));
    }

    /// Replaces what one object's passes warn of. A Warning is sent when the first pass raises it, so twenty
    /// Services that skip the same Node give one Event, and again before the API server forgets it.
    pub(crate) fn replace_warnings(&self, before: &[Entry], now: &[Entry]) {
        let mut active = self.active.lock();
        for entry in now {
            let (holders, sent) = active.entry(entry.clone()).or_insert((0, Instant::now()));
            *holders += 1;
            if *holders == 1 || sent.elapsed() >= REMINDER {
                *sent = Instant::now();
                self.send(entry.clone());
            }
        }
        for entry in before {
            match active.get_mut(entry) {
                Some((holders, _)) if *holders > 1 => *holders -= 1,
                _ => drop(active.remove(entry)),
            }
        }
    }

    /// Waits until what is queued has been written.
    pub(crate) async fn flush(&self) {
        let (done, wait) = oneshot::channel();
        if self.queue.send(Message::Flush(done)).is_ok() {
            let _ = wait.await;
        }
    }
}

/// What has been sent lately, to fold repeats and to limit the rate.
#[derive(Default)]
struct History {
    series: HashMap<Entry, Series>,
    /// When each allowance is whole again.
    refilled: HashMap<(Subject, &'static str, Reason), Instant>,
}

#[derive(Clone)]
struct Series {
    name: String,
    count: i32,
    first: Timestamp,
    last: Instant,
}

impl History {
    /// Counts an Event, and returns its series if it may be written.
    fn count(&mut self, entry: &Entry) -> Option<Series> {
        let now = Instant::now();
        let series = self.series.entry(entry.clone()).or_insert_with(|| {
            let first = Timestamp::now();
            let stem = &entry.subject.name[..entry.subject.name.floor_char_boundary(230)];
            let name = format!("{}.{:x}", stem.trim_end_matches(['.', '-']), first.as_nanosecond());
            Series { name, count: 0, first, last: now }
        });
        series.count = series.count.saturating_add(1);
        series.last = now;
        let refilled = self.refilled.entry((entry.subject.clone(), entry.kind, entry.reason)).or_insert(now);
        let next = now.max(*refilled) + INTERVAL;
        (next <= now + INTERVAL * BURST).then(|| {
            *refilled = next;
            series.clone()
        })
    }

    fn prune(&mut self) {
        self.series.retain(|_, series| series.last.elapsed() < LIFETIME);
        self.refilled.retain(|_, refilled| *refilled > Instant::now());
    }
}

struct Writer {
    client: Client,
    history: History,
}

impl Writer {
    async fn run(mut self, mut messages: mpsc::UnboundedReceiver<Message>) {
        let mut pruning = tokio::time::interval(INTERVAL);
        loop {
            tokio::select! {
                Some(message) = messages.recv() => match message {
                    Message::Send(entry, _place) => self.deliver(&entry).await,
                    Message::Flush(done) => drop(done),
                },
                _ = pruning.tick() => self.history.prune(),
            }
        }
    }

    async fn deliver(&mut self, entry: &Entry) {
        let Some(series) = self.history.count(entry) else { return };
        let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(15));
        for _ in 0..ATTEMPTS {
            match self.write(entry, &series).await {
                Ok(()) => return,
                // Such as in a namespace that is being deleted.
                Err(kube::Error::Api(status)) if status.code < 429 => {
                    return tracing::info!(about = %entry.subject, "an Event was refused: {}", status.message);
                }
                Err(error) => tracing::debug!("cannot write an Event: {}", Problem::from(error)),
            }
            tokio::time::sleep(backoff.next_delay()).await;
        }
    }

    async fn write(&self, entry: &Entry, series: &Series) -> kube::Result<()> {
        let subject = &entry.subject;
        let api = Api::<core::Event>::namespaced(
            self.client.clone(),
            subject.namespace.as_deref().unwrap_or("default"),
        );
        let now = Time(Timestamp::now());
        if series.count > 1 {
            let patch = serde_json::json!({ "count": series.count, "lastTimestamp": now });
            match api.patch(&series.name, &PatchParams::default(), &Patch::Merge(patch)).await {
                // It has expired, or was never written.
                Err(kube::Error::Api(status)) if status.code == 404 => {}
                other => return other.map(drop),
            }
        }
        let event = core::Event {
            metadata: ObjectMeta { name: Some(series.name.clone()), ..Default::default() },
            involved_object: ObjectReference {
                api_version: Some(subject.api_version.into()),
                kind: Some(subject.kind.into()),
                namespace: subject.namespace.clone(),
                name: Some(subject.name.clone()),
                uid: Some(subject.uid.clone()),
                ..Default::default()
            },
            type_: Some(entry.kind.into()),
            reason: Some(entry.reason.to_string()),
            message: Some(entry.message.clone()),
            count: Some(series.count),
            first_timestamp: Some(Time(series.first)),
            last_timestamp: Some(now),
            source: Some(EventSource { component: Some(entry.component.into()), host: None }),
            reporting_component: Some(entry.component.into()),
            ..Default::default()
        };
        api.create(&PostParams::default(), &event).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(event: fn(Notice) -> Event, message: &str) -> Entry {
        let subject = Subject::of(&core::Node::default());
        Entry::new("test", event(Notice::new("Reason".into(), message)), Some(&subject)).unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn repeats_fold_and_each_reason_of_an_object_is_limited_to_a_burst() {
        let mut history = History::default();
        let normal = entry(Event::Normal, "again");
        let written: Vec<_> = (0..30).filter_map(|_| history.count(&normal)).collect();
        assert_eq!(
            written.iter().map(|series| series.count).collect::<Vec<_>>(),
            (1..=25).collect::<Vec<_>>()
        );
        assert!(written.iter().all(|series| series.name == written[0].name));
        assert!(history.count(&entry(Event::Warning, "other kind")).is_some());
        assert!(history.count(&entry(Event::Normal, "other words")).is_none());
        assert!(history.count(&Entry { reason: "Other".into(), ..normal.clone() }).is_some());

        tokio::time::advance(INTERVAL).await;
        assert_eq!(history.count(&normal).map(|series| series.count), Some(31));
        assert!(history.count(&normal).is_none());
    }

    #[test]
    fn a_full_backlog_of_one_reason_leaves_room_for_another() {
        let (queue, mut sent) = mpsc::unbounded_channel();
        let (recorder, flood) = (Recorder::sending_to(queue), entry(Event::Normal, "flood"));
        (0..BACKLOG + 10).for_each(|_| recorder.send(flood.clone()));
        assert_eq!(sent.len(), BACKLOG);
        recorder.send(Entry { reason: "Other".into(), ..flood.clone() });
        assert_eq!(sent.len(), BACKLOG + 1);
        drop(sent.try_recv());
        recorder.send(flood);
        assert_eq!(sent.len(), BACKLOG + 1, "a written Event frees its place");
    }

    #[tokio::test(start_paused = true)]
    async fn a_warning_is_sent_once_while_any_pass_raises_it() {
        let (queue, sent) = mpsc::unbounded_channel();
        let recorder = Recorder::sending_to(queue);
        let warning = [entry(Event::Warning, "skipped")];
        recorder.replace_warnings(&[], &warning);
        recorder.replace_warnings(&[], &warning);
        recorder.replace_warnings(&warning, &warning);
        recorder.replace_warnings(&warning, &[]);
        recorder.replace_warnings(&warning, &warning);
        assert_eq!(sent.len(), 1);
        recorder.replace_warnings(&warning, &[]);
        recorder.replace_warnings(&[], &warning);
        assert_eq!(sent.len(), 2);
        tokio::time::advance(REMINDER).await;
        recorder.replace_warnings(&warning, &warning);
        recorder.replace_warnings(&warning, &warning);
        assert_eq!(sent.len(), 3, "it is repeated before it expires");
    }
}
