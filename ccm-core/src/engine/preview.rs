//! What a pass would do first, found without writing.

use super::{Cause, Effect, Read, Reconciler, Step, pass::catch_panic};
use crate::{Notice, Problem};

pub(crate) struct Preview {
    pub(crate) object: String,
    pub(crate) state: Option<String>,
    pub(crate) steps: Vec<(String, Effect)>,
    pub(crate) notices: Vec<Notice>,
    pub(crate) problem: Option<Problem>,
}

impl Preview {
    pub(super) async fn of<R: Reconciler>(reconciler: &R, key: R::Key) -> Self {
        let observe_and_plan =
            async |read| reconciler.plan(&reconciler.observe(&key, read).await?, Cause::Edit);
        let planned = catch_panic(async {
            let plan = observe_and_plan(Read::Cached).await?;
            if plan.needs_fresh_read() { observe_and_plan(Read::Fresh).await } else { Ok(plan) }
        });
        let object = key.to_string();
        match planned.await {
            Ok(plan) => {
                let steps = plan.steps.iter().map(|step| (step.to_string(), step.effect()));
                let steps = steps.chain(reconciler.would_publish(&plan.report)).collect();
                let state = reconciler.describe(&plan.report);
                Self { object, state, steps, notices: plan.notices, problem: plan.blocked }
            }
            Err(problem) => {
                Self { object, state: None, steps: Vec::new(), notices: Vec::new(), problem: Some(problem) }
            }
        }
    }
}
