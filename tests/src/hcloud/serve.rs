//! The HTTP side: each request is logged, meets its fault if it has one, and is answered.

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::Query;
use axum::response::{Html, IntoResponse, Response};
use http::request::Parts;
use http::{HeaderValue, StatusCode, header};
use parking_lot::Mutex;
use serde_json::Value;

use super::actions::Fate;
use super::bucket::Headers;
use super::faults::{Fault, Injection};
use super::log::{Api, Request};
use super::openapi::Description;
use super::reply::{Refusal, Reply};
use super::robot;
use super::state::State;

pub(super) const CLOUD_PATH: &str = "/v1";
pub(super) const ROBOT_PATH: &str = "/robot";
pub(super) const METADATA_PATH: &str = "/hetzner/v1/metadata";

pub(super) fn router(state: Arc<Mutex<State>>, description: Option<&'static Description>) -> Router {
    Router::new().fallback(move |parts: Parts, body: String| async move {
        let Some(exchange) = Exchange::begin(state, description, &parts, body) else {
            return StatusCode::NOT_FOUND.into_response();
        };
        // A task of its own, because the cloud finishes a request whose sender has died.
        tokio::spawn(exchange.run()).await.ok().flatten().unwrap_or_else(broken_connection)
    })
}

fn broken_connection() -> Response {
    let failure = async { Err::<Bytes, _>(std::io::Error::from(std::io::ErrorKind::ConnectionReset)) };
    Body::from_stream(futures::stream::once(failure)).into_response()
}

struct Exchange {
    state: Arc<Mutex<State>>,
    description: Option<&'static Description>,
    request: Request,
    authorization: String,
    /// Its place in the log.
    position: usize,
    fault: Option<(Fault, Injection)>,
}

impl Exchange {
    fn begin(
        state: Arc<Mutex<State>>,
        description: Option<&'static Description>,
        parts: &Parts,
        body: String,
    ) -> Option<Self> {
        let apis = [(Api::Cloud, CLOUD_PATH), (Api::Robot, ROBOT_PATH), (Api::Metadata, METADATA_PATH)];
        let (api, path) =
            apis.into_iter().find_map(|(api, base)| Some((api, parts.uri.path().strip_prefix(base)?)))?;
        let authorization = parts.headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
        let request = Request {
            api,
            method: parts.method.clone(),
            path: path.to_owned(),
            query: Query::try_from_uri(&parts.uri).ok()?.0,
            body,
            token: authorization.and_then(|value| value.strip_prefix("Bearer ")).map(str::to_owned),
            at: Instant::now(),
            status: None,
            error: None,
        };
        let description = description.filter(|_| api == Api::Cloud);
        let violations = description.map(|it| it.check_request(&request)).unwrap_or_default();

        let mut locked = state.lock();
        locked.violations.extend(violations);
        locked.log.push(request.clone());
        let position = locked.log.len() - 1;
        let fault = locked.rules.iter_mut().find_map(|rule| rule.strike(&request));
        drop(locked);
        let authorization = authorization.unwrap_or_default().to_owned();
        Some(Self { state, description, request, authorization, position, fault })
    }

    /// `None` breaks the connection.
    async fn run(self) -> Option<Response> {
        let latency = self.state.lock().settings.latency;
        tokio::time::sleep(latency).await;
        let Some((fault, injection)) = &self.fault else {
            return Some(self.apply());
        };
        let response = match *fault {
            Fault::HoldBefore => return injection.hold().await.then(|| self.apply()),
            Fault::HoldAfter => {
                let response = self.apply();
                return injection.hold().await.then_some(response);
            }
            Fault::Delay(time) => {
                injection.count_hit();
                tokio::time::sleep(time).await;
                return Some(self.apply());
            }
            Fault::Error(status, code) => Some(self.refuse(status, code)),
            Fault::Gateway(status) => {
                Some((self.record(status, None), Html("<h1>Gateway</h1>")).into_response())
            }
            Fault::UnknownPath => Some(self.respond(Refusal::unknown_path().into(), Headers::new())),
            Fault::Disconnect => None,
            Fault::LoseReply => {
                self.apply();
                None
            }
            Fault::TimeOutAfter => {
                self.apply();
                Some(self.refuse(504, "timeout"))
            }
            Fault::StallAction | Fault::FailAction(_) => Some(self.apply()),
        };
        injection.count_hit();
        response
    }

    fn apply(&self) -> Response {
        let mut state = self.state.lock();
        state.settle();
        let (reply, headers) = match self.request.api {
            Api::Cloud => {
                let fate = self.fate(&state);
                state.answer_cloud(&self.request, fate)
            }
            Api::Robot => (state.robot.answer(&self.request, &self.authorization), Headers::new()),
            Api::Metadata if self.request.path == "/private-networks" => {
                let networks = state.private_networks();
                drop(state);
                return (self.record(200, None), networks).into_response();
            }
            Api::Metadata => (Reply { status: 404, body: None }, Headers::new()),
        };
        drop(state);
        self.respond(reply, headers)
    }

    fn fate(&self, state: &State) -> Fate {
        let time = state.settings.time_of(&self.request.path, state.writes);
        let mut fate = Fate { time, gate: None, error: None };
        match &self.fault {
            Some((Fault::StallAction, injection)) => fate.gate = Some(injection.gate()),
            Some((Fault::FailAction(code), _)) => fate.error = Some((*code).to_owned()),
            _ => {}
        }
        fate
    }

    fn refuse(&self, status: u16, code: &str) -> Response {
        let reply = match self.request.api {
            Api::Robot => robot::refusal(status, code),
            Api::Cloud | Api::Metadata => Refusal::new(status, code, code.replace('_', " ")).into(),
        };
        self.respond(reply, Headers::new())
    }

    fn respond(&self, reply: Reply, headers: Headers) -> Response {
        let violations = self.description.map(|it| it.check_reply(&self.request, &reply)).unwrap_or_default();
        self.state.lock().violations.extend(violations);
        let status =
            self.record(reply.status, reply.body.as_ref().and_then(|body| body["error"]["code"].as_str()));
        let mut response = match reply.body {
            Some(Value::String(text)) => (status, text).into_response(),
            Some(body) => (status, axum::Json(body)).into_response(),
            None => status.into_response(),
        };
        for (name, value) in headers.into_iter().chain([("X-Correlation-Id", self.position as u64)]) {
            response.headers_mut().insert(name, HeaderValue::from(value));
        }
        response
    }

    fn record(&self, status: u16, error: Option<&str>) -> StatusCode {
        let logged = &mut self.state.lock().log[self.position];
        (logged.status, logged.error) = (Some(status), error.map(str::to_owned));
        StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }
}
