//! Keeping the connection, and the view current.

use std::{collections::HashMap, convert::Infallible, io, time::Duration};

use ccm_core::{Backoff, Cause, service::Cluster};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite},
    net::{TcpStream, UnixStream},
    sync::watch,
    time::{sleep, timeout},
};

use super::{
    address::Address,
    protocol::{Row, Tables, send, take_messages},
};
use crate::metrics;

/// After this long a silence the database is probed, and after another it counts as unreachable.
pub(super) const SILENCE: Duration = Duration::from_secs(5);

pub(super) enum View {
    Starting,
    Unreachable,
    /// The rows that belong to Services, by UUID.
    Rows(HashMap<String, Row>),
}

pub(super) struct Monitor {
    pub(super) view: watch::Sender<View>,
    pub(super) cluster: Cluster,
}

impl Monitor {
    pub(super) async fn run(self, address: Address) {
        let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(5));
        metrics::OVN_CONNECTED.set(0);
        loop {
            let Err(error) = self.connect(&address).await;
            if !matches!(self.view.send_replace(View::Unreachable), View::Unreachable) {
                tracing::warn!("cannot watch OVN's northbound database, and keep trying: {error}");
                metrics::OVN_CONNECTED.set(0);
                metrics::OVN_MISSING.reset();
                backoff.reset();
                self.cluster.wake_all(Cause::Related);
            }
            sleep(backoff.next_delay()).await;
        }
    }

    async fn connect(&self, address: &Address) -> io::Result<Infallible> {
        match address {
            Address::Unix(path) => self.follow(timeout(SILENCE, UnixStream::connect(path)).await??).await,
            Address::Tcp(host) => self.follow(timeout(SILENCE, TcpStream::connect(host)).await??).await,
        }
    }

    async fn follow(&self, mut stream: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<Infallible> {
        let table = json!({"Load_Balancer": {"columns": ["protocol", "vips", "external_ids"]}});
        send(
            &mut stream,
            json!({"id": "monitor", "method": "monitor", "params": ["OVN_Northbound", null, table]}),
        )
        .await?;
        let (mut buffer, mut probed) = (Vec::new(), false);
        loop {
            match timeout(SILENCE, stream.read_buf(&mut buffer)).await {
                Err(_) if probed => return Err(io::Error::other("it does not answer")),
                Err(_) => {
                    probed = true;
                    send(&mut stream, json!({"id": "probe", "method": "echo", "params": []})).await?;
                }
                Ok(Ok(0)) => return Err(io::Error::other("it has closed the connection")),
                Ok(read) => probed = read.map(|_| false)?,
            }
            for message in take_messages(&mut buffer)? {
                match message.method.as_deref() {
                    Some("echo") => {
                        send(&mut stream, json!({"id": message.id, "result": message.params, "error": null}))
                            .await?
                    }
                    Some("update") => {
                        self.update(serde_json::from_value::<(Value, Tables)>(message.params)?.1)
                    }
                    None if !message.error.is_null() => {
                        return Err(io::Error::other(message.error.to_string()));
                    }
                    None if message.id == "monitor" => self.begin(serde_json::from_value(message.result)?),
                    _ => {}
                }
            }
        }
    }

    fn begin(&self, tables: Tables) {
        let rows = tables.rows().filter_map(|(uuid, row)| Some((uuid, row?)));
        self.view.send_replace(View::Rows(rows.collect()));
        tracing::info!("watching OVN's northbound database");
        metrics::OVN_CONNECTED.set(1);
        self.cluster.wake_all(Cause::Related);
    }

    fn update(&self, tables: Tables) {
        self.view.send_modify(|view| {
            let View::Rows(rows) = view else { return };
            for (uuid, new) in tables.rows() {
                let old = rows.remove(&uuid);
                // Most updates only change a row's backends.
                for Row { owner, .. } in old.iter().chain(&new).filter(|_| old != new) {
                    self.cluster.wake(&owner.namespace, &owner.name, Cause::Related);
                }
                rows.extend(new.map(|row| (uuid, row)));
            }
        });
    }
}
