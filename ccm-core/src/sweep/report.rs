//! What `sweep` prints.

use std::fmt;

use anstyle::Style;
use k8s_openapi::jiff::Timestamp;
use serde::Serialize;

use super::{Object, Owner, object};
use crate::{
    output::{PLAIN, table},
    text::printable,
};

/// How the command ended.
#[derive(Clone)]
pub(super) enum Conclusion {
    Listed,
    /// With the marks that the project has.
    NothingFound(Vec<String>),
    Refused(String),
    WouldDelete,
    Swept,
    Failed(String),
}

/// What `--output json` prints.
#[derive(Serialize)]
pub(super) struct Report {
    result: &'static str,
    message: String,
    deleted: Vec<Object>,
    /// What the last list showed.
    clusters: Vec<Cluster>,
    #[serde(skip)]
    mark: Option<String>,
}

#[derive(Serialize)]
struct Cluster {
    /// `None` for what has no mark.
    id: Option<String>,
    /// The `--cluster-name` that unmarked objects give.
    name: Option<String>,
    /// `None` without a mark, since nothing then says which objects are of one cluster.
    gone: Option<bool>,
    why_not_gone: Option<String>,
    objects: Vec<Object>,
}

impl Report {
    pub(super) fn new(mark: Option<String>) -> Self {
        Self { result: "", message: String::new(), deleted: Vec::new(), clusters: Vec::new(), mark }
    }

    pub(super) fn show(&mut self, mut objects: Vec<Object>) {
        self.deleted.retain(|deleted| !objects.iter().any(|it| is_same(it, deleted) && !it.is_going));
        objects.sort_by_key(|it| (it.owner.clone(), it.kind, it.name.clone()));
        self.clusters = objects.chunk_by(|one, next| one.owner == next.owner).map(Cluster::of).collect();
    }

    pub(super) fn deleted(&mut self, object: &Object) {
        self.deleted.push(object.clone());
        self.clusters.iter_mut().for_each(|cluster| cluster.objects.retain(|it| !is_same(it, object)));
    }

    pub(super) fn conclude(&mut self, conclusion: Conclusion) {
        let mark = self.mark.as_deref().unwrap_or_default();
        let objects = || self.clusters.iter().flat_map(|cluster| &cluster.objects);
        let (kept, deleted) = (objects().filter(|it| it.kept.is_some()).count(), self.deleted.len());
        (self.result, self.message) = match conclusion {
            Conclusion::Listed if self.clusters.is_empty() => {
                ("listed", "No controller has left anything in the project.".into())
            }
            Conclusion::Listed => (
                "listed",
                "Nothing was changed. To delete what a gone cluster made, add --cluster ID --yes.".into(),
            ),
            Conclusion::NothingFound(marks) => {
                let marks = if marks.is_empty() { "none".into() } else { marks.join(", ") };
                (
                    "nothing-found",
                    format!(
                        "Nothing has the mark {mark}, so nothing was deleted. Marks in the project: {marks}."
                    ),
                )
            }
            Conclusion::Refused(why) => {
                let done = if deleted == 0 { "Nothing was deleted" } else { "The sweep has stopped" };
                ("refused", format!("{done}, since cluster {mark} is not known to be gone: {why}."))
            }
            Conclusion::WouldDelete => {
                let due = objects().count() - kept;
                ("would-delete", format!("Nothing was changed. Add --yes to delete {due} and keep {kept}."))
            }
            Conclusion::Swept => ("swept", format!("Deleted {deleted}, and kept {kept}.")),
            Conclusion::Failed(error) => ("failed", error),
        };
    }
}

fn is_same(one: &Object, other: &Object) -> bool {
    (one.kind, &one.id) == (other.kind, &other.id)
}

impl Cluster {
    fn of(objects: &[Object]) -> Self {
        let (id, name) = match objects[0].owner.clone() {
            Owner::Marked(mark) => (Some(mark), None),
            Owner::Unmarked(name) => (None, name),
        };
        let mut objects = objects.to_vec();
        for unmarked in objects.iter_mut().filter(|_| id.is_none()) {
            unmarked.kept = Some("it has no mark".into());
        }
        let why_not_gone = id.as_ref().and_then(|_| object::why_not_gone(&objects));
        Self { gone: id.as_ref().map(|_| why_not_gone.is_none()), id, name, why_not_gone, objects }
    }

    fn heading(&self) -> String {
        match (&self.id, &self.why_not_gone, &self.name) {
            (Some(id), None, _) => format!("Cluster {id} is gone"),
            (Some(id), Some(why), _) => format!("Cluster {id} is not known to be gone: {why}"),
            (None, _, name) => {
                let name =
                    name.as_ref().map(|name| format!(", of --cluster-name {name:?}")).unwrap_or_default();
                format!(
                    "No mark{name}: a Go controller's, adopted, or parted from its load balancer. These are never swept"
                )
            }
        }
    }
}

fn row(object: &Object) -> ([String; 7], Style) {
    let age = |created| match Timestamp::now().duration_since(created).as_mins().max(0) {
        minutes @ ..120 => format!("{minutes}m"),
        minutes @ ..2880 => format!("{}h", minutes / 60),
        minutes => format!("{}d", minutes / 1440),
    };
    let targets = &object.targets;
    let cells = [
        object.kind.to_string(),
        object.id.clone(),
        object.name.clone(),
        object.service.clone().unwrap_or_default(),
        object.created.map(age).unwrap_or_default(),
        match (&targets.doubt, object.kind) {
            (Some(_), _) if targets.live == 0 => format!("?/{}", targets.total),
            (_, kind) if targets.total > 0 || kind == super::Kind::LoadBalancer => {
                format!("{}/{}", targets.live, targets.total)
            }
            _ => String::new(),
        },
        object.kept.clone().filter(|_| object.owner.mark().is_some()).unwrap_or_default(),
    ];
    (cells, PLAIN)
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let header = ["KIND", "ID", "NAME", "SERVICE", "AGE", "LIVE TARGETS", "KEPT BECAUSE"];
        let deleted = [("Deleted".to_owned(), &self.deleted)];
        let groups = deleted.into_iter().chain(self.clusters.iter().map(|it| (it.heading(), &it.objects)));
        for (heading, objects) in groups.filter(|(_, objects)| !objects.is_empty()) {
            let rows: Vec<_> = objects.iter().map(row).collect();
            writeln!(f, "{}\n{}", printable(&heading), table(header, &rows))?;
        }
        // An error goes to standard error.
        if self.result == "failed" { Ok(()) } else { writeln!(f, "{}", printable(&self.message)) }
    }
}
