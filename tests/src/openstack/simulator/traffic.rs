//! The cloud as real machines meet it: under another URL, and forwarding their connections.

use std::net::{IpAddr, SocketAddr};

use serde_json::{Value, json};

use super::Simulator;
use super::store::State;
use crate::forward::{Backend, Check, FailedChecks, Table};
use crate::openstack::text;

impl Simulator {
    /// Puts `url` into the catalog and the links, and returns the loopback address to which it must lead.
    pub fn advertise(&self, url: &str) -> anyhow::Result<SocketAddr> {
        self.state.lock().url = url.into();
        Ok(self.url.trim_start_matches("http://").parse()?)
    }

    /// What the floating IPs forward. Every listener but those for UDP and SCTP passes bytes through.
    pub fn forwarding(&self) -> Table {
        let state = self.state.lock();
        let mut table = Table::new();
        for root in state.all("loadbalancers").iter().filter(|it| is_up(it)) {
            for floating_ip in state.having("floatingips", "port_id", &root["vip_port_id"]) {
                let listeners = state.having("listeners", "loadbalancer_id", &root["id"]);
                let tcp = listeners
                    .iter()
                    .filter(|it| is_up(it) && !matches!(text(&it["protocol"]), "UDP" | "SCTP"));
                table.extend(tcp.filter_map(|listener| {
                    let front = socket(&floating_ip["floating_ip_address"], &listener["protocol_port"])?;
                    Some((front, state.backends(&listener["default_pool_id"])))
                }));
            }
        }
        table
    }

    /// Gives the monitored members and pools their `operating_status`, by the rules of Octavia's API reference.
    pub fn report_checks(&self, failed: &FailedChecks) {
        let mut state = self.state.lock();
        for monitor in state.all("healthmonitors").to_vec() {
            let mut results = Vec::new();
            for member in state.having("members", "pool_id", &monitor["pool_id"]) {
                let checked = if member["monitor_port"].is_null() { "protocol_port" } else { "monitor_port" };
                let fails =
                    socket(&member["address"], &member[checked]).is_some_and(|it| failed.contains_key(&it));
                let status = if fails { "ERROR" } else { "ONLINE" };
                state.update("members", "id", &member["id"], &json!({"operating_status": status}));
                results.push(fails);
            }
            let status = match (results.contains(&true), results.contains(&false)) {
                (false, _) => "ONLINE",
                (true, true) => "DEGRADED",
                (true, false) => "ERROR",
            };
            state.update("pools", "id", &monitor["pool_id"], &json!({"operating_status": status}));
        }
    }
}

impl State {
    fn backends(&self, pool: &Value) -> Vec<Backend> {
        let monitor = self.having("healthmonitors", "pool_id", pool).pop();
        let backend = |member: &Value| {
            let address = socket(&member["address"], &member["protocol_port"])?;
            let check = monitor.as_ref().map(|monitor| Check {
                port: port(&member["monitor_port"]).unwrap_or(address.port()),
                http_path: (monitor["type"] == "HTTP")
                    .then(|| monitor["url_path"].as_str().unwrap_or("/").into()),
            });
            Some(Backend { address, check, is_cut_when_removed: false })
        };
        let members = self.having("members", "pool_id", pool);
        members.iter().filter(|it| is_up(it) && it["weight"] != 0).filter_map(backend).collect()
    }
}

fn is_up(object: &Value) -> bool {
    object["admin_state_up"] != false
}

fn port(number: &Value) -> Option<u16> {
    number.as_u64()?.try_into().ok()
}

fn socket(address: &Value, number: &Value) -> Option<SocketAddr> {
    Some((text(address).parse::<IpAddr>().ok()?, port(number)?).into())
}
