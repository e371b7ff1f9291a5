//! Where a new load balancer's addresses come from.

use serde_json::{Value, json};

use super::Reply;
use super::schema::{ROOTS, refusal};
use super::store::{State, merge};
use crate::openstack::{items, text};

impl State {
    /// Fills in the VIPs. Returns their subnet, unless the user has given a port that has them.
    pub(super) fn choose_vips(&mut self, new: &mut Value, project: &str) -> Result<Option<Value>, Reply> {
        let missing = |what| refusal(400, format!("Validation failure: {what} not found."));
        if let Some(id) = new["vip_port_id"].as_str() {
            let ip = self.get("ports", project, id).ok_or(missing("Port"))?["fixed_ips"][0].take();
            merge(new, &json!({"vip_address": ip["ip_address"], "vip_subnet_id": ip["subnet_id"]}));
            return Ok(None);
        }
        let fits = |subnet: &Value| {
            [("id", "vip_subnet_id"), ("network_id", "vip_network_id")]
                .iter()
                .filter(|(_, asked)| !new[asked].is_null())
                .map(|(field, asked)| subnet[field] == new[asked])
                .reduce(|a, b| a && b)
                == Some(true)
        };
        let subnet =
            self.visible("subnets", project).find(|it| fits(it)).cloned().ok_or(missing("Subnet"))?;
        if new["vip_address"].is_null() {
            new["vip_address"] = self.address_in(&subnet).into();
        }
        new["vip_subnet_id"] = subnet["id"].clone();
        for vip in new["additional_vips"].as_array_mut().into_iter().flatten() {
            let other = self.get("subnets", project, text(&vip["subnet_id"]));
            let other =
                other.filter(|it| it["network_id"] == subnet["network_id"]).ok_or(missing("Subnet"))?;
            vip["ip_address"] = self.address_in(&other).into();
        }
        Ok(Some(subnet))
    }

    /// Gives it a port of its own on `subnet`.
    pub(super) fn plug(&mut self, root: &mut Value, subnet: Option<Value>) {
        let Some(subnet) = subnet else { return };
        let port =
            self.add_port(&subnet, &format!("lb-{}", text(&root["id"])).into(), text(&root["vip_address"]));
        let fixed_ips = [items(&port["fixed_ips"]), items(&root["additional_vips"])].concat();
        self.update("ports", "id", &port["id"], &json!({ "fixed_ips": fixed_ips }));
        root["vip_port_id"] = port["id"].clone();
        self.update(ROOTS, "id", &root["id"], root);
    }

    /// The subnet is a /24 or, written as `x::/64`, of IPv6.
    fn address_in(&mut self, subnet: &Value) -> String {
        let range = text(&subnet["cidr"]);
        match range.strip_suffix("/64") {
            Some(prefix) => self.new_address(prefix).replace('.', ""),
            None => self.new_address(range.trim_end_matches(".0/24")),
        }
    }
}
