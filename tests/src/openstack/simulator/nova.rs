//! Servers and their flavor.

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::store::{PROJECT, State, merge};
use super::{Answer, Reply, Request, Simulator};
use crate::openstack::{items, text};

const SERVERS: &str = "servers";

fn not_found(what: &str, id: &str) -> Reply {
    let message = format!("{what} {id} could not be found.");
    Reply::new(404, json!({"itemNotFound": {"code": 404, "message": message}}))
}

impl Simulator {
    /// Adds a running server with an active port on the network `nodes`, at any address, and returns its ID.
    pub fn add_server(&self, name: &str, address: &str) -> String {
        text(&self.state.lock().add_server(name, address)["id"]).into()
    }

    /// Adds so many servers, and so many ports in all, that belong to no cluster.
    pub fn add_neighbours(&self, servers: u16, ports: u16) {
        let mut state = self.state.lock();
        let address = |number: u16| format!("10.1.{}.{}", number / 250, 1 + number % 250);
        for number in 0..servers {
            state.add_server(&format!("neighbour-{number}"), &address(number));
        }
        let subnet = state.having("subnets", "name", &"nodes".into()).remove(0);
        for number in servers..ports {
            state.add_port(&subnet, &"".into(), &address(number));
        }
    }

    /// Writes fields that no user can set into the objects of `collection` whose `field` has this value.
    pub fn edit(&self, collection: &str, field: &str, value: &str, changes: Value) {
        self.state.lock().update(collection, field, &value.into(), &changes);
    }
}

impl State {
    pub(super) fn add_server(&mut self, name: &str, address: &str) -> Value {
        let server = json!({
            "name": name, "status": "ACTIVE", "flavor": {"id": "small"}, "image": {"id": "blank"}, "metadata": {},
            "accessIPv4": "", "accessIPv6": "", "OS-EXT-AZ:availability_zone": "zone-a",
            // As the real Nova writes it.
            "created": Timestamp::now().strftime("%FT%TZ").to_string(),
        });
        let server = self.add(SERVERS, PROJECT, server);
        let subnet = self.having("subnets", "name", &"nodes".into()).remove(0);
        self.add_port(&subnet, &server["id"], address);
        if let Some(port) = self.all_mut("ports").last_mut() {
            merge(port, &json!({"status": "ACTIVE", "device_owner": "compute:zone-a"}));
        }
        server
    }

    pub(super) fn nova(&mut self, request: &Request<'_>, path: &[&str], project: &str) -> Answer {
        let existing = |id| self.get(SERVERS, project, id).ok_or_else(|| not_found("Instance", id));
        match (request.method, path) {
            ("GET", [SERVERS, "detail"]) => {
                let show = |page: Vec<_>| page.into_iter().map(|it| self.with_addresses(it)).collect();
                Ok(self.page(
                    request,
                    SERVERS,
                    self.visible(SERVERS, project).filter(|_| self.knobs.lists_servers),
                    show,
                ))
            }
            ("GET", [SERVERS, id]) => {
                Ok(Reply::new(200, json!({"server": self.with_addresses(existing(id)?)})))
            }
            ("POST", [SERVERS]) => {
                let address = self.new_address("10.0.0");
                let server = self.add_server(text(&request.body["server"]["name"]), &address);
                Ok(Reply::new(202, json!({"server": {"id": server["id"]}})))
            }
            ("POST", [SERVERS, id, "action"]) if request.body.get("os-stop").is_some() => {
                let server = existing(id)?;
                self.update(SERVERS, "id", &server["id"], &json!({"status": "SHUTOFF"}));
                Ok(Reply::new(202, Value::Null))
            }
            ("DELETE", [SERVERS, id]) => {
                let server = existing(id)?;
                self.remove(SERVERS, "id", &server["id"]);
                self.remove("ports", "device_id", &server["id"]);
                Ok(Reply::new(204, Value::Null))
            }
            ("GET", ["flavors", id]) => {
                let name = [("small", "small"), ("2", "m1.large"), ("3", "4 cores, 8 GB")]
                    .into_iter()
                    .find_map(|(known, name)| (known == *id).then_some(name));
                let name =
                    name.ok_or_else(|| not_found("Flavor", &id.replace("%20", " ").replace("%2F", "/")))?;
                Ok(Reply::new(200, json!({"flavor": {"id": id, "name": name}})))
            }
            _ => Err(Reply::unknown_path()),
        }
    }

    fn with_addresses(&self, mut server: Value) -> Value {
        let entry = |address: &Value, kind| json!({"addr": address, "OS-EXT-IPS:type": kind});
        server["addresses"] = json!({});
        for port in self.having("ports", "device_id", &server["id"]) {
            let network = self.having("networks", "id", &port["network_id"]).remove(0);
            let fixed = items(&port["fixed_ips"]).iter().map(|ip| entry(&ip["ip_address"], "fixed"));
            let floating = self.having("floatingips", "port_id", &port["id"]);
            let floating = floating.iter().map(|ip| entry(&ip["floating_ip_address"], "floating"));
            let list = &mut server["addresses"][text(&network["name"])];
            *list = items(list).iter().cloned().chain(fixed).chain(floating).collect();
        }
        server
    }
}
