//! Security groups and their rules.

use serde_json::{Value, json};

use super::neutron::{not_found, refusal};
use super::store::{State, merge};
use super::{Answer, Reply, Request};
use crate::openstack::{items, text};

const GROUPS: &str = "security_groups";
const RULES: &str = "security_group_rules";
const GROUP: &str = "security_group_id";

impl State {
    pub(super) fn security_groups(&mut self, request: &Request<'_>, path: &[&str], project: &str) -> Answer {
        let existing = |collection, id: &str| {
            let kind = if collection == GROUPS { "SecurityGroup" } else { "SecurityGroupRule" };
            self.get(collection, project, id).ok_or_else(|| not_found(kind, id))
        };
        match (request.method, path) {
            ("GET", ["security-groups"]) => {
                let show = |page: Vec<_>| page.into_iter().map(|it| self.with_rules(it)).collect();
                Ok(self.page(request, GROUPS, self.visible(GROUPS, project), show))
            }
            ("POST", ["security-groups"]) => {
                let group = self.add(GROUPS, project, request.body["security_group"].clone());
                for family in ["IPv4", "IPv6"] {
                    self.add_rule(
                        &json!({GROUP: group["id"], "direction": "egress", "ethertype": family}),
                        project,
                    )?;
                }
                Ok(Reply::new(201, json!({"security_group": self.with_rules(group)})))
            }
            ("GET" | "PUT", ["security-groups", id, "tags"]) => {
                Ok(self.tags(request, GROUPS, &existing(GROUPS, id)?))
            }
            ("DELETE", ["security-groups", id]) => {
                let id = existing(GROUPS, id)?["id"].take();
                if self.all("ports").iter().any(|port| items(&port[GROUPS]).contains(&id)) {
                    return Err(refusal(409, "SecurityGroupInUse", &format!("Security Group {id} in use.")));
                }
                self.remove(RULES, GROUP, &id);
                self.remove(GROUPS, "id", &id);
                Ok(Reply::new(204, Value::Null))
            }
            ("POST", ["security-group-rules"]) => {
                let fields = &request.body["security_group_rule"];
                existing(GROUPS, text(&fields[GROUP]))?;
                Ok(Reply::new(201, json!({"security_group_rule": self.add_rule(fields, project)?})))
            }
            ("DELETE", ["security-group-rules", id]) => {
                let rule = existing(RULES, id)?;
                self.remove(RULES, "id", &rule["id"]);
                Ok(Reply::new(204, Value::Null))
            }
            _ => Err(Reply::unknown_path()),
        }
    }

    fn with_rules(&self, mut group: Value) -> Value {
        group[RULES] = self.having(RULES, GROUP, &group["id"]).into();
        group
    }

    fn add_rule(&mut self, fields: &Value, project: &str) -> Result<Value, Reply> {
        let mut rule = json!({
            "ethertype": "IPv4", "protocol": null, "port_range_min": null, "port_range_max": null,
            "remote_ip_prefix": null, "remote_group_id": null,
        });
        merge(&mut rule, fields);
        if rule["remote_ip_prefix"]
            .as_str()
            .is_some_and(|it| it.contains(':') != (rule["ethertype"] == "IPv6"))
        {
            return Err(refusal(
                400,
                "SecurityGroupRuleParameterConflict",
                "Conflicting value ethertype for CIDR",
            ));
        }
        let same = |it: &Value| rule.as_object().into_iter().flatten().all(|(key, value)| it[key] == *value);
        if self.all(RULES).iter().any(same) {
            return Err(refusal(409, "SecurityGroupRuleExists", "Security group rule already exists."));
        }
        Ok(self.add(RULES, project, rule))
    }
}
