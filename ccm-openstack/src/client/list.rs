//! Lists: their pages, and the choice between the project's whole list and filtered reads.

use std::collections::HashMap;

use ccm_core::limits;
use parking_lot::Mutex;
use reqwest::Url;
use serde::{Deserialize, de::DeserializeOwned};

use super::{Call, Client, Error};

/// A whole list is read if it is at most this many times as long as what is needed of it.
const SPREAD: usize = 8;
/// The default of Nova's and Octavia's largest page.
const PAGE: usize = 1000;

/// How many objects of each kind the project is known to have, at least.
#[derive(Default)]
pub(super) struct Sizes(Mutex<HashMap<&'static str, usize>>);

impl Sizes {
    pub(super) fn set(&self, kind: &'static str, size: usize) {
        self.0.lock().insert(kind, size);
    }

    /// Whether the whole list is worth reading for `needed` of its objects.
    pub(super) fn favour_list(&self, kind: &str, needed: usize) -> bool {
        needed > 0 && self.0.lock().get(kind).is_none_or(|size| *size <= needed.saturating_mul(SPREAD))
    }
}

impl Client {
    /// Every page of a list; one failed page voids it.
    pub(super) async fn list<T: DeserializeOwned>(&self, first: Call, key: &str) -> Result<Vec<T>, Error> {
        self.pages(first, key, usize::MAX).await
    }

    /// The project's whole list, unless it is far longer than the `needed` objects. Finding that out costs no more
    /// than a list that would have been acceptable, and is remembered.
    pub(super) async fn list_if_short<T: DeserializeOwned>(
        &self,
        first: Call,
        key: &'static str,
        needed: usize,
    ) -> Result<Option<Vec<T>>, Error> {
        if !self.sizes.favour_list(key, needed) {
            return Ok(None);
        }
        let most = needed.saturating_mul(SPREAD);
        let items = self.pages(first.query("limit", PAGE.min(most + 1)), key, most).await?;
        let is_whole = items.len() <= most;
        // So the next try comes only when twice as much is needed.
        self.sizes.set(key, if is_whole { items.len() } else { 2 * most });
        Ok(is_whole.then_some(items))
    }

    /// Stops early once it has more than `most` objects.
    async fn pages<T: DeserializeOwned>(&self, first: Call, key: &str, most: usize) -> Result<Vec<T>, Error> {
        #[derive(Deserialize)]
        struct Link {
            rel: String,
            href: String,
        }
        let (mut items, mut markers, mut call) = (Vec::new(), Vec::new(), first.clone());
        loop {
            let mut reply = self.send(&call).await?;
            let page: Vec<T> = reply.take(key)?;
            let links: Option<Vec<Link>> = reply.take(&format!("{key}_links"))?;
            let next =
                links.into_iter().flatten().find(|link| link.rel == "next").filter(|_| !page.is_empty());
            items.extend(page);
            let Some(next) = next.filter(|_| items.len() <= most) else { return Ok(items) };
            if markers.len() + 1 >= limits::PAGES {
                let why = format!("its list has more than {} pages", limits::PAGES);
                return Err(Error::unreadable(call.service, &why));
            }
            // Only the position is taken from the link: Octavia's drops the filters, and behind a proxy its
            // host is often wrong.
            let query = next.href.parse::<Url>().map(|url| url.query_pairs().into_owned().collect());
            let mut query: HashMap<String, String> = query.unwrap_or_default();
            let marker = query.remove("marker").filter(|marker| !markers.contains(marker));
            let marker =
                marker.ok_or_else(|| Error::unreadable(call.service, "its next page does not advance"))?;
            call = first.clone().query("marker", &marker);
            if let Some(limit) = query.remove("limit") {
                call.query.retain(|(key, _)| *key != "limit");
                call = call.query("limit", limit);
            }
            markers.push(marker);
        }
    }
}
