//! The Robot API for dedicated servers, with its own limits and its lock-out.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use ipnet::Ipv6Net;
use serde_json::{Value, json};

use super::log::Request;
use super::reply::Reply;

const HOUR: Duration = Duration::from_secs(3600);
const LOCK_OUT: Duration = Duration::from_secs(600);

/// The Robot account's user.
pub const ROBOT_USER: &str = "robot-user";
/// The Robot account's password, until a test changes it.
pub const ROBOT_PASSWORD: &str = "robot-password-of-the-simulator";

/// A dedicated server.
#[derive(Clone, Debug, PartialEq)]
pub struct RobotServer {
    /// Its number.
    pub number: u32,
    /// Its name.
    pub name: String,
    /// Its main IPv4 address.
    pub ipv4: Option<Ipv4Addr>,
    /// Its IPv6 network.
    pub ipv6: Option<Ipv6Net>,
    /// Its product name.
    pub product: String,
    /// Its data centre.
    pub dc: String,
    /// Whether it is powered on; `None` if it has no reset system that could tell.
    pub running: Option<bool>,
}

/// An hourly allowance of requests.
#[derive(Clone, Debug)]
pub struct Allowance {
    /// Requests allowed in an hour.
    pub limit: usize,
    spent: Vec<Instant>,
}

/// The Robot account of the first project's owner.
#[derive(Clone, Debug)]
pub struct Robot {
    /// Dedicated servers by number.
    pub servers: BTreeMap<u32, RobotServer>,
    /// The password that is accepted.
    pub password: String,
    /// For `/server` and `/server/{number}` together.
    pub server_reads: Allowance,
    /// For `/reset/{number}`.
    pub reset_reads: Allowance,
    failed_logins: Vec<Instant>,
    ordered: u16,
}

impl Default for Robot {
    fn default() -> Self {
        Self {
            servers: BTreeMap::new(),
            password: ROBOT_PASSWORD.to_owned(),
            server_reads: Allowance { limit: 200, spent: Vec::new() },
            reset_reads: Allowance { limit: 500, spent: Vec::new() },
            failed_logins: Vec::new(),
            ordered: 0,
        }
    }
}

impl Robot {
    /// Adds a running `AX41 NVMe` in `FSN1-DC10`.
    pub fn add_server(&mut self, name: &str) -> &mut RobotServer {
        self.ordered += 1;
        let server = RobotServer {
            number: 300_000 + u32::from(self.ordered),
            name: name.to_owned(),
            ipv4: Some((Ipv4Addr::new(198, 19, 0, 0).to_bits() + u32::from(self.ordered)).into()),
            ipv6: Some(Ipv6Net::new_assert(Ipv6Addr::new(0x2001, 0xdb8, 0xb, self.ordered, 0, 0, 0, 0), 64)),
            product: "AX41 NVMe".to_owned(),
            dc: "FSN1-DC10".to_owned(),
            running: Some(true),
        };
        self.servers.entry(server.number).or_insert(server)
    }

    /// The server with this number. Panics if there is none.
    pub fn server(&mut self, number: u32) -> &mut RobotServer {
        self.servers.get_mut(&number).unwrap_or_else(|| panic!("there is no dedicated server {number}"))
    }

    /// Whether three failed logins have blocked the caller.
    pub fn locked_out(&self) -> bool {
        self.failed_logins.iter().filter(|at| at.elapsed() < LOCK_OUT).count() >= 3
    }

    pub(super) fn owns(&self, ip: IpAddr) -> bool {
        self.servers.values().any(|server| match ip {
            IpAddr::V4(ip) => server.ipv4 == Some(ip),
            IpAddr::V6(ip) => server.ipv6.is_some_and(|net| net.contains(&ip)),
        })
    }

    pub(super) fn answer(&mut self, request: &Request, authorization: &str) -> Reply {
        if self.locked_out() {
            return Reply { status: 403, body: None };
        }
        if authorization != self.expected_authorization() {
            self.failed_logins.push(Instant::now());
            return refusal(401, "UNAUTHORIZED");
        }
        let segments = request.segments();
        let allowance = match (request.is_write(), &segments[..]) {
            (false, ["server"] | ["server", _]) => &mut self.server_reads,
            (false, ["reset", _]) => &mut self.reset_reads,
            _ => return refusal(404, "NOT_FOUND"),
        };
        allowance.spent.retain(|at| at.elapsed() < HOUR);
        if allowance.spent.len() >= allowance.limit {
            let error = json!({
                "status": 403, "code": "RATE_LIMIT_EXCEEDED", "message": "Rate limit exceeded",
                "max_request": allowance.limit, "interval": HOUR.as_secs(),
            });
            return Reply { status: 403, body: Some(json!({"error": error})) };
        }
        allowance.spent.push(Instant::now());

        let named = segments.get(1).and_then(|number| self.servers.get(&number.parse().ok()?));
        match (&segments[..], named) {
            (["server"], _) if !self.servers.is_empty() => {
                Reply::ok(self.servers.values().map(show).collect())
            }
            (["server", _], Some(server)) => Reply::ok(show(server)),
            (["reset", _], Some(RobotServer { running: None, .. })) => refusal(404, "RESET_NOT_AVAILABLE"),
            (["reset", _], Some(server)) => Reply::ok(json!({"reset": {
                "server_number": server.number, "server_ip": server.ipv4, "type": ["sw", "hw", "man"],
                "operating_status": if server.running == Some(true) { "running" } else { "shut off" },
            }})),
            _ => refusal(404, "SERVER_NOT_FOUND"),
        }
    }

    fn expected_authorization(&self) -> String {
        format!("Basic {}", BASE64_STANDARD.encode(format!("{ROBOT_USER}:{}", self.password)))
    }
}

pub(super) fn refusal(status: u16, code: &str) -> Reply {
    let error = json!({"status": status, "code": code, "message": code.replace('_', " ").to_lowercase()});
    Reply { status, body: Some(json!({"error": error})) }
}

fn show(server: &RobotServer) -> Value {
    json!({"server": {
        "server_number": server.number,
        "server_name": server.name,
        "server_ip": server.ipv4,
        "server_ipv6_net": server.ipv6.map(|net| net.network()),
        "product": server.product,
        "dc": server.dc,
        "ip": server.ipv4.map(|ip| [ip]),
        "subnet": server.ipv6.map(|net| [json!({"ip": net.network(), "mask": "64"})]),
        "traffic": "unlimited", "status": "ready", "cancelled": false, "paid_until": "2099-01-01",
    }})
}
