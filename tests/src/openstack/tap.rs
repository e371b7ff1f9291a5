//! A proxy between the daemon and a cloud. It puts itself into each token's catalog, below a path prefix.

use std::collections::HashMap;
use std::future::pending;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use axum::body::Bytes;
use axum::response::{IntoResponse, Response};
use http::header::RETRY_AFTER;
use http::{HeaderMap, Method, StatusCode, Uri};
use parking_lot::Mutex;
use serde_json::Value;

use super::{loopback_client, serve, text};
use crate::harness::eventually_within;

const PASSED_HEADERS: [&str; 5] = ["accept", "content-type", "if-match", "x-auth-token", "x-subject-token"];

/// What happens to a request instead of its being answered.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// It is answered with this status and a page of HTML, as by a gateway.
    Gateway(u16),
    /// It is answered with this status, and with these seconds in `Retry-After`.
    RetryAfter(u16, u64),
    /// A list with no filter is answered 504, as by a gateway that it takes too long for.
    TimeOutIfWhole,
    /// It is answered as by an Octavia whose list races somebody else's write.
    Crash,
    /// The cloud acts on it, and the answer never arrives.
    LoseAnswer,
    /// The cloud acts on it, and a gateway answers 504.
    TimeOutAfter,
    /// A page of a list with no filter lacks its first object.
    LeaveOut,
    /// Such a page lacks its last object.
    LeaveOutLast,
    /// It is never answered, and reaches the cloud only at [`Tap::deliver_late`].
    Delay,
    /// It reaches the cloud, and is answered, only at [`Tap::release`].
    Hold,
}

impl Fault {
    fn shortens(self) -> bool {
        matches!(self, Self::LeaveOut | Self::LeaveOutLast)
    }

    fn spares_filtered_lists(self) -> bool {
        self.shortens() || matches!(self, Self::TimeOutIfWhole)
    }
}

/// Sees everything that the daemon sends.
#[derive(Clone)]
pub struct Tap {
    url: String,
    shared: Arc<Mutex<Shared>>,
}

#[derive(Default)]
struct Shared {
    /// The services' URLs. A request's first path segment is an index into this.
    targets: Vec<String>,
    /// Each as `METHOD /path`, with its status if the cloud answered.
    log: Vec<(String, Option<u16>)>,
    arrivals: Vec<(Instant, String)>,
    token: String,
    projects: Vec<String>,
    faults: Vec<(String, String, Fault, usize)>,
    /// The requests that contain this text get a 404 with this body.
    misrouted: Option<(String, Value)>,
    struck: usize,
    bytes_read: usize,
    /// How many requests each service takes in a second.
    rate: Option<usize>,
    /// By service: when its present second began, and how many requests have come in it.
    windows: HashMap<String, (Instant, usize)>,
    delayed: Vec<reqwest::RequestBuilder>,
    released: Arc<tokio::sync::Notify>,
}

impl Shared {
    fn is_over_rate(&mut self, service: &str) -> bool {
        let Some(rate) = self.rate else { return false };
        let window = self.windows.entry(service.into()).or_insert((Instant::now(), 0));
        if window.0.elapsed() >= Duration::from_secs(1) {
            *window = (Instant::now(), 0);
        }
        window.1 += 1;
        window.1 > rate
    }
}

impl Tap {
    /// Stands in front of the Keystone at `auth_url`, and of all that its catalog names.
    pub async fn start(auth_url: &str) -> Result<Self> {
        let targets = vec![auth_url.trim_end_matches("/v3").to_owned()];
        let (shared, http) =
            (Arc::new(Mutex::new(Shared { targets, ..Shared::default() })), loopback_client()?);
        let url = serve(|url| {
            let tap = Self { url: url.into(), shared: shared.clone() };
            axum::Router::new().fallback(async move |method, uri, headers, body| {
                let answer = tap.pass(&http, method, uri, headers, body).await;
                answer.unwrap_or_else(|error| (StatusCode::BAD_GATEWAY, format!("{error:#}")).into_response())
            })
        })
        .await?;
        Ok(Self { url, shared })
    }

    /// The daemon's `auth-url`.
    pub fn auth_url(&self) -> String {
        format!("{}/0", self.url)
    }

    /// The token of the daemon's last request.
    pub fn token(&self) -> String {
        self.shared.lock().token.clone()
    }

    /// How many tokens for this project the daemon has been given.
    pub fn logins_to(&self, project: &str) -> usize {
        self.shared.lock().projects.iter().filter(|it| *it == project).count()
    }

    /// Every request so far, as `METHOD /path`.
    pub fn requests(&self) -> Vec<String> {
        self.shared.lock().log.iter().map(|(request, _)| request.clone()).collect()
    }

    /// The requests that would change something, refused ones too.
    pub fn writes(&self) -> Vec<String> {
        self.requests()
            .into_iter()
            .filter(|it| !it.starts_with("GET") && !it.ends_with("/auth/tokens"))
            .collect()
    }

    /// When each write arrived, with its path and, for a create, its body.
    pub fn arrivals(&self) -> Vec<(Instant, String)> {
        self.shared.lock().arrivals.clone()
    }

    /// Calls off the faults that have yet to strike.
    pub fn clear_faults(&self) {
        let mut shared = self.shared.lock();
        shared.faults.clear();
        shared.misrouted = None;
    }

    /// How many requests had this method and a path with this ending.
    pub fn count(&self, method: &str, ending: &str) -> usize {
        self.requests().iter().filter(|it| it.starts_with(method) && it.ends_with(ending)).count()
    }

    /// How many requests the cloud answered with this status.
    pub fn answered(&self, status: u16) -> usize {
        self.shared.lock().log.iter().filter(|(_, answer)| *answer == Some(status)).count()
    }

    /// The size of all that the cloud has answered.
    pub fn bytes_read(&self) -> usize {
        self.shared.lock().bytes_read
    }

    /// How many requests faults have struck since the start.
    pub fn struck(&self) -> usize {
        self.shared.lock().struck
    }

    /// Lets each service take so many requests in a second, and answers the others 429 with `Retry-After`, as the
    /// rate limiter of a gateway does.
    pub fn limit_rate(&self, per_second: usize) {
        self.shared.lock().rate = Some(per_second);
    }

    /// Forgets the requests so far.
    pub fn forget(&self) {
        self.shared.lock().log.clear();
    }

    /// Strikes the next `times` requests with this method and a path with this ending.
    pub fn inject(&self, method: &str, ending: &str, fault: Fault, times: usize) {
        self.shared.lock().faults.push((method.into(), ending.into(), fault, times));
    }

    /// Answers 404 with `body` to each request whose `METHOD /path` contains `part`, as a proxy does that sends it
    /// to the wrong backend. The paths of Nova begin `/v2.1/`, Neutron's `/v2.0/` and Octavia's `/v2/`.
    pub fn misroute(&self, part: &str, body: Value) {
        self.shared.lock().misrouted = Some((part.into(), body));
    }

    /// Waits until `total` requests have been struck since the start.
    pub async fn wait_struck(&self, total: usize) -> Result<()> {
        eventually_within(super::world::PATIENCE, &format!("{total} faults to strike"), async || {
            let struck = self.shared.lock().struck;
            ensure!(struck >= total, "{struck} have");
            Ok(())
        })
        .await
    }

    /// Sends the requests that [`Fault::Delay`] held up.
    pub async fn deliver_late(&self) -> Result<()> {
        let delayed = std::mem::take(&mut self.shared.lock().delayed);
        for request in delayed {
            request.send().await?.error_for_status()?;
        }
        Ok(())
    }

    /// Lets one request that [`Fault::Hold`] has struck go on.
    pub fn release(&self) {
        self.shared.lock().released.notify_one();
    }

    async fn pass(
        &self,
        http: &reqwest::Client,
        method: Method,
        uri: Uri,
        headers: HeaderMap,
        body: Bytes,
    ) -> Result<Response> {
        let (index, path) = uri.path()[1..].split_once('/').context("the path names no service")?;
        let line = format!("{method} /{path}");
        let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        let is_whole = query.split(['?', '&']).all(|pair| {
            pair.is_empty()
                || ["marker=", "limit=", "project_id=", "fields="].iter().any(|key| pair.starts_with(key))
        });
        let (target, fault) = {
            let mut shared = self.shared.lock();
            if let Some(token) = headers.get("x-auth-token") {
                shared.token = token.to_str()?.into();
            }
            if method != Method::GET && !path.ends_with("/auth/tokens") {
                let created = if method == Method::POST { &body[..] } else { &[] };
                shared
                    .arrivals
                    .push((Instant::now(), format!("{path} {}", String::from_utf8_lossy(created))));
            }
            if shared.is_over_rate(index) {
                shared.log.push((line, Some(429)));
                return Ok((StatusCode::TOO_MANY_REQUESTS, [(RETRY_AFTER, 1)]).into_response());
            }
            if let Some((_, body)) = shared.misrouted.clone().filter(|(part, _)| line.contains(part)) {
                shared.log.push((line, None));
                shared.struck += 1;
                return Ok((StatusCode::NOT_FOUND, axum::Json(body)).into_response());
            }
            let mut faults = shared.faults.iter_mut();
            let due = faults.find(|(verb, ending, fault, left)| {
                method == **verb
                    && line.ends_with(ending)
                    && *left > 0
                    && (is_whole || !fault.spares_filtered_lists())
            });
            let fault = due.map(|(_, _, fault, left)| {
                *left -= 1;
                *fault
            });
            (shared.targets.get(index.parse::<usize>()?).context("no such service")?.clone(), fault)
        };
        let request =
            http.request(method, format!("{target}/{path}{query}")).headers(passed(&headers)).body(body);
        if let Some(Fault::Hold) = fault {
            let released = self.shared.lock().released.clone();
            self.shared.lock().struck += 1;
            released.notified().await;
        }
        let Some(fault) = fault.filter(|fault| !matches!(fault, Fault::Hold) && !fault.shortens()) else {
            let answer = request.send().await?;
            self.shared.lock().log.push((line, Some(answer.status().as_u16())));
            let (status, headers) = (answer.status(), passed(answer.headers()));
            let mut body = self.redirect_catalog(answer.bytes().await?);
            if let Some(fault) = fault.filter(|fault| fault.shortens()) {
                body = shortened(&body, fault);
            }
            self.shared.lock().bytes_read += body.len();
            return Ok((status, headers, body).into_response());
        };
        match fault {
            Fault::Gateway(_)
            | Fault::RetryAfter(..)
            | Fault::TimeOutIfWhole
            | Fault::Crash
            | Fault::Hold
            | Fault::LeaveOut
            | Fault::LeaveOutLast => {}
            Fault::TimeOutAfter => drop(request.send().await?),
            Fault::LoseAnswer => drop(request.send().await?.error_for_status()?),
            Fault::Delay => self.shared.lock().delayed.push(request),
        }
        {
            let mut shared = self.shared.lock();
            shared.log.push((line, None));
            shared.struck += 1;
        }
        let status = match fault {
            Fault::Gateway(status) => status,
            Fault::TimeOutAfter | Fault::TimeOutIfWhole => 504,
            Fault::RetryAfter(status, seconds) => {
                return Ok((StatusCode::from_u16(status)?, [(RETRY_AFTER, seconds)]).into_response());
            }
            Fault::Crash => {
                let words = "'NoneType' object has no attribute 'to_dict'";
                let body = serde_json::json!({"faultcode": "Server", "faultstring": words});
                return Ok((StatusCode::INTERNAL_SERVER_ERROR, axum::Json(body)).into_response());
            }
            _ => return pending().await,
        };
        Ok((StatusCode::from_u16(status)?, "<html>gateway</html>").into_response())
    }

    fn redirect_catalog(&self, body: Bytes) -> Bytes {
        let mut answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        self.shared.lock().projects.extend(answer["token"]["project"]["id"].as_str().map(String::from));
        let Some(catalog) = answer.pointer_mut("/token/catalog").and_then(Value::as_array_mut) else {
            return body;
        };
        let targets = &mut self.shared.lock().targets;
        for endpoint in catalog.iter_mut().filter_map(|service| service["endpoints"].as_array_mut()).flatten()
        {
            let url = text(&endpoint["url"]);
            let (target, version) = url.strip_suffix("/v2.1").map_or((url, ""), |target| (target, "/v2.1"));
            let redirected = format!("{}/{}{version}", self.url, targets.len());
            targets.push(target.into());
            endpoint["url"] = redirected.into();
        }
        answer.to_string().into()
    }
}

fn shortened(page: &[u8], fault: Fault) -> Bytes {
    let mut page: Value = serde_json::from_slice(page).unwrap_or_default();
    for (key, list) in page.as_object_mut().into_iter().flatten() {
        if let Some(list) = list.as_array_mut().filter(|list| !list.is_empty() && !key.ends_with("_links")) {
            list.remove(if matches!(fault, Fault::LeaveOut) { 0 } else { list.len() - 1 });
        }
    }
    page.to_string().into()
}

fn passed(headers: &HeaderMap) -> HeaderMap {
    let kept = headers.iter().filter(|(name, _)| PASSED_HEADERS.contains(&name.as_str()));
    kept.map(|(name, value)| (name.clone(), value.clone())).collect()
}
