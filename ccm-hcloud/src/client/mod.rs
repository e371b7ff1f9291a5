//! The Cloud API: reads, lists, and writes with their actions.

mod actions;
mod bucket;
mod durations;
mod error;
mod firewall;
mod floating_ip;
mod limit;
mod listener;
mod pricing;
mod primary_ip;
mod resources;
mod target;
mod transport;

use std::sync::Arc;

use actions::{Action, Actions};
use ccm_core::{Fence, Secret, limits};
pub(crate) use error::Error;
pub(crate) use firewall::Firewall;
pub(crate) use floating_ip::FloatingIp;
use limit::RateLimit;
pub(crate) use listener::{HealthCheck, HttpCheck, HttpSettings, Listener, Protocol};
pub(crate) use pricing::Pricing;
pub(crate) use primary_ip::PrimaryIp;
use reqwest::Method;
pub(crate) use resources::{
    Algorithm, Attachment, Certificate, Issuance, Labels, Listed, LoadBalancer, LoadBalancerType, Location,
    Network, PublicAddress, Route, Server,
};
use serde::Deserialize;
use serde_json::Value;
pub(crate) use target::{Target, TargetEntry};
use transport::Transport;
pub(crate) use transport::{body, http};

pub(crate) struct Client {
    transport: Arc<Transport>,
    actions: Arc<Actions>,
}

/// A write that the API has accepted, and that its action may still fail.
#[derive(Default, Deserialize)]
#[must_use]
pub(crate) struct Accepted {
    action: Option<Action>,
    pub(crate) load_balancer: Option<LoadBalancer>,
    pub(crate) certificate: Option<Certificate>,
    pub(crate) floating_ip: Option<FloatingIp>,
}

impl Client {
    /// With `debug`, each request and reply is logged.
    pub(crate) fn new(
        http: reqwest::Client,
        endpoint: &str,
        debug: bool,
        token: Secret,
        fence: Fence,
    ) -> Self {
        Self::over(Transport::new(http, endpoint, debug, token, fence))
    }

    /// A client for trying out another token.
    pub(crate) fn with_token(&self, token: Secret) -> Self {
        Self::over(self.transport.with_token(token))
    }

    fn over(transport: Transport) -> Self {
        let transport = Arc::new(transport);
        Self { actions: Actions::new(transport.clone()), transport }
    }

    pub(crate) fn token(&self) -> Secret {
        self.transport.token.read().clone()
    }

    pub(crate) fn set_token(&self, token: Secret) {
        *self.transport.token.write() = token;
    }

    pub(crate) fn limit(&self) -> &RateLimit {
        &self.transport.limit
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
            #[serde(alias = "certificate", alias = "location", alias = "firewall", alias = "primary_ip")]
            #[serde(alias = "floating_ip")]
            item: T,
        }
        match self.transport.read::<One<T>>(&format!("{}/{id}", T::PATH), &[]).await {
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
            #[serde(alias = "certificates", alias = "locations", alias = "firewalls", alias = "primary_ips")]
            #[serde(alias = "floating_ips")]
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
            let reply: Page<T> = self.transport.read(T::PATH, &query).await?;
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

    /// Whether the project has any of this kind, in one request.
    pub(crate) async fn has_any<T: Listed>(&self) -> Result<bool, Error> {
        #[derive(Deserialize)]
        struct Page {
            #[serde(alias = "servers", alias = "load_balancers")]
            items: Vec<serde::de::IgnoredAny>,
        }
        let page: Page = self.transport.read(T::PATH, &[("per_page", "1".to_owned())]).await?;
        Ok(!page.items.is_empty())
    }

    /// Refuses a token that may only read. The request changes nothing, and names a load balancer that cannot exist.
    pub(crate) async fn check_write_access(&self) -> Result<(), Error> {
        const HIGHEST_ID: u64 = (1 << 53) - 1;
        let nothing = Value::Object(Default::default());
        match self.write(Method::PUT, &format!("{}/{HIGHEST_ID}", LoadBalancer::PATH), Some(&nothing)).await {
            Err(error) if ["forbidden", "token_readonly"].iter().any(|code| error.is(code)) => Err(error),
            _ => Ok(()),
        }
    }

    /// Sends a write. It is repeated only if the API refused it without effect. After a lost answer the write may
    /// have happened, so the caller must read before it writes again.
    pub(crate) async fn begin(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Accepted, Error> {
        self.transport.write(method, path, body).await
    }

    /// Waits for a write's action, if it has one.
    pub(crate) async fn complete(&self, accepted: Accepted) -> Result<(), Error> {
        match accepted.action {
            // The action goes on without us, and the next leader reads its result.
            Some(action) => tokio::select! {
                result = self.actions.finish(action) => result,
                () = self.transport.fence.closed() => Err(Error::Unanswered("the daemon is stopping".into())),
            },
            None => Ok(()),
        }
    }

    pub(crate) async fn write(&self, method: Method, path: &str, body: Option<&Value>) -> Result<(), Error> {
        self.complete(self.begin(method, path, body).await?).await
    }
}
