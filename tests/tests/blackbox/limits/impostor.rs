//! A server in front of a simulated cloud that spoils some replies, and a bystander that it tries to send the daemon to.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::body::{Body, Bytes};
use axum::response::{IntoResponse, Redirect, Response};
use futures::{StreamExt, stream};
use http::request::Parts;
use http::{StatusCode, header};
use serde_json::{Value, json};
use tokio::net::TcpListener;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Trick {
    /// A body that never ends, as fast as it is read.
    Flood,
    /// A body that never ends, a byte at a time.
    Drip,
    /// To the bystander.
    Redirect,
    /// Each page names the same next one, at the bystander.
    LoopingPages,
    /// Each page names a new next one, at the bystander.
    EndlessPages,
}

#[derive(Clone)]
pub(super) struct Impostor {
    cloud: String,
    origin: String,
    bystander: String,
    spoilt: Arc<AtomicUsize>,
    strays: Arc<AtomicUsize>,
}

impl Impostor {
    /// Stands in for the server of `url`, and plays `trick` on the paths that end with `ending`.
    pub(super) async fn start(url: &str, ending: &'static str, trick: Trick) -> Result<Self> {
        let (front, beside) =
            (TcpListener::bind("127.0.0.1:0").await?, TcpListener::bind("127.0.0.1:0").await?);
        let this = Self {
            cloud: url.parse::<reqwest::Url>()?.origin().ascii_serialization(),
            origin: format!("http://{}", front.local_addr()?),
            bystander: format!("http://{}", beside.local_addr()?),
            spoilt: Arc::default(),
            strays: Arc::default(),
        };
        let strays = this.strays.clone();
        let count = async move || strays.fetch_add(1, Ordering::Relaxed).to_string();
        tokio::spawn(axum::serve(beside, Router::new().fallback(count)).into_future());

        let (impostor, http) =
            (this.clone(), reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?);
        let answer = async move |parts: Parts, body: Bytes| {
            let trick = parts.uri.path().ends_with(ending).then_some(trick);
            let answer = impostor.answer(&http, parts, body, trick).await;
            answer.map_err(|error| (StatusCode::BAD_GATEWAY, error.to_string()))
        };
        tokio::spawn(axum::serve(front, Router::new().fallback(answer)).into_future());
        Ok(this)
    }

    /// `text` with this server in place of the cloud.
    pub(super) fn instead(&self, text: &str) -> String {
        text.replace(&self.cloud, &self.origin)
    }

    /// Fails unless the trick was played, and the bystander has heard nothing.
    pub(super) fn led_nobody_astray(&self) -> Result<()> {
        ensure!(self.spoilt.load(Ordering::Relaxed) > 0, "no reply was spoilt");
        ensure!(self.strays.load(Ordering::Relaxed) == 0, "the daemon went to another server");
        Ok(())
    }

    async fn answer(
        &self,
        http: &reqwest::Client,
        parts: Parts,
        body: Bytes,
        trick: Option<Trick>,
    ) -> Result<Response> {
        let number = self.spoilt.fetch_add(trick.is_some().into(), Ordering::Relaxed);
        let endless = |size, pause| {
            let chunks = stream::repeat(Bytes::from(vec![b' '; size])).then(move |chunk| async move {
                tokio::time::sleep(pause).await;
                Ok::<_, Infallible>(chunk)
            });
            Ok(Body::from_stream(chunks).into_response())
        };
        let (path, query) = (parts.uri.path(), parts.uri.query().unwrap_or_default());
        match trick {
            Some(Trick::Flood) => return endless(1 << 20, Duration::ZERO),
            Some(Trick::Drip) => return endless(1, Duration::from_millis(200)),
            Some(Trick::Redirect) => {
                return Ok(Redirect::temporary(&format!("{}{path}", self.bystander)).into_response());
            }
            _ => {}
        }
        // Every page is the first one again.
        let is_position =
            |pair: &&str| trick.is_some() && (pair.starts_with("page=") || pair.starts_with("marker="));
        let (position, query): (Vec<_>, Vec<_>) = query.split('&').partition(is_position);
        let request = http.request(parts.method.clone(), format!("{}{path}?{}", self.cloud, query.join("&")));
        let reply = request.headers(parts.headers.clone()).body(body).send().await?;
        let (status, mut headers) = (reply.status(), reply.headers().clone());
        headers.remove(header::CONTENT_LENGTH);
        let mut text = self.instead(&reply.text().await?);
        if let Some(trick) = trick {
            let page =
                position.iter().find_map(|pair| pair.strip_prefix("page=")?.parse().ok()).unwrap_or(number);
            let next = if trick == Trick::EndlessPages { page + 1 } else { 2 };
            let link = format!("{}{path}?page={next}&marker={next}", self.bystander);
            let (mut list, key) =
                (serde_json::from_str::<Value>(&text)?, path.rsplit('/').next().context("no path")?);
            // As Hetzner says it, in two ways, and as OpenStack does.
            list["meta"]["pagination"]["next_page"] = json!(next);
            headers.insert(header::LINK, format!("<{link}>; rel=\"next\"").parse()?);
            list[format!("{key}_links")] = json!([{"rel": "next", "href": link}]);
            text = list.to_string();
        }
        Ok((status, headers, text).into_response())
    }
}
