//! Neutron's security groups.

use std::{
    collections::{BTreeSet, HashSet},
    fmt,
};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Call, Client, Error, Id, Port, Socket, Verb, neutron::call};

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct SecurityGroup {
    pub(crate) id: Id,
    pub(crate) name: String,
    #[serde(rename = "security_group_rules")]
    pub(crate) rules: Vec<StoredRule>,
}

/// What says whose a group is.
#[derive(Debug, Deserialize)]
pub(crate) struct GroupOrigin {
    pub(crate) id: Id,
    pub(crate) name: String,
    pub(crate) description: Option<String>,
    pub(crate) created_at: Option<String>,
    #[serde(default)]
    pub(crate) tags: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct StoredRule {
    pub(crate) id: Id,
    #[serde(flatten)]
    pub(crate) rule: Rule,
}

/// Kept as Neutron writes it, since a list holds other people's rules of every kind.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Rule {
    direction: String,
    ethertype: String,
    protocol: Option<String>,
    port_range_min: Option<u16>,
    port_range_max: Option<u16>,
    remote_ip_prefix: Option<String>,
    remote_group_id: Option<Id>,
    #[serde(skip_serializing_if = "Option::is_none")]
    remote_address_group_id: Option<Id>,
}

impl Rule {
    pub(crate) fn admitting(from: IpNet, Socket(port, transport): Socket) -> Self {
        Self {
            direction: "ingress".into(),
            ethertype: if from.addr().is_ipv4() { "IPv4" } else { "IPv6" }.into(),
            protocol: Some(transport.to_string().to_lowercase()),
            port_range_min: Some(port),
            port_range_max: Some(port),
            remote_ip_prefix: Some(from.trunc().to_string()),
            remote_group_id: None,
            remote_address_group_id: None,
        }
    }

    pub(crate) fn is_ingress(&self) -> bool {
        self.direction == "ingress"
    }

    /// The range that it admits to this port, unless it is about another port or names a group instead.
    pub(crate) fn source_for(&self, Socket(port, transport): Socket) -> Option<IpNet> {
        let is_transport = |name: &String| name.eq_ignore_ascii_case(&transport.to_string());
        let applies = self.is_ingress()
            && self.remote_group_id.is_none()
            && self.remote_address_group_id.is_none()
            && self.protocol.as_ref().is_none_or(is_transport)
            && (self.port_range_min.unwrap_or(0)..=self.port_range_max.unwrap_or(u16::MAX)).contains(&port);
        let everybody = if self.ethertype == "IPv6" { "::/0" } else { "0.0.0.0/0" };
        self.remote_ip_prefix.as_deref().unwrap_or(everybody).parse().ok().filter(|_| applies)
    }

    /// Neutron takes no range and the widest one for the same rule.
    pub(crate) fn equals(&self, other: &Self) -> bool {
        let plain = |rule: &Self| Self {
            remote_ip_prefix: rule.remote_ip_prefix.clone().filter(|range| !range.ends_with("/0")),
            ..rule.clone()
        };
        plain(self) == plain(other)
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.direction, self.protocol.as_deref().unwrap_or(&self.ethertype))?;
        self.port_range_min.iter().try_for_each(|port| write!(f, " {port}"))?;
        self.remote_ip_prefix.iter().try_for_each(|range| write!(f, " for {range}"))
    }
}

impl Client {
    /// The project's groups that have one of these names.
    pub(crate) async fn security_groups_named(&self, names: &[String]) -> Result<Vec<SecurityGroup>, Error> {
        let list = self.project_list("security_group_list", "security-groups").await?;
        let mut found = self.security_groups(list, "name", names).await?;
        let names: HashSet<_> = names.iter().collect();
        found.retain(|group| names.contains(&group.name));
        Ok(found)
    }

    /// These groups, and perhaps others.
    pub(crate) async fn security_groups_among(
        &self,
        ids: &BTreeSet<Id>,
    ) -> Result<Vec<SecurityGroup>, Error> {
        let ids: Vec<_> = ids.iter().map(Id::to_string).collect();
        self.security_groups(call("security_group_list", Verb::GET, "security-groups"), "id", &ids).await
    }

    /// All of the project's groups.
    pub(crate) async fn security_group_origins(&self) -> Result<Vec<GroupOrigin>, Error> {
        let list = self.project_list("security_group_list", "security-groups").await?;
        self.unless_unsupported(self.neutron_list(list, "security_groups").await).await
    }

    async fn security_groups(
        &self,
        list: Call,
        filter: &'static str,
        values: &[String],
    ) -> Result<Vec<SecurityGroup>, Error> {
        self.unless_unsupported(self.list_any_of(list, "security_groups", filter, values).await).await
    }

    /// A Neutron without the extension has no groups.
    async fn unless_unsupported<T>(&self, groups: Result<Vec<T>, Error>) -> Result<Vec<T>, Error> {
        match groups {
            Err(error) if error.is_not_found() && !self.has_extension("security-group").await? => {
                Ok(Vec::new())
            }
            other => other,
        }
    }

    async fn has_extension(&self, alias: &str) -> Result<bool, Error> {
        #[derive(Deserialize)]
        struct Extension {
            alias: String,
        }
        let all: Vec<Extension> =
            self.list(call("extension_list", Verb::GET, "extensions"), "extensions").await?;
        Ok(all.iter().any(|extension| extension.alias == alias))
    }

    pub(crate) async fn create_security_group(
        &self,
        name: &str,
        description: &str,
    ) -> Result<SecurityGroup, Error> {
        let group = json!({ "security_group": { "name": name, "description": description } });
        self.one(call("security_group_create", Verb::POST, "security-groups").body(group), "security_group")
            .await
    }

    pub(crate) async fn add_security_group_tag(&self, id: &Id, tag: &str) -> Result<(), Error> {
        self.add_tag("security_group_update", &format!("security-groups/{id}"), tag).await
    }

    pub(crate) async fn delete_security_group(&self, id: &Id) -> Result<(), Error> {
        self.send(&call("security_group_delete", Verb::DELETE, format!("security-groups/{id}")))
            .await
            .map(drop)
    }

    pub(crate) async fn create_rule(&self, group: &Id, rule: &Rule) -> Result<StoredRule, Error> {
        let mut rule = json!(rule);
        rule["security_group_id"] = json!(group);
        let create = call("security_group_rule_create", Verb::POST, "security-group-rules");
        self.one(create.body(json!({ "security_group_rule": rule })), "security_group_rule").await
    }

    pub(crate) async fn delete_rule(&self, id: &Id) -> Result<(), Error> {
        let delete = call("security_group_rule_delete", Verb::DELETE, format!("security-group-rules/{id}"));
        self.send(&delete).await.map(drop)
    }

    pub(crate) async fn ports_in(&self, group: &Id) -> Result<Vec<Port>, Error> {
        let list = call("port_list", Verb::GET, "ports").query("security_groups", group);
        let mut ports: Vec<Port> = self.neutron_list(list, "ports").await?;
        ports.retain(|port| port.security_groups.contains(group));
        Ok(ports)
    }

    /// Older Go controllers tagged a port with the ID of each group that they put it into.
    pub(crate) async fn untag_port(&self, port: &Id, group: &Id) -> Result<(), Error> {
        if self.port(port).await?.is_some_and(|port| port.tags.contains(&group.to_string())) {
            self.send(&call("port_tag_delete", Verb::DELETE, format!("ports/{port}/tags/{group}"))).await?;
        }
        Ok(())
    }
}
