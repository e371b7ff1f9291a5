//! What a load balancer's monitors say, from the lists that are fetched anyway, and why they may fail.

use std::{
    collections::{BTreeSet, HashMap},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use ccm_core::{
    Problem,
    metrics::PortSeries,
    node,
    service::{self, Backend, Check, Failure, Inspection, Listening, Port},
    text,
};
use k8s_openapi::api::core::v1::Service;

use super::{Balancers, identify::Identity, observe::ports_of, ownership::Claim};
use crate::{
    client::{Member, MonitorKind, Rule, Socket, Transport},
    inventory::{Freshness, Recency, balancers::Balancer},
    metrics::SERVICE_PORT_DOWN,
    tree::Branch,
};

/// Services that fail together share one read of ports and groups.
const READ_AGE: Duration = Duration::from_secs(10);

pub(super) fn show(series: &PortSeries, id: &Identity, claim: Option<&Claim>) {
    let ports = claim.into_iter().flat_map(|claim| {
        let sockets = claim.own_listeners(id).map(|listener| listener.socket());
        sockets.map(move |socket| (socket.to_string(), claim.tree().is_down(socket).into()))
    });
    series.show(&SERVICE_PORT_DOWN, &id.uid, (&id.namespace, &id.service), ports);
}

impl Balancers {
    /// The load balancer that the Service's clients use. Showing it needs no proof that it is ours to change.
    pub(super) fn cached(&self, id: &Identity) -> Option<Arc<Balancer>> {
        let recorded = id.latest_record().and_then(|record| record.load_balancer.as_ref());
        let found = self.current.get().balancers.peek(|it| {
            let root = &it.tree.root;
            let has_name =
                [&id.name, &id.legacy_name()].contains(&&root.name) || root.tags.contains(&id.name);
            !root.provisioning_status.is_going()
                && (recorded == Some(&root.id) || it.has_uid_of(id) || (has_name && it.is_published_by(id)))
        });
        found.into_iter().max_by_key(|it| (it.is_published_by(id), recorded == Some(&it.tree.root.id)))
    }

    pub(super) fn inspection(&self, id: &Identity, service: &Service) -> Option<Inspection> {
        let (found, nodes) = (self.cached(id)?, self.cluster.nodes().all());
        let names: HashMap<_, _> =
            nodes.iter().flat_map(|it| node::ips(it).map(|ip| (ip, node::name(it)))).collect();
        let (tree, local_port) = (&found.tree, service::local_check_port(service));
        let lacks_pods = self.cluster.lacks_pods(service);
        let port = |socket: &Socket| {
            // While it is being built, a pool with no member yet is no failure. Without a pod it may get none.
            let is_built = |branch: &&Branch| {
                id.has_ingress || lacks_pods || !branch.members.is_empty() || !branch.pool.members.is_empty()
            };
            let Some(branch) = tree.branch(*socket).filter(is_built) else {
                return if tree.has_all_children() { Port::closed(socket) } else { Port::unread(socket) };
            };
            let named = branch.members.iter().filter(|member| member.weight > 0).map(|member| Backend {
                name: names
                    .get(&member.address)
                    .map_or_else(|| member.address.to_string(), ToString::to_string),
                check: tree.check(branch, Some(member)),
            });
            // `status` does not read the members of a pool whose own status says all.
            let unread = branch.pool.members.iter().filter(|_| branch.members.is_empty());
            let unread = unread
                .map(|it| Backend { name: format!("member {}", it.id), check: tree.check(branch, None) });
            let has_local_check =
                local_port.is_some() && branch.members.iter().all(|it| it.monitor_port == local_port);
            Port {
                name: socket.to_string(),
                listening: Listening::Yes,
                has_local_check,
                backends: named.chain(unread).collect(),
            }
        };
        Some(Inspection {
            id: Some(tree.root.id.to_string()),
            name: tree.root.name.clone(),
            type_: tree.root.provider.clone(),
            monthly_price: None,
            ports: id.ports.iter().map(port).collect(),
        })
    }

    /// Reads the members, and looks for Nodes whose security groups have no rule for a failing check.
    pub(super) async fn likely_causes(&self, id: &Identity) -> Result<Vec<String>, Problem> {
        let (setup, Some(known)) = (self.current.get(), self.cached(id)) else { return Ok(Vec::new()) };
        let found = setup.balancers.get(&setup.client, &known.tree.root.id, Freshness::Cached).await?;
        let Some(tree) = found.as_ref().map(|found| &found.item.tree) else { return Ok(Vec::new()) };
        let mut failing: Vec<(IpAddr, Socket)> = Vec::new();
        for (socket, branch) in id.ports.iter().filter_map(|socket| Some((socket, tree.branch(*socket)?))) {
            let transport = match branch.monitor.as_ref().map(|monitor| monitor.probe.kind) {
                Some(MonitorKind::UdpConnect | MonitorKind::Sctp) => socket.1,
                _ => Transport::Tcp,
            };
            let fails =
                |member: &&Member| tree.check(branch, Some(member)) == Check::Failing(Failure::Unspecified);
            let checked =
                |it: &Member| (it.address, Socket(it.monitor_port.unwrap_or(it.protocol_port), transport));
            failing.extend(branch.members.iter().filter(fails).map(checked));
        }
        let Some(vip) = tree.root.vip_address.filter(|_| !failing.is_empty()) else { return Ok(Vec::new()) };

        let since = tokio::time::Instant::now().checked_sub(READ_AGE);
        let addresses = failing.iter().map(|(address, _)| *address).collect();
        let ports = setup.inventory.ports.at(&addresses, &self.cluster, Recency::since(since)).await?;
        let group_ids = ports.values().flatten().flat_map(|port| &port.security_groups).cloned().collect();
        let groups = setup.inventory.groups.among(&group_ids, since, |_| true).await?;
        let (mut names, mut closed) = (BTreeSet::new(), BTreeSet::new());
        for (address, socket) in failing {
            let nodes = self.cluster.nodes().filter(|it| node::ips(it).any(|ip| ip == address));
            let at_address = ports.get(&address).map(Vec::as_slice).unwrap_or_default();
            for port in nodes.iter().flat_map(|node| ports_of(node, at_address)) {
                let applied = || groups.iter().filter(|group| port.security_groups.contains(&group.id));
                // The checks come from an address of the VIP's subnet or of the members', which we do not know.
                let admits = |rule: &Rule| {
                    rule.source_for(socket)
                        .is_some_and(|range| range.contains(&vip) || range.contains(&address))
                };
                if port.port_security_enabled == Some(true)
                    && !applied().flat_map(|group| &group.rules).any(|it| admits(&it.rule))
                {
                    names.extend(applied().map(|group| format!("{:?}", group.name)));
                    closed.insert(socket);
                }
            }
        }
        let cause = format!(
            "no security group of the Nodes ({}) admits the load balancer: add an ingress rule for port {} from the \
             Nodes' subnet, or set manage-security-groups",
            if names.is_empty() { "they have none".into() } else { text::some_of(names) },
            Vec::from_iter(closed.iter().map(Socket::to_string)).join(", ")
        );
        Ok(Vec::from_iter((!closed.is_empty()).then_some(cause)))
    }
}
