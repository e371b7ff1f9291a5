//! Delegated authentication: Kubernetes says whose a bearer token is, and whether they may read the path.

use std::{collections::HashMap, sync::Arc, time::Duration};

use axum::{
    extract::{Request, State},
    http::{StatusCode, header::AUTHORIZATION},
    middleware::Next,
    response::{IntoResponse, Response},
};
use k8s_openapi::api::{
    authentication::v1::{TokenReview, TokenReviewSpec},
    authorization::v1::{NonResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec},
};
use kube::{Api, Client, api::PostParams};
use sha2::{Digest, Sha256};
use tokio::{
    sync::{Mutex, OnceCell},
    time::Instant,
};

use crate::{
    Fence, Problem,
    api::{Clients, Source},
    reason,
};

/// Far more than there are scrapers. Strangers' tokens cannot grow the cache beyond it.
const VERDICTS: usize = 256;

/// Who may read what.
#[derive(Clone, Debug)]
pub(crate) struct Policy {
    /// Paths that need no token; a trailing `*` makes one a prefix.
    pub(crate) open_paths: Vec<String>,
    pub(crate) authenticator: Source,
    pub(crate) authorizer: Source,
    /// How long a yes is remembered, and a no.
    pub(crate) allowed_for: Duration,
    pub(crate) denied_for: Duration,
}

/// A token's hash, and a path.
type Question = ([u8; 32], String);

pub(super) struct Guard {
    policy: Policy,
    clients: OnceCell<[Client; 2]>,
    /// Held during a review too, so that a flood of requests is one at a time for the API server.
    verdicts: Mutex<HashMap<Question, (StatusCode, Instant)>>,
}

pub(super) async fn check(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let path = request.uri().path();
    let is_open =
        |open: &String| open.strip_suffix('*').map_or(open == path, |prefix| path.starts_with(prefix));
    if guard.policy.open_paths.iter().any(is_open) {
        return next.run(request).await;
    }
    let header =
        request.headers().get(AUTHORIZATION).and_then(|header| header.to_str().ok()?.split_once(' '));
    let verdict = match header
        .filter(|(scheme, token)| scheme.eq_ignore_ascii_case("bearer") && !token.trim().is_empty())
    {
        Some((_, token)) => guard.verdict(token.trim(), path).await,
        None => StatusCode::UNAUTHORIZED,
    };
    if verdict == StatusCode::OK {
        next.run(request).await
    } else {
        (verdict, verdict.to_string()).into_response()
    }
}

impl Guard {
    pub(super) fn new(policy: Policy) -> Arc<Self> {
        Arc::new(Self { policy, clients: OnceCell::new(), verdicts: Mutex::default() })
    }

    async fn verdict(&self, token: &str, path: &str) -> StatusCode {
        let question = (Sha256::digest(token).into(), path.to_owned());
        let mut verdicts = self.verdicts.lock().await;
        verdicts.retain(|_, (_, until)| *until > Instant::now());
        if let Some((verdict, _)) = verdicts.get(&question) {
            return *verdict;
        }
        let verdict = self.review(token, path).await.unwrap_or_else(|problem| {
            tracing::warn!("cannot check a request to the secure port, for which we need system:auth-delegator: {problem}");
            StatusCode::SERVICE_UNAVAILABLE
        });
        if verdicts.len() < VERDICTS && verdict != StatusCode::SERVICE_UNAVAILABLE {
            let life =
                if verdict == StatusCode::OK { self.policy.allowed_for } else { self.policy.denied_for };
            verdicts.insert(question, (verdict, Instant::now() + life));
        }
        verdict
    }

    async fn review(&self, token: &str, path: &str) -> Result<StatusCode, Problem> {
        let connect = async |source: &Source| {
            Clients::new(source.clone(), None, Fence::new()).await.map(|clients| clients.direct)
        };
        let both = async || {
            Ok([connect(&self.policy.authenticator).await?, connect(&self.policy.authorizer).await?])
        };
        let clients = self.clients.get_or_try_init(both).await;
        let [authenticator, authorizer] =
            clients.map_err(|error: String| Problem::retry(reason::KUBERNETES_UNAVAILABLE, error))?.clone();

        let spec = TokenReviewSpec { token: token.to_owned().into(), ..Default::default() };
        let answer = Api::all(authenticator)
            .create(&PostParams::default(), &TokenReview { spec, ..Default::default() })
            .await?;
        let Some(user) =
            answer.status.filter(|status| status.authenticated == Some(true)).and_then(|status| status.user)
        else {
            return Ok(StatusCode::UNAUTHORIZED);
        };
        let spec = SubjectAccessReviewSpec {
            user: user.username,
            uid: user.uid,
            groups: user.groups,
            extra: user.extra,
            non_resource_attributes: Some(NonResourceAttributes {
                path: Some(path.into()),
                verb: Some("get".into()),
            }),
            resource_attributes: None,
        };
        let answer = Api::all(authorizer)
            .create(&PostParams::default(), &SubjectAccessReview { spec, ..Default::default() })
            .await?;
        Ok(if answer.status.is_some_and(|status| status.allowed) {
            StatusCode::OK
        } else {
            StatusCode::FORBIDDEN
        })
    }
}
