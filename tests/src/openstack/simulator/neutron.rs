//! Networks and subnets, which are only read, and floating IPs.

use serde_json::{Value, json};

use super::store::{State, merge};
use super::{Answer, Reply, Request};
use crate::openstack::{items, text};

const FLOATING_IPS: &str = "floatingips";

pub(super) fn refusal(status: u16, kind: &str, message: &str) -> Reply {
    Reply::new(status, json!({"NeutronError": {"type": kind, "message": message, "detail": ""}}))
}

/// As neutron-lib's exceptions: the type names the kind of object, and the message has its ID.
pub(super) fn not_found(kind: &str, id: &str) -> Reply {
    refusal(404, &format!("{kind}NotFound"), &format!("{kind} {id} could not be found."))
}

impl State {
    pub(super) fn neutron(&mut self, request: &Request<'_>, path: &[&str], project: &str) -> Answer {
        let wanted = &request.body["floatingip"];
        let existing = |id| self.get(FLOATING_IPS, project, id).ok_or_else(|| not_found("FloatingIP", id));
        match (request.method, path) {
            ("GET", [collection @ ("networks" | "subnets" | "ports" | "routers" | FLOATING_IPS)]) => {
                Ok(self.page(request, collection, self.visible(collection, project), |page| page))
            }
            ("GET" | "PUT", [collection @ ("ports" | "routers"), id]) => {
                self.revised(request, collection, id, project)
            }
            ("GET", ["subnets", id]) => {
                let missing = not_found("Subnet", id);
                Ok(Reply::new(200, json!({"subnet": self.get("subnets", project, id).ok_or(missing)?})))
            }
            ("DELETE", ["ports", id, "tags", tag]) => {
                let mut port = self.get("ports", project, id).ok_or_else(Reply::unknown_path)?;
                port["tags"].as_array_mut().into_iter().for_each(|tags| tags.retain(|it| it != tag));
                port["revision_number"] = port["revision_number"].as_u64().map(|it| it + 1).into();
                self.update("ports", "id", &port["id"], &port);
                Ok(Reply::new(204, Value::Null))
            }
            ("GET", ["extensions"]) => {
                let aliases = ["router", "extraroute"].into_iter();
                let aliases = aliases.chain(self.knobs.security_groups.then_some("security-group"));
                let extensions: Vec<_> = aliases.map(|alias| json!({ "alias": alias })).collect();
                Ok(Reply::new(200, json!({ "extensions": extensions })))
            }
            (_, ["security-groups" | "security-group-rules", ..]) if !self.knobs.security_groups => {
                Err(refusal(404, "HTTPNotFound", "The resource could not be found."))
            }
            (_, ["security-groups" | "security-group-rules", ..]) => {
                self.security_groups(request, path, project)
            }
            ("POST", [FLOATING_IPS]) => self.allocate(wanted, project),
            ("PUT", [FLOATING_IPS, id]) => {
                let mut floating_ip = existing(id)?;
                self.check_port(&wanted["port_id"], project)?;
                if !wanted["port_id"].is_null() && !items(&floating_ip["port_forwardings"]).is_empty() {
                    return Err(refusal(
                        409,
                        "FipInUseByPortForwarding",
                        "Floating IP in use by Port Forwarding resources.",
                    ));
                }
                self.update(FLOATING_IPS, "id", &floating_ip["id"], wanted);
                merge(&mut floating_ip, wanted);
                Ok(Reply::new(200, json!({ "floatingip": floating_ip })))
            }
            ("GET" | "PUT", [FLOATING_IPS, id, "tags"]) => {
                Ok(self.tags(request, FLOATING_IPS, &existing(id)?))
            }
            ("DELETE", [FLOATING_IPS, id]) => {
                let floating_ip = existing(id)?;
                self.remove(FLOATING_IPS, "id", &floating_ip["id"]);
                Ok(Reply::new(204, Value::Null))
            }
            _ => Err(Reply::unknown_path()),
        }
    }

    /// Neutron's tag API: `GET` shows an object's tags, and `PUT` replaces them.
    pub(super) fn tags(&mut self, request: &Request<'_>, collection: &str, object: &Value) -> Reply {
        let source = if request.method == "PUT" { &request.body } else { object };
        let tags = json!({"tags": items(&source["tags"])});
        self.update(collection, "id", &object["id"], &tags);
        Reply::new(200, tags)
    }

    fn allocate(&mut self, wanted: &Value, project: &str) -> Answer {
        let network = self.get("networks", project, text(&wanted["floating_network_id"]));
        if network.is_none_or(|network| network["router:external"] != true) {
            return Err(refusal(404, "NetworkNotFound", "Network could not be found."));
        }
        if self.get("subnets", project, text(&wanted["subnet_id"])).is_some_and(|it| it["exhausted"] == true)
        {
            return Err(refusal(
                409,
                "IpAddressGenerationFailure",
                "No more IP addresses available on network.",
            ));
        }
        if !wanted["floating_ip_address"].is_null() && !self.knobs.choosing_addresses {
            return Err(refusal(
                403,
                "PolicyNotAuthorized",
                "create_floatingip:floating_ip_address is disallowed by policy",
            ));
        }
        if self.all(FLOATING_IPS).len() >= self.knobs.floating_ip_quota {
            return Err(refusal(409, "OverQuota", "Quota exceeded for resources: ['floatingip']."));
        }
        self.check_port(&wanted["port_id"], project)?;
        let mut new =
            json!({"floating_ip_address": self.new_address("203.0.113"), "port_id": null, "description": ""});
        merge(&mut new, wanted);
        Ok(Reply::new(201, json!({"floatingip": self.add(FLOATING_IPS, project, new)})))
    }

    fn check_port(&self, port: &Value, project: &str) -> Result<(), Reply> {
        let Some(id) = port.as_str() else { return Ok(()) };
        self.get("ports", project, id).ok_or(not_found("Port", id))?;
        if !self.having(FLOATING_IPS, "port_id", port).is_empty() {
            return Err(refusal(
                409,
                "FloatingIPPortAlreadyAssociated",
                "That fixed IP already has a floating IP.",
            ));
        }
        Ok(())
    }
}
