//! The Cloud API: the one place for authentication, deadlines, retries, paging, the rate limit and metrics.

mod actions;
mod error;
mod limit;
mod listener;
mod resources;

use std::{sync::Arc, time::Duration};

use actions::{Action, Actions};
use ccm_core::{Backoff, Fence, limits, text};
pub(crate) use error::Error;
use limit::RateLimit;
pub(crate) use listener::{HealthCheck, HttpCheck, HttpSettings, Listener, Protocol};
use parking_lot::RwLock;
use reqwest::{Method, RequestBuilder, StatusCode};
pub(crate) use resources::{
    Algorithm, Attachment, Certificate, Issuance, Labels, Listed, LoadBalancer, LoadBalancerType, Location,
    Network, Server, Target,
};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::{config::Config, metrics};

const ATTEMPTS: usize = 4;
const READ_ATTEMPTS: usize = 2;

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

pub(crate) struct Client {
    http: reqwest::Client,
    endpoint: String,
    debug: bool,
    fence: Fence,
    actions: Actions,
    pub(crate) token: RwLock<SecretString>,
    pub(crate) limit: RateLimit,
}

/// A write that the API has accepted, and that its action may still fail.
#[derive(Default, Deserialize)]
#[must_use]
pub(crate) struct Accepted {
    action: Option<Action>,
    pub(crate) load_balancer: Option<LoadBalancer>,
    pub(crate) certificate: Option<Certificate>,
}

impl Client {
    pub(crate) fn new(
        http: reqwest::Client,
        config: &Config,
        token: SecretString,
        fence: Fence,
    ) -> Arc<Self> {
        let (endpoint, debug, token) = (config.endpoint.clone(), config.debug, RwLock::new(token));
        Arc::new(Self {
            http,
            endpoint,
            debug,
            fence,
            token,
            actions: Actions::default(),
            limit: RateLimit::default(),
        })
    }

    /// A client for trying out another token.
    pub(crate) fn with_token(&self, config: &Config, token: SecretString) -> Arc<Self> {
        Self::new(self.http.clone(), config, token, self.fence.clone())
    }

    /// `None` only if the API itself says that there is no such thing.
    pub(crate) async fn get<T: Listed>(&self, id: u64) -> Result<Option<T>, Error> {
        #[derive(Deserialize)]
        struct One<T> {
            #[serde(
                alias = "server",
                alias = "load_balancer",
                alias = "load_balancer_type",
                alias = "network"
            )]
            #[serde(alias = "certificate", alias = "location")]
            item: T,
        }
        match self.read::<One<T>>(&format!("{}/{id}", T::PATH), &[]).await {
            Ok(one) => Ok(Some(one.item)),
            Err(error) if error.is("not_found") => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Every match, and how many pages that took. One failed page voids the list.
    pub(crate) async fn list<T: Listed>(&self, filter: Option<(&str, &str)>) -> Result<(Vec<T>, u32), Error> {
        #[derive(Deserialize)]
        struct Page<T> {
            #[serde(
                alias = "servers",
                alias = "load_balancers",
                alias = "load_balancer_types",
                alias = "networks"
            )]
            #[serde(alias = "certificates", alias = "locations")]
            items: Vec<T>,
            meta: Meta,
        }
        #[derive(Deserialize)]
        struct Meta {
            pagination: Pagination,
        }
        #[derive(Deserialize)]
        struct Pagination {
            next_page: Option<u32>,
        }
        let (mut items, mut page) = (Vec::new(), 1);
        loop {
            let mut query = vec![("per_page", "50".to_owned()), ("page", page.to_string())];
            query.extend(filter.map(|(key, value)| (key, value.to_owned())));
            let reply: Page<T> = self.read(T::PATH, &query).await?;
            items.extend(reply.items);
            match reply.meta.pagination.next_page {
                None => return Ok((items, page)),
                Some(next) if next > page && next as usize <= limits::PAGES => page = next,
                Some(next) => {
                    let why =
                        if next > page { format!("are more than {}", limits::PAGES) } else { "loop".into() };
                    return Err(Error::Unanswered(format!("the pages of {} {why}", T::PATH)));
                }
            }
        }
    }

    /// Sends a write. It is repeated only if it was turned away; after a lost answer, the caller must look.
    pub(crate) async fn begin(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Accepted, Error> {
        let request = || {
            let request = self.http.request(method.clone(), format!("{}{path}", self.endpoint));
            body.into_iter().fold(request, RequestBuilder::json)
        };
        let reply = self.send(&method, path, request).await?;
        if reply.is_empty() { Ok(Accepted::default()) } else { decode(&reply) }
    }

    /// Waits for a write's action, if it has one.
    pub(crate) async fn complete(self: &Arc<Self>, accepted: Accepted) -> Result<(), Error> {
        match accepted.action {
            Some(action) => self.finish(action).await,
            None => Ok(()),
        }
    }

    pub(crate) async fn write(
        self: &Arc<Self>,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<(), Error> {
        self.complete(self.begin(method, path, body).await?).await
    }

    async fn read<T: DeserializeOwned>(&self, path: &str, query: &[(&str, String)]) -> Result<T, Error> {
        decode(
            &self
                .send(&Method::GET, path, || self.http.get(format!("{}{path}", self.endpoint)).query(query))
                .await?,
        )
    }

    async fn send(
        &self,
        method: &Method,
        path: &str,
        request: impl Fn() -> RequestBuilder,
    ) -> Result<Vec<u8>, Error> {
        let mut backoff = Backoff::new(Duration::from_millis(300), Duration::from_secs(2));
        let mut attempt = 1;
        loop {
            self.limit.turn().await?;
            let error = match self.exchange(method, path, request()).await {
                Ok(body) => return Ok(body),
                Err(error) => error,
            };
            let read_again = method == Method::GET && error.was_lost() && attempt < READ_ATTEMPTS;
            if !(read_again || error.was_turned_away() && attempt < ATTEMPTS) {
                return Err(error);
            }
            attempt += 1;
            sleep(backoff.next_delay()).await;
        }
    }

    async fn exchange(&self, method: &Method, path: &str, request: RequestBuilder) -> Result<Vec<u8>, Error> {
        let unanswered = |error: reqwest::Error| Error::Unanswered(text::root_cause(&error));
        let request = request
            .bearer_auth(text::clean(self.token.read().expose_secret()))
            .build()
            .map_err(unanswered)?;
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
        self.limit.note(sent, number("ratelimit-limit").zip(number("ratelimit-remaining")), refused);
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

fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(body)
        .map_err(|error| Error::Unanswered(format!("the reply cannot be read: {error}")))
}

fn without_ids(path: &str) -> String {
    let parts = path.split('/').map(|part| if part.parse::<u64>().is_ok() { "-" } else { part });
    parts.collect::<Vec<_>>().join("/")
}
