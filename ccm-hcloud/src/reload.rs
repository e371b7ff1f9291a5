//! Taking up a changed token with no restart.

use std::{sync::Arc, time::Duration};

use ccm_core::{Backoff, Cause, Secret};
use tokio::time::{Instant, sleep};

use crate::{cloud::Cloud, metrics, project::Candidate};

const TOKEN_POLL: Duration = Duration::from_secs(2);

/// Takes up the token that `HCLOUD_TOKEN_FILE` holds now. If it is rejected, [`follow_token`] says so.
pub(crate) async fn take_up_token(cloud: Arc<Cloud>) {
    let changed = cloud.config.token.reread().filter(|token| *token != cloud.client.token());
    if let Some(token) = changed {
        let _ = cloud.try_token(&token).await;
    }
}

/// Takes up each new token in `HCLOUD_TOKEN_FILE`.
pub(crate) async fn follow_token(cloud: Arc<Cloud>) {
    let mut rejected: Option<(Secret, Backoff, Instant)> = None;
    loop {
        sleep(TOKEN_POLL).await;
        let Some(token) = cloud.config.token.reread() else {
            metrics::TOKEN_REJECTED.set((rejected.is_some() || cloud.config.token.is_unreadable()).into());
            continue;
        };
        let in_use = token == cloud.client.token();
        rejected = rejected.filter(|(earlier, ..)| !in_use && *earlier == token);
        if !in_use && rejected.as_ref().is_none_or(|(.., retry_at)| *retry_at <= Instant::now()) {
            let first = || Backoff::new(Duration::from_secs(10), Duration::from_secs(600));
            let mut backoff = rejected.take().map_or_else(first, |(_, backoff, _)| backoff);
            match cloud.try_token(&token).await {
                Ok(()) => {
                    tracing::info!("using the new token in HCLOUD_TOKEN_FILE");
                    cloud.cluster.wake_all(Cause::Edit);
                }
                Err(why) => {
                    tracing::warn!(
                        "the new token in HCLOUD_TOKEN_FILE is rejected, and the old one stays in use: {why}"
                    );
                    let retry_at = Instant::now() + backoff.next_delay();
                    rejected = Some((token, backoff, retry_at));
                }
            }
        }
        metrics::TOKEN_REJECTED.set(rejected.is_some().into());
    }
}

impl Cloud {
    /// Switches to `token` if it may write, and shows this cluster or there is nothing to show yet.
    async fn try_token(&self, token: &Secret) -> Result<(), String> {
        let candidate = Candidate(self.client.with_token(token.clone()));
        let same_project =
            self.cluster.accept_credential(&candidate).await.map_err(|problem| problem.to_string())?;
        self.client.set_token(token.clone());
        if !same_project {
            self.forget().await;
        }
        Ok(())
    }
}
