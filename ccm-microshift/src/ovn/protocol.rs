//! The messages of RFC 7047, and the rows that they carry.

use std::{
    collections::{BTreeSet, HashMap},
    io,
    net::SocketAddr,
};

use ccm_core::{
    limits,
    ports::{Endpoint, Name, Port, Protocol},
};
use serde::Deserialize;
use serde_json::Value;
use tokio::io::{AsyncWrite, AsyncWriteExt};

#[derive(Debug, PartialEq)]
pub(super) struct Row {
    pub(super) owner: Name,
    pub(super) endpoints: BTreeSet<Endpoint>,
}

pub(super) async fn send(stream: &mut (impl AsyncWrite + Unpin), message: Value) -> io::Result<()> {
    stream.write_all(message.to_string().as_bytes()).await
}

/// Removes the complete messages from `buffer`. They follow each other with no delimiter.
pub(super) fn take_messages(buffer: &mut Vec<u8>) -> io::Result<Vec<Message>> {
    if buffer.len() > limits::REPLY_BYTES {
        return Err(io::Error::other(limits::reply_too_large()));
    }
    // Spares parsing the whole table again for each piece of it that arrives.
    if buffer.starts_with(b"{") && !buffer.trim_ascii_end().ends_with(b"}") {
        return Ok(Vec::new());
    }
    let mut stream = serde_json::Deserializer::from_slice(buffer).into_iter();
    let complete =
        stream.by_ref().take_while(|message| !message.as_ref().is_err_and(serde_json::Error::is_eof));
    let messages = complete.collect::<Result<_, _>>()?;
    let used = stream.byte_offset();
    buffer.drain(..used);
    Ok(messages)
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Message {
    pub(super) id: Value,
    pub(super) method: Option<String>,
    pub(super) params: Value,
    pub(super) result: Value,
    pub(super) error: Value,
}

#[derive(Deserialize)]
pub(super) struct Tables {
    #[serde(default, rename = "Load_Balancer")]
    load_balancers: HashMap<String, RowUpdate>,
}

#[derive(Deserialize)]
struct RowUpdate {
    /// All monitored columns; absent once the row is deleted.
    new: Option<Columns>,
}

#[derive(Deserialize)]
struct Columns {
    /// A name, or an empty set, which means TCP.
    protocol: Value,
    vips: Map,
    external_ids: Map,
}

/// `["map", [[key, value], ...]]`
#[derive(Deserialize)]
struct Map(serde::de::IgnoredAny, Vec<(String, String)>);

impl Tables {
    pub(super) fn rows(self) -> impl Iterator<Item = (String, Option<Row>)> {
        self.load_balancers.into_iter().map(|(uuid, update)| (uuid, update.new.and_then(Columns::row)))
    }
}

impl Columns {
    /// `None` unless OVN-Kubernetes made the row for a Service.
    fn row(self) -> Option<Row> {
        let id =
            |key| self.external_ids.1.iter().find(|(name, _)| name == key).map(|(_, value)| value.as_str());
        id("k8s.ovn.org/kind").filter(|kind| *kind == "Service")?;
        let (namespace, name) = id("k8s.ovn.org/owner")?.split_once('/')?;
        let protocol = Protocol::named(self.protocol.as_str().unwrap_or("tcp"))?;
        let vips = self.vips.1.iter().filter_map(|(vip, _)| vip.parse::<SocketAddr>().ok());
        let endpoints =
            vips.map(|vip| Endpoint { address: vip.ip(), port: Port { number: vip.port(), protocol } });
        Some(Row {
            owner: Name { namespace: namespace.into(), name: name.into() },
            endpoints: endpoints.collect(),
        })
    }
}
