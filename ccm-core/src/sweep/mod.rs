//! `sweep`: what clusters have left in a project, and the deletion of what a gone one made. It needs no cluster.
//!
//! A provider implements [`Sweepable`], and offers [`Sweep`] among its [commands](crate::Provider::commands).

mod object;
mod report;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

pub use object::{Kind, Object, Owner, Targets};
use report::{Conclusion, Report};
use tokio::time::{Instant, sleep, timeout};

use crate::{
    Problem, Standalone,
    output::{self, Output},
    text,
};

/// The lists are read again when they are this old, so that a cluster that has come back stops the sweep.
const LIST_LIFETIME: Duration = Duration::from_secs(30);
const ATTEMPTS: u32 = 3;
const POLL: Duration = Duration::from_secs(2);

/// A cloud project, as `sweep` sees it.
pub trait Sweepable {
    /// Reads all that controllers have made, or only that of one cluster. Any failed read fails the whole.
    fn list(&self, mark: Option<&str>) -> impl Future<Output = Result<Vec<Object>, Problem>>;

    /// Deletes one of a gone cluster's `objects`, which may have gone already. Before it deletes what alone ties others to the cluster, it must
    /// mark those, so that a sweep which is cut off finds them again.
    fn delete(&self, object: &Object, objects: &[Object]) -> impl Future<Output = Result<(), Problem>>;
}

// The flags of the command. A provider adds those for its credential.
#[derive(Debug, clap::Args)]
#[expect(missing_docs, reason = "clap would show it in --help")]
pub struct Sweep {
    /// Only this cluster, by its mark: the Cluster ID that status prints
    #[arg(long, value_name = "ID", value_parser = text::cluster_id)]
    cluster: Option<String>,
    /// Delete what that cluster made, if it is gone; without it nothing is changed
    #[arg(long, requires = "cluster")]
    yes: bool,
    /// How to print the result. Progress goes to standard error
    #[arg(long, short, value_enum, default_value = "text", ignore_case = true)]
    output: Output,
    /// How long to wait for the cloud
    #[arg(long, value_name = "DURATION", default_value = "30m", value_parser = text::duration)]
    timeout: Duration,
}

impl Sweep {
    /// The command's line in `--help`.
    pub const ABOUT: &str = "List what clusters have left in the project, or delete a gone cluster's. Exit 0: done; \
                             2: the cluster is not gone; 1: an error";

    /// Runs the command on the project that `connect` leads to, and prints the result, even if that is an error.
    pub async fn run<S: Sweepable>(
        &self,
        connect: impl Future<Output = Result<S, String>>,
        standalone: &Standalone,
    ) -> Result<(), String> {
        let mut report = Report::new(self.cluster.clone());
        let work = async { self.sweep(&connect.await?, &mut report).await };
        let late = |_| Err(format!("not done within --timeout ({:?}); run it again to go on", self.timeout));
        let result = timeout(self.timeout, work).await.unwrap_or_else(late);
        report.conclude(result.clone().unwrap_or_else(Conclusion::Failed));
        output::print(&match self.output {
            Output::Json => output::json(&report),
            Output::Text => report.to_string(),
        })?;
        if matches!(result?, Conclusion::Refused(_)) {
            standalone.set_exit_code(2);
        }
        Ok(())
    }

    async fn sweep(&self, project: &impl Sweepable, report: &mut Report) -> Result<Conclusion, String> {
        let list = async |mark| {
            project.list(mark).await.map_err(|problem| format!("cannot list the project: {problem}"))
        };
        let Some(mark) = self.cluster.as_deref() else {
            report.show(list(None).await?);
            return Ok(Conclusion::Listed);
        };
        let first = list(Some(mark)).await?;
        if first.is_empty() {
            return unknown_cluster(mark, &list(None).await?);
        }
        report.show(first.clone());
        if let Some(why) = object::why_not_gone(&first) {
            return Ok(Conclusion::Refused(why));
        }
        if !self.yes {
            return Ok(Conclusion::WouldDelete);
        }
        let mut attempts = BTreeMap::new();
        // Pages can shift and hide an object, so the first list alone deletes nothing.
        loop {
            let (listed, objects) = (Instant::now(), list(Some(mark)).await?);
            report.show(objects.clone());
            if let Some(why) = object::why_not_gone(&objects) {
                return Ok(Conclusion::Refused(why));
            }
            let due = object::next_to_delete(&objects);
            if due.is_empty() {
                return Ok(Conclusion::Swept);
            }
            let (mut has_deleted, mut has_to_wait) = (false, false);
            for object in due {
                if has_deleted && listed.elapsed() > LIST_LIFETIME {
                    break;
                }
                let attempts = attempts.entry((object.kind, object.id.clone())).or_insert(0);
                has_to_wait |= object.is_going || *attempts > 0;
                if object.is_going {
                    continue;
                }
                let failed = |why| format!("cannot delete {object}: {why}. Run the command again to go on");
                if *attempts == ATTEMPTS {
                    return Err(failed("the cloud accepts the request, and the object stays".into()));
                }
                *attempts += 1;
                tracing::info!("deleting {object}");
                project.delete(object, &objects).await.map_err(|problem| failed(problem.to_string()))?;
                report.deleted(object);
                has_deleted = true;
            }
            if has_to_wait {
                sleep(POLL).await;
            }
        }
    }
}

/// A cluster that has left nothing is no error, so that a destroy hook can always run.
fn unknown_cluster(mark: &str, all: &[Object]) -> Result<Conclusion, String> {
    let marks: BTreeSet<_> = all.iter().filter_map(|object| object.owner.mark()).collect();
    match marks.iter().find(|other| other.eq_ignore_ascii_case(mark)) {
        Some(meant) => Err(format!("nothing has the mark {mark}: did you mean {meant}?")),
        None => Ok(Conclusion::NothingFound(marks.into_iter().map(String::from).collect())),
    }
}
