//! Sends the requests, from the container outside the cluster. The driver steers it over HTTP.

use std::collections::{BTreeMap, HashMap};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpSocket, TcpStream, UdpSocket};
use tokio::task::JoinSet;
use tokio::time::{Interval, MissedTickBehavior};

use super::{Answer, CUT, Flow, INTERVAL, Number, PATIENCE, Request, Transport};

pub(crate) const PORT: u16 = 28_463;
/// Longer than the interval, so that some connection of such a flow is always open.
const HELD: Duration = Duration::from_millis(500);

/// An outcome of `None` is still open.
type Entry = (Flow, SystemTime, Option<Result<Answer, String>>);

#[derive(Clone, Default)]
struct Log(Arc<Mutex<BTreeMap<Number, Entry>>>);

/// The tasks end when they are dropped.
type Runs = Arc<Mutex<HashMap<String, (Log, JoinSet<()>)>>>;

pub(crate) async fn serve() -> Result<()> {
    let routes =
        Router::new().route("/", get(async || ())).route("/{run}", post(start).get(read).delete(stop));
    let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, PORT)).await?;
    Ok(axum::serve(listener, routes.with_state(Runs::default())).await?)
}

async fn start(
    State(runs): State<Runs>,
    Path(run): Path<String>,
    Json(flows): Json<Vec<Flow>>,
) -> Result<(), (StatusCode, String)> {
    let (log, mut tasks) = (Log::default(), JoinSet::new());
    for (&flow, turn) in flows.iter().zip(0..) {
        // The flows take turns, so that together they notice a gap much shorter than the interval.
        let pace = pace(INTERVAL.mul_f64(f64::from(turn) / flows.len() as f64));
        // Otherwise a source that we do not have would pass for one that is blocked.
        let socket =
            udp_socket(flow).await.map_err(|why| (StatusCode::BAD_REQUEST, format!("{flow}: {why}")))?;
        match flow.transport {
            Transport::UdpFixedPort => tasks.spawn(send_on_one_socket(flow, pace, socket, log.clone())),
            Transport::Tcp | Transport::TcpHeld | Transport::Udp => {
                tasks.spawn(send_on_new_sockets(flow, pace, log.clone()))
            }
        };
    }
    runs.lock().insert(run, (log, tasks));
    Ok(())
}

/// The requests that were sent so far, once each has its outcome.
async fn read(State(runs): State<Runs>, Path(run): Path<String>) -> Result<Json<Vec<Request>>, StatusCode> {
    let Log(log) = runs.lock().get(&run).ok_or(StatusCode::NOT_FOUND)?.0.clone();
    let (sent, asked) = (log.lock().len(), Instant::now());
    while asked.elapsed() < PATIENCE && log.lock().values().take(sent).any(|(.., outcome)| outcome.is_none())
    {
        tokio::time::sleep(INTERVAL / 10).await;
    }
    let entries = log.lock().clone();
    let request = |(number, (flow, sent, outcome)): (Number, Entry)| Request {
        number,
        flow,
        sent,
        outcome: outcome.unwrap_or_else(|| Err("no answer".into())),
    };
    Ok(Json(entries.into_iter().take(sent).map(request).collect()))
}

async fn stop(State(runs): State<Runs>, Path(run): Path<String>) {
    runs.lock().remove(&run);
}

impl Log {
    fn open(&self, flow: Flow) -> Number {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let mut entries = self.0.lock();
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        entries.insert(number, (flow, SystemTime::now(), None));
        number
    }

    fn close(&self, request: Number, outcome: Result<Answer>) {
        if let Some((.., open)) = self.0.lock().get_mut(&request) {
            *open = Some(outcome.map_err(|why| why.to_string()));
        }
    }
}

fn pace(delay: Duration) -> Interval {
    let mut pace = tokio::time::interval_at((Instant::now() + delay).into(), INTERVAL);
    pace.set_missed_tick_behavior(MissedTickBehavior::Skip);
    pace
}

async fn send_on_new_sockets(flow: Flow, mut pace: Interval, log: Log) {
    loop {
        pace.tick().await;
        let (request, log) = (log.open(flow), log.clone());
        tokio::spawn(async move {
            if let Ok(outcome) = tokio::time::timeout(PATIENCE, ask(flow, request)).await {
                log.close(request, outcome);
            }
        });
    }
}

async fn ask(flow: Flow, request: Number) -> Result<Answer> {
    if flow.transport == Transport::Udp {
        let socket = udp_socket(flow).await?;
        socket.send(&request.to_be_bytes()).await?;
        return Ok(receive(&socket).await?.1);
    }
    let socket = if flow.to.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // Thousands of connections in TIME_WAIT would get in the way of new ones.
    socket.set_zero_linger()?;
    socket.bind((flow.from, 0).into())?;
    let mut connection = BufReader::new(socket.connect(flow.to).await?);
    let greeting = read_answer(&mut connection).await?;
    if flow.transport == Transport::Tcp {
        return Ok(greeting);
    }
    tokio::time::sleep(HELD).await;
    connection.write_u8(0).await.context(CUT)?;
    read_answer(&mut connection).await.context(CUT)
}

async fn read_answer(connection: &mut BufReader<TcpStream>) -> Result<Answer> {
    let mut line = String::new();
    connection.read_line(&mut line).await?;
    Ok(serde_json::from_str(&line)?)
}

async fn send_on_one_socket(flow: Flow, mut pace: Interval, socket: UdpSocket, log: Log) {
    loop {
        tokio::select! {
            _ = pace.tick() => {
                let request = log.open(flow);
                if let Err(why) = socket.send(&request.to_be_bytes()).await {
                    log.close(request, Err(why.into()));
                }
            }
            // An error does not say which request it is about, so that one stays without an answer.
            answer = receive(&socket) => if let Ok((request, answer)) = answer {
                log.close(request, Ok(answer));
            },
        }
    }
}

async fn receive(socket: &UdpSocket) -> Result<(Number, Answer)> {
    let mut datagram = [0; 256];
    let length = socket.recv(&mut datagram).await?;
    let (request, answer) = datagram[..length].split_first_chunk().context("the answer is too short")?;
    Ok((Number::from_be_bytes(*request), serde_json::from_slice(answer)?))
}

/// Connected, so that an answer from another address is none. The ports are used in turn: one that the kernel
/// picked might still have an entry in conntrack, and its datagram would then meet no rule.
async fn udp_socket(flow: Flow) -> Result<UdpSocket> {
    static USED: AtomicUsize = AtomicUsize::new(0);
    let socket = loop {
        let port = u16::try_from(10_000 + USED.fetch_add(1, Ordering::Relaxed) % 50_000)?;
        match UdpSocket::bind((flow.from, port)).await {
            Err(error) if error.kind() == std::io::ErrorKind::AddrInUse => (),
            bound => break bound?,
        }
    };
    socket.connect(flow.to).await?;
    Ok(socket)
}
