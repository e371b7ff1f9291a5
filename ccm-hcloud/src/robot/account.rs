//! What the Robot account holds, for the runtime to decide whether it is the cluster's.

use std::sync::Arc;

use ccm_core::{Evidence, Problem, Project};

use super::{Robot, ServerList};
use crate::provider_id::ProviderId;

pub(crate) enum Account {
    InUse(Arc<Robot>),
    /// What a changed login has shown.
    Candidate(Arc<ServerList>),
}

impl Account {
    async fn list(&self) -> Result<Arc<ServerList>, Problem> {
        match self {
            Self::InUse(robot) => robot.servers().await,
            Self::Candidate(list) => Ok(list.clone()),
        }
    }
}

impl Project for Account {
    const NAME: &str = "the account of ROBOT_USER";
    const HOLDS_LOAD_BALANCERS: bool = false;

    fn is_own_provider_id(&self, provider_id: &str) -> bool {
        matches!(ProviderId::parse(provider_id), Ok(ProviderId::Robot(..)))
    }

    async fn holds_any(&self, evidence: &Evidence) -> Result<bool, Problem> {
        let list = self.list().await?;
        Ok(evidence.nodes.iter().any(|node| {
            matches!(ProviderId::of(node), Ok(Some(ProviderId::Robot(number, _))) if list.numbered(number).is_some())
        }))
    }

    /// A server is only ever found missing from the latest list, so that list is fresh enough.
    async fn is_empty(&self) -> Result<bool, Problem> {
        Ok(self.list().await?.machines.is_empty())
    }
}
