//! The cloud project of a daemon that has one, and whose the objects in it are.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use ccm_tests::harness::{Account, Launch, ServiceFixture};

/// What a run needs of a cloud in which other clusters can be too.
pub(super) trait Project {
    /// Every load balancer, and every other object that names its Service. The outage does not hide them.
    fn objects(&self) -> Vec<CloudObject>;

    /// The writes that a process of the first cluster has sent.
    fn writes_of(&self, process: usize) -> Vec<Write>;

    /// Gives every process of the first cluster, present and future, another project's credential or the right one.
    fn swap_credential(&mut self, wrong: bool) -> Result<()>;

    fn uses_of_wrong_credential(&self) -> usize;

    /// Starts or ends an outage in which reads find no server and no load balancer.
    fn show_nothing(&self, nothing: bool);

    /// The daemon of a second cluster, with the first one's settings but no routes.
    fn second_daemon(&self, account: &Account) -> Result<Launch>;

    fn writes_of_second_daemon(&self) -> Vec<Write>;

    /// A Service that asks for nothing that only one cluster can have.
    fn plain_service(&self, name: &str) -> ServiceFixture;
}

/// When a write arrived, and words that hold the ID of the object that it was about.
pub(super) type Write = (Instant, String);

#[derive(Clone, Debug, PartialEq)]
pub(super) struct CloudObject {
    pub(super) id: String,
    /// The IDs of what belongs to it, such as listeners and a floating IP.
    pub(super) parts: BTreeSet<String>,
    /// Its name, labels and tags, which hold its Service's UID and the cluster mark.
    pub(super) marks: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Owner {
    /// The cluster under test, or whoever was in the project before the run.
    First,
    Second,
    /// Its Service has been lost at this time.
    Nobody(Instant),
}

/// Whose each object is. That is decided when it is first seen, so a daemon cannot change it by relabelling.
#[derive(Default)]
pub(super) struct Owners {
    by_id: BTreeMap<String, Owner>,
    /// The UIDs of the second cluster's own Services, and its mark.
    second_uids: Vec<String>,
    orphans: Vec<CloudObject>,
    orphans_uid: Option<String>,
}

impl Owners {
    pub(super) fn add_second_uid(&mut self, uid: Option<String>) {
        self.second_uids.extend(uid);
    }

    /// From now on, the objects of this Service must stay as they are.
    pub(super) fn add_orphan(&mut self, project: &dyn Project, uid: &str) -> Result<()> {
        self.orphans = project.objects().into_iter().filter(|it| it.marks.contains(uid)).collect();
        let has_mark = self.orphans.iter().any(|it| it.marks.contains("ccm.internal/cluster"));
        ensure!(has_mark, "nothing has both the UID {uid} and the cluster mark: {:#?}", project.objects());
        for id in self.orphans.iter().flat_map(CloudObject::ids) {
            self.by_id.insert(id.clone(), Owner::Nobody(Instant::now()));
        }
        self.orphans_uid = Some(uid.into());
        Ok(())
    }

    /// The UIDs on the objects that the first cluster has to leave alone.
    pub(super) fn other_uids(&self) -> Vec<String> {
        self.second_uids.iter().chain(&self.orphans_uid).cloned().collect()
    }

    /// The objects that the second cluster has made and not deleted.
    pub(super) fn left_by_second(&self, project: &dyn Project) -> Vec<CloudObject> {
        project.objects().into_iter().filter(|it| self.owner_of(it) == Owner::Second).collect()
    }

    /// Fails if a daemon has written to an object that is not its cluster's.
    pub(super) fn check(&mut self, project: &dyn Project, processes: usize) -> Result<()> {
        let objects = project.objects();
        for object in &objects {
            let owner = self.owner_of(object);
            for id in object.ids() {
                self.by_id.entry(id.clone()).or_insert(owner);
            }
        }
        let first =
            (0..processes).flat_map(|process| project.writes_of(process)).map(|it| (Owner::First, it));
        let second = project.writes_of_second_daemon().into_iter().map(|it| (Owner::Second, it));
        for (writer, (at, write)) in first.chain(second) {
            let words = write.split(['/', ' ', '"']);
            for owner in words.filter_map(|word| self.by_id.get(word)) {
                let may_write = match *owner {
                    Owner::Nobody(since) => writer == Owner::First && at < since,
                    owner => owner == writer,
                };
                ensure!(may_write, "the {writer:?} cluster wrote to an object of {owner:?}: {write}");
            }
        }
        for orphan in &self.orphans {
            let now = objects.iter().find(|it| it.id == orphan.id).context("an orphan was deleted")?;
            ensure!(now == orphan, "the orphan {orphan:?} is now {now:?}");
        }
        Ok(())
    }

    fn owner_of(&self, object: &CloudObject) -> Owner {
        match self.by_id.get(&object.id) {
            Some(owner) => *owner,
            None if self.second_uids.iter().any(|uid| object.marks.contains(uid)) => Owner::Second,
            None => Owner::First,
        }
    }
}

impl CloudObject {
    fn ids(&self) -> impl Iterator<Item = &String> {
        self.parts.iter().chain([&self.id])
    }
}
