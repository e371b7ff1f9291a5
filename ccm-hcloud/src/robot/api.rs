//! Requests to Robot, within its limits: 200 lists and 500 power states an hour, and a block of our address
//! after three failed logins.

use std::net::{Ipv4Addr, Ipv6Addr};

use ccm_core::{Secret, text};
use reqwest::StatusCode;
use serde::{Deserialize, de::DeserializeOwned};

use crate::{client, metrics};

#[derive(Clone, PartialEq)]
pub(super) struct Login(pub(super) [Secret; 2]);

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Machine {
    #[serde(rename = "server_number")]
    pub(crate) number: u64,
    #[serde(rename = "server_name")]
    pub(crate) name: String,
    #[serde(rename = "server_ip")]
    pub(crate) ipv4: Option<Ipv4Addr>,
    #[serde(rename = "server_ipv6_net")]
    pub(crate) ipv6_net: Option<Ipv6Addr>,
    pub(crate) product: String,
    pub(crate) dc: Option<String>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Failure {
    LoginRefused,
    RateLimited,
    /// Robot's own word that there is no such thing; a gateway's 404 is `Unavailable`.
    NotFound,
    Unavailable(String),
}

pub(super) struct Api {
    pub(super) http: reqwest::Client,
    pub(super) endpoint: String,
}

impl Api {
    pub(super) async fn machines(&self, login: &Login) -> Result<Vec<Machine>, Failure> {
        #[derive(Deserialize)]
        struct Entry {
            server: Machine,
        }
        match self.get::<Vec<Entry>>(login, "/server", "/server").await {
            Ok(entries) => Ok(entries.into_iter().map(|entry| entry.server).collect()),
            // An account without servers.
            Err(Failure::NotFound) => Ok(Vec::new()),
            Err(failure) => Err(failure),
        }
    }

    pub(super) async fn is_off(&self, login: &Login, number: u64) -> Result<bool, Failure> {
        #[derive(Deserialize)]
        struct Reply {
            reset: Reset,
        }
        #[derive(Deserialize)]
        struct Reset {
            operating_status: Option<String>,
        }
        match self.get::<Reply>(login, &format!("/reset/{number}"), "/reset/-").await {
            Ok(reply) => Ok(reply.reset.operating_status.as_deref() == Some("shut off")),
            Err(Failure::NotFound) => Ok(false),
            Err(failure) => Err(failure),
        }
    }

    async fn get<T: DeserializeOwned>(
        &self,
        Login([user, password]): &Login,
        path: &str,
        label: &str,
    ) -> Result<T, Failure> {
        #[derive(Deserialize)]
        struct Reply {
            error: Refusal,
        }
        #[derive(Deserialize)]
        struct Refusal {
            code: String,
        }
        let unavailable = |error: reqwest::Error| Failure::Unavailable(text::root_cause(&error));
        let request = self.http.get(format!("{}{path}", self.endpoint));
        let request = request.basic_auth(user.expose(), Some(password.expose()));
        let response = request.send().await.map_err(unavailable)?;
        let status = response.status();
        metrics::ROBOT_REQUESTS.with_label_values(&[status.as_str(), label]).inc();
        let body = client::body(response).await;
        if status.is_success() {
            let body = body.map_err(Failure::Unavailable)?;
            return serde_json::from_slice(&body).map_err(|error| Failure::Unavailable(error.to_string()));
        }
        let reply = serde_json::from_slice::<Reply>(&body.unwrap_or_default());
        let code = reply.map(|reply| reply.error.code).unwrap_or_default();
        Err(match (status, code.as_str()) {
            (StatusCode::UNAUTHORIZED, _) => Failure::LoginRefused,
            (StatusCode::FORBIDDEN | StatusCode::TOO_MANY_REQUESTS, _) => Failure::RateLimited,
            (StatusCode::NOT_FOUND, "SERVER_NOT_FOUND" | "RESET_NOT_AVAILABLE") => Failure::NotFound,
            _ => Failure::Unavailable(format!("it answered {status} {code}").trim_end().to_owned()),
        })
    }
}
