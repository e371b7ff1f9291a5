//! One request: its token, deadline, retries, turn within the rate limit, fence and metrics.

use std::time::Duration;

use ccm_core::{Backoff, Fence, Secret, limits, text};
use parking_lot::RwLock;
use reqwest::{Method, RequestBuilder, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::{
    error::Error,
    limit::{Kind, RateLimit},
};
use crate::metrics;

const ATTEMPTS: usize = 4;
const READ_ATTEMPTS: usize = 2;
/// A request that would wait longer for its turn fails instead, so that the user hears of it.
const PATIENCE: Duration = Duration::from_secs(5);
/// Giving up on a later page would waste the earlier ones.
const PATIENCE_WITHIN_LIST: Duration = Duration::from_secs(60);

/// No redirect is followed, so that a credential goes nowhere but to its endpoint.
pub(crate) fn http() -> reqwest::ClientBuilder {
    reqwest::Client::builder()
        .user_agent(concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(Duration::from_secs(5))
        .timeout(Duration::from_secs(15))
}

pub(crate) async fn body(response: reqwest::Response) -> Result<Vec<u8>, String> {
    limits::read_reply(reqwest::Body::from(response)).await
}

fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(body)
        .map_err(|error| Error::Unanswered(format!("the reply cannot be read: {error}")))
}

fn without_ids(path: &str) -> String {
    let parts = path.split('/').map(|part| if part.parse::<u64>().is_ok() { "-" } else { part });
    parts.collect::<Vec<_>>().join("/")
}

pub(super) struct Transport {
    http: reqwest::Client,
    endpoint: String,
    debug: bool,
    pub(super) fence: Fence,
    pub(super) token: RwLock<Secret>,
    pub(super) limit: RateLimit,
}

impl Transport {
    pub(super) fn new(
        http: reqwest::Client,
        endpoint: &str,
        debug: bool,
        token: Secret,
        fence: Fence,
    ) -> Self {
        let (endpoint, token) = (endpoint.to_owned(), RwLock::new(token));
        Self { http, endpoint, debug, fence, token, limit: RateLimit::default() }
    }

    pub(super) fn with_token(&self, token: Secret) -> Self {
        Self::new(self.http.clone(), &self.endpoint, self.debug, token, self.fence.clone())
    }

    pub(super) async fn write<T: DeserializeOwned + Default>(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<T, Error> {
        let request = || {
            let request = self.http.request(method.clone(), format!("{}{path}", self.endpoint));
            body.into_iter().fold(request, RequestBuilder::json)
        };
        let reply = self.send(&method, path, PATIENCE, request).await?;
        if reply.is_empty() { Ok(T::default()) } else { decode(&reply) }
    }

    pub(super) async fn read<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &[(&str, String)],
    ) -> Result<T, Error> {
        let is_later_page = query.iter().any(|(key, value)| *key == "page" && value != "1");
        let patience = if is_later_page { PATIENCE_WITHIN_LIST } else { PATIENCE };
        let request = || self.http.get(format!("{}{path}", self.endpoint)).query(query);
        decode(&self.send(&Method::GET, path, patience, request).await?)
    }

    async fn send(
        &self,
        method: &Method,
        path: &str,
        patience: Duration,
        request: impl Fn() -> RequestBuilder,
    ) -> Result<Vec<u8>, Error> {
        let mut backoff = Backoff::new(Duration::from_millis(300), Duration::from_secs(2));
        let mut attempt = 1;
        loop {
            self.limit.turn(Kind::of(path), patience).await?;
            let error = match self.exchange(method, path, request()).await {
                Ok(body) => return Ok(body),
                Err(error) => error,
            };
            let read_again = method == Method::GET && error.was_lost() && attempt < READ_ATTEMPTS;
            if !(read_again || error.is_safe_to_retry() && attempt < ATTEMPTS) {
                return Err(error);
            }
            attempt += 1;
            sleep(backoff.next_delay()).await;
        }
    }

    async fn exchange(&self, method: &Method, path: &str, request: RequestBuilder) -> Result<Vec<u8>, Error> {
        let unanswered = |error: reqwest::Error| Error::Unanswered(text::root_cause(&error));
        let request =
            request.bearer_auth(text::clean(self.token.read().expose())).build().map_err(unanswered)?;
        let _permit =
            (method != Method::GET).then(|| self.fence.permit()).transpose().map_err(Error::Withheld)?;
        if self.debug {
            let body = request.body().and_then(|body| body.as_bytes()).unwrap_or_default();
            let query = request.url().query().unwrap_or_default();
            tracing::info!(query, body = %String::from_utf8_lossy(body), "request: {method} {path}");
        }

        let (sent, method_label) = (Instant::now(), method.as_str().to_lowercase());
        metrics::IN_FLIGHT.inc();
        let reply = async {
            let response = self.http.execute(request).await.map_err(unanswered)?;
            let (status, headers) = (response.status(), response.headers().clone());
            body(response).await.map(|body| (status, headers, body)).map_err(Error::Unanswered)
        };
        let reply = reply.await;
        metrics::IN_FLIGHT.dec();
        metrics::DURATION.with_label_values(&[&method_label]).observe(sent.elapsed().as_secs_f64());
        let (status, headers, body) = reply?;
        metrics::REQUESTS.with_label_values(&[status.as_str(), &method_label, &without_ids(path)]).inc();

        let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
        let number = |name| header(name)?.parse().ok();
        let refused = status == StatusCode::TOO_MANY_REQUESTS;
        self.limit.record_reply(
            Kind::of(path),
            sent,
            number("ratelimit-limit").zip(number("ratelimit-remaining")),
            refused,
        );
        if self.debug {
            tracing::info!(body = %String::from_utf8_lossy(&body), "reply to {method} {path}: {status}");
        }
        if status.is_success() {
            return Ok(body);
        }
        let error = Error::from_reply(status, &body);
        if !error.is("not_found") {
            // Hetzner's support asks for this ID.
            tracing::info!(correlation_id = header("x-correlation-id"), "{method} {path}: {error}");
        }
        Err(error)
    }
}
