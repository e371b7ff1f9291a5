//! A read-only view of the `Load_Balancer` table in OVN's northbound database, over the protocol of RFC 7047.

use std::{
    collections::{BTreeSet, HashMap},
    convert::Infallible,
    io,
    net::SocketAddr,
    num::NonZeroU16,
    path::PathBuf,
    str::FromStr,
    sync::LazyLock,
    time::Duration,
};

use ccm_core::{Backoff, Cause, limits, register_metric, service::Cluster, text};
use prometheus::{IntGauge, IntGaugeVec, Opts};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpStream, UnixStream},
    sync::watch,
    time::{Instant, sleep, timeout, timeout_at},
};

use crate::{
    endpoint::{Endpoint, Port, Protocol},
    load_balancer::Name,
};

/// After this long a silence the database is probed, and after another it counts as away.
const SILENCE: Duration = Duration::from_secs(5);

pub(crate) static CONNECTED: LazyLock<IntGauge> = LazyLock::new(|| {
    register_metric(IntGauge::new(
        "ccm_microshift_ovn_connected",
        "Whether OVN's northbound database is being watched.",
    ))
});
pub(crate) static MISSING: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    let help = "Published pairs of address and port that OVN lacks; absent while its database is away.";
    register_metric(IntGaugeVec::new(
        Opts::new("ccm_microshift_ovn_missing_vips", help),
        &["namespace", "service"],
    ))
});

/// `--ovn-nb`, spelt as for `ovn-nbctl --db`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Address {
    Unix(PathBuf),
    Tcp(String),
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(value: &str) -> Result<Self, Self::Err> {
        let (scheme, rest) = text::clean(value).split_once(':').unwrap_or_default();
        let is_one_host = |(host, port): (&str, &str)| {
            !host.is_empty() && !host.contains(['/', ',']) && port.parse::<NonZeroU16>().is_ok()
        };
        match scheme.to_lowercase().as_str() {
            "unix" if !rest.is_empty() => Ok(Self::Unix(rest.into())),
            "tcp" if rest.rsplit_once(':').is_some_and(is_one_host) => Ok(Self::Tcp(rest.into())),
            _ => Err("must be one address, such as unix:/run/ovn/ovnnb_db.sock or tcp:127.0.0.1:6641"),
        }
    }
}

/// What OVN does with a Service's endpoints.
#[derive(Debug)]
pub(crate) enum Forwarding {
    /// The database is away.
    Unknown,
    /// It forwards all but these.
    Lacks(Vec<Endpoint>),
}

pub(crate) struct Northbound {
    view: watch::Receiver<View>,
    /// Until when passes wait for the first answer.
    patience: Instant,
}

enum View {
    Starting,
    Away,
    /// The rows that belong to Services, by UUID.
    Rows(HashMap<String, Row>),
}

#[derive(Debug, PartialEq)]
struct Row {
    owner: Name,
    endpoints: BTreeSet<Endpoint>,
}

impl Northbound {
    /// The view, and the task that keeps it current and wakes the Services whose rows change.
    pub(crate) fn watch(address: Address, cluster: Cluster) -> (Self, impl Future<Output = ()>) {
        let (view, receiver) = watch::channel(View::Starting);
        (
            Self { view: receiver, patience: Instant::now() + SILENCE / 2 },
            Monitor { view, cluster }.run(address),
        )
    }

    /// Waits briefly for the first answer, so that our own restart flips no condition.
    pub(crate) async fn first_attempt(&self) {
        let mut view = self.view.clone();
        let _ = timeout_at(self.patience, view.wait_for(|view| !matches!(view, View::Starting))).await;
    }

    /// Looks the endpoints up among the Service's own rows, and updates its metric.
    pub(crate) fn check(&self, service: &Name, wanted: impl Iterator<Item = Endpoint>) -> Forwarding {
        let View::Rows(rows) = &*self.view.borrow() else { return Forwarding::Unknown };
        let rows: Vec<_> = rows.values().filter(|row| row.owner == *service).collect();
        let lacking: Vec<_> =
            wanted.filter(|it| !rows.iter().any(|row| row.endpoints.contains(it))).collect();
        MISSING.with_label_values(&[&service.namespace, &service.name]).set(lacking.len() as i64);
        Forwarding::Lacks(lacking)
    }

    pub(crate) fn forget(&self, service: &Name) {
        let _ = MISSING.remove_label_values(&[&service.namespace, &service.name]);
    }
}

struct Monitor {
    view: watch::Sender<View>,
    cluster: Cluster,
}

impl Monitor {
    async fn run(self, address: Address) {
        let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(5));
        CONNECTED.set(0);
        loop {
            let Err(error) = self.connect(&address).await;
            if !matches!(self.view.send_replace(View::Away), View::Away) {
                tracing::warn!("cannot watch OVN's northbound database, and keep trying: {error}");
                CONNECTED.set(0);
                MISSING.reset();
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
        CONNECTED.set(1);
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

async fn send(stream: &mut (impl AsyncWrite + Unpin), message: Value) -> io::Result<()> {
    stream.write_all(message.to_string().as_bytes()).await
}

/// Removes the complete messages from `buffer`. They follow each other with no delimiter.
fn take_messages(buffer: &mut Vec<u8>) -> io::Result<Vec<Message>> {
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
struct Message {
    id: Value,
    method: Option<String>,
    params: Value,
    result: Value,
    error: Value,
}

#[derive(Deserialize)]
struct Tables {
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
    fn rows(self) -> impl Iterator<Item = (String, Option<Row>)> {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_spelt_as_for_ovn_nbctl() {
        assert_eq!("unix:/run/nb.sock".parse(), Ok(Address::Unix("/run/nb.sock".into())));
        assert_eq!(" TCP:[::1]:6641 ".parse(), Ok(Address::Tcp("[::1]:6641".into())));
        for bad in ["", "/run/nb.sock", "unix:", "ssl:db:6641", "tcp:db", "tcp://db:6641", "tcp:a:1,tcp:b:1"]
        {
            assert!(bad.parse::<Address>().is_err(), "{bad}");
        }
    }

    #[test]
    fn messages_are_found_wherever_the_stream_is_cut() {
        let stream = br#"{"id":1,"result":{"a":"}"}}{"id":2,"result":{}} {"id":3}"#;
        for cut in 0..stream.len() {
            let (mut buffer, mut ids) = (Vec::new(), Vec::new());
            for piece in [&stream[..cut], &stream[cut..]] {
                buffer.extend(piece);
                ids.extend(take_messages(&mut buffer).unwrap().into_iter().map(|message| message.id));
            }
            assert_eq!((ids, buffer), (vec![json!(1), json!(2), json!(3)], vec![]), "cut at {cut}");
        }
        assert!(take_messages(&mut b"SSH-2.0".to_vec()).is_err());
    }

    #[test]
    fn a_message_that_never_ends_is_given_up() {
        let error = take_messages(&mut vec![b'{'; limits::REPLY_BYTES + 1]).err().unwrap();
        assert_eq!(error.to_string(), "the reply is larger than 32 MiB");
    }

    proptest::proptest! {
        #[test]
        fn an_address_is_taken_whole_or_not_at_all(scheme in "tcp|TCP|unix|ssl|", rest in "[a1:,/\\[\\]é]{0,8}") {
            match format!(" {scheme}:{rest}\n").parse() {
                Ok(Address::Unix(path)) => proptest::prop_assert!(scheme == "unix" && path == *rest),
                Ok(Address::Tcp(host)) => {
                    proptest::prop_assert!(scheme.len() == 3 && scheme != "ssl" && host == rest && host.ends_with('1'));
                }
                Err(_) => proptest::prop_assert!(scheme != "unix" || rest.is_empty()),
            }
        }
    }
}
