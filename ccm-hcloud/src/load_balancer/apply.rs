//! Turns each step into its request. No choice is left here but one: a create that is refused over a target.

use ccm_core::Problem;
use reqwest::Method;
use serde_json::{Value, json};

use super::{
    balancers::{AddedTo, Balancers},
    labels::AWAITS_TARGETS,
    observe::Backend,
    parse::Placement,
    step::{CertificateChange, Change, Edit, NewLoadBalancer},
};
use crate::{
    client::{Error, LoadBalancer, Target},
    project::service_uids,
    reason,
};

/// The cloud asks Robot who owns an IP target.
const ROBOT_DOWN: &str = "robot_unavailable";

impl Balancers {
    pub(super) async fn write(&self, change: &Change) -> Result<(), Problem> {
        self.note_targets(change);
        match change {
            Change::Create(new) => match self.create(new, &new.targets).await {
                Err(error) if error.is(ROBOT_DOWN) => {
                    let mut targets = new.targets.clone();
                    targets.retain(|backend| matches!(backend.target, Target::Server(_)));
                    Ok(self.create(new, &targets).await?)
                }
                // The plan keeps within the type's limits, so this is the project's quota.
                Err(error) if error.is("resource_limit_exceeded") => Err(error.into()),
                // Somebody has taken it since it was read.
                Err(error) if error.is("primary_ip_assigned") => Err(error.into()),
                // The next round adds them one by one, which tells the bad one from the good.
                Err(error) if !new.targets.is_empty() && error.may_concern_a_target() => {
                    tracing::info!("creating the load balancer without its targets, since {error}");
                    Ok(self.create(new, &[]).await?)
                }
                result => Ok(result?),
            },
            Change::On(id, edit) => {
                let result = self.edit(*id, edit).await;
                self.update_inventory(*id, edit, &result);
                // The list of servers may be from before this one was deleted.
                if let (
                    Edit::AddTarget(Backend { target: Target::Server(server), .. }),
                    Err(Error::Api { code, .. }),
                ) = (edit, &result)
                    && matches!(code.as_str(), "not_found" | "invalid_input")
                {
                    self.cloud.servers.mark_stale(*server);
                }
                let result = result.map(drop).map_err(|error| attribute_to_node(edit, error));
                match (edit, &result) {
                    (Edit::AddTarget(backend), Err(Problem::Fix(_))) => {
                        self.refused_targets
                            .lock()
                            .entry(*id)
                            .or_default()
                            .insert((backend.target, backend.private));
                    }
                    (Edit::AddListener(new) | Edit::UpdateListener { new, .. }, Ok(())) => {
                        let mut sent = self.sent_certificates.lock();
                        sent.entry(*id).or_default().insert(new.listen_port, new.certificates().collect());
                    }
                    (Edit::Delete(_), Ok(())) => {
                        self.refused_targets.lock().remove(id);
                        self.sent_certificates.lock().remove(id);
                    }
                    _ => {}
                }
                result
            }
            Change::Certificate(change) => Ok(self.change_certificate(change).await?),
        }
    }

    /// The load balancer is read again only if the reply leaves open what has become of it.
    fn update_inventory(&self, id: u64, edit: &Edit, result: &Result<Option<LoadBalancer>, Error>) {
        let inventory = &self.cloud.load_balancers;
        match (edit, result) {
            (_, Err(Error::Withheld(_))) => {}
            (_, Ok(Some(shown))) => inventory.amend(id, |it| it.clone_from(shown)),
            (Edit::AddTarget(added), Ok(_)) => {
                inventory.amend(id, |it| it.add_target(added.target, added.private))
            }
            (Edit::RemoveTarget { target, .. }, Ok(_)) => inventory.amend(id, |it| it.remove_target(*target)),
            _ => inventory.mark_stale(id),
        }
    }

    /// A Node can become a target before it has ever been Ready, and must not then look like another cluster's.
    fn note_targets(&self, change: &Change) {
        let mut added = self.added_targets.lock();
        match change {
            Change::Create(new) => {
                let service = AddedTo::New(service_uids(&new.labels).next().unwrap_or_default().into());
                added.insert(service, new.targets.iter().map(|backend| backend.target).collect());
            }
            Change::On(id, Edit::AddTarget(backend)) => {
                added.entry(AddedTo::Existing(*id)).or_default().insert(backend.target);
            }
            Change::On(id, Edit::Delete(_)) => drop(added.remove(&AddedTo::Existing(*id))),
            _ => {}
        }
    }

    async fn create(&self, new: &NewLoadBalancer, targets: &[Backend]) -> Result<(), Error> {
        let mut body = json!({
            "name": new.name,
            "load_balancer_type": new.type_,
            "algorithm": { "type": new.algorithm },
            "labels": new.labels,
            "public_interface": new.public,
            "services": new.listeners,
            "targets": targets.iter().map(addition).collect::<Vec<_>>(),
        });
        match &new.placement {
            Placement::Location(location) => body["location"] = json!(location),
            Placement::Zone(zone) => body["network_zone"] = json!(zone),
        }
        for (family, claimed) in ["ipv4", "ipv6"].into_iter().zip(new.primary_ips) {
            claimed.into_iter().for_each(|(id, _)| body["public_net"][family] = json!(id));
        }
        if targets.is_empty() {
            body["labels"][AWAITS_TARGETS] = json!("true");
        }
        if let Some(network) = new.network {
            body["network"] = json!(network);
        }
        let cloud = &self.cloud;
        let create = async {
            let mut accepted = cloud.client.begin(Method::POST, "/load_balancers", Some(&body)).await?;
            let id = accepted.load_balancer.as_ref().map(|created| created.id);
            accepted
                .load_balancer
                .take()
                .into_iter()
                .for_each(|created| cloud.load_balancers.created(created));
            let result = cloud.client.complete(accepted).await;
            id.into_iter().for_each(|id| cloud.load_balancers.mark_stale(id));
            result
        };
        if new.network.is_some() { cloud.network_lock.around(create).await } else { create.await }
    }

    /// Returns the load balancer if the reply shows it.
    async fn edit(&self, id: u64, edit: &Edit) -> Result<Option<LoadBalancer>, Error> {
        let (client, path) = (&self.cloud.client, format!("/load_balancers/{id}"));
        let put = async |body| Ok(client.begin(Method::PUT, &path, Some(&body)).await?.load_balancer);
        let (action, body) = match edit {
            Edit::Delete(_) => return client.write(Method::DELETE, &path, None).await.map(|()| None),
            Edit::Relabel { labels, .. } => {
                return put(json!({ "labels": labels })).await;
            }
            Edit::Rename(name) => {
                return put(json!({ "name": name })).await;
            }
            Edit::SetType(type_) | Edit::Grow { type_, .. } => {
                ("change_type", Some(json!({ "load_balancer_type": type_ })))
            }
            Edit::SetAlgorithm(algorithm) => ("change_algorithm", Some(json!({ "type": algorithm }))),
            Edit::SetProtection(delete) => ("change_protection", Some(json!({ "delete": delete }))),
            Edit::SetPublic(true) => ("enable_public_interface", None),
            Edit::SetPublic(false) => ("disable_public_interface", None),
            Edit::SetReverseDns(ip, name) => ("change_dns_ptr", Some(json!({ "ip": ip, "dns_ptr": name }))),
            Edit::Attach { network, ip: Some(ip), .. } => {
                ("attach_to_network", Some(json!({ "network": network, "ip": ip })))
            }
            Edit::Attach { network, range: Some(range), .. } => {
                ("attach_to_network", Some(json!({ "network": network, "ip_range": range })))
            }
            Edit::Attach { network, .. } => ("attach_to_network", Some(json!({ "network": network }))),
            Edit::Detach(network) => ("detach_from_network", Some(json!({ "network": network }))),
            Edit::AddListener(listener) => ("add_service", Some(json!(listener))),
            Edit::UpdateListener { new, .. } => ("update_service", Some(json!(new))),
            Edit::DeleteListener(port) => ("delete_service", Some(json!({ "listen_port": port }))),
            Edit::AddTarget(backend) => ("add_target", Some(addition(backend))),
            Edit::RemoveTarget { target, .. } => ("remove_target", Some(reference(*target))),
        };
        let path = format!("{path}/actions/{action}");
        let write = client.write(Method::POST, &path, body.as_ref());
        if matches!(edit, Edit::Attach { .. } | Edit::Detach(_)) {
            self.cloud.network_lock.around(write).await?;
        } else {
            write.await?;
        }
        Ok(None)
    }

    /// Issuance is slow, so its action is not waited for: later passes read the certificate's status.
    async fn change_certificate(&self, change: &CertificateChange) -> Result<(), Error> {
        let (client, inventory) = (&self.cloud.client, &self.cloud.certificates);
        let (id, method, action, body) = match change {
            CertificateChange::Order { name, domains, labels } => {
                let body =
                    json!({ "type": "managed", "name": name, "domain_names": domains, "labels": labels });
                let accepted = client.begin(Method::POST, "/certificates", Some(&body)).await?;
                accepted.certificate.into_iter().for_each(|ordered| inventory.created(ordered));
                return Ok(());
            }
            CertificateChange::Relabel { id, labels, .. } | CertificateChange::Release { id, labels, .. } => {
                (id, Method::PUT, "", Some(json!({ "labels": labels })))
            }
            CertificateChange::Rename { id, name } => (id, Method::PUT, "", Some(json!({ "name": name }))),
            CertificateChange::Retry(id) => (id, Method::POST, "/actions/retry", None),
            CertificateChange::Delete { id, .. } => (id, Method::DELETE, "", None),
        };
        let result = client.begin(method, &format!("/certificates/{id}{action}"), body.as_ref()).await;
        self.failed_certificates.lock().remove(id);
        match result.as_ref().map(|accepted| &accepted.certificate) {
            Ok(Some(shown)) => inventory.amend(*id, |it| it.clone_from(shown)),
            Err(Error::Withheld(_)) => {}
            _ => inventory.mark_stale(*id),
        }
        result.map(drop)
    }
}

fn reference(target: Target) -> Value {
    match target {
        Target::Server(id) => json!({ "type": "server", "server": { "id": id } }),
        Target::Ip(ip) => json!({ "type": "ip", "ip": { "ip": ip } }),
    }
}

fn addition(backend: &Backend) -> Value {
    let mut body = reference(backend.target);
    if matches!(backend.target, Target::Server(_)) {
        body["use_private_ip"] = json!(backend.private);
    }
    body
}

/// A refused target is reported on its Node, and does not fail the Service.
fn attribute_to_node(edit: &Edit, error: Error) -> Problem {
    let reason = if error.is("resource_limit_exceeded") {
        reason::MAX_TARGETS_REACHED
    } else {
        reason::TARGET_REFUSED
    };
    let concerns_all = ["resource_locked", "deprecated_api_endpoint"].iter().any(|code| error.is(code));
    let problem = if error.is(ROBOT_DOWN) { Problem::fix(reason, error.to_string()) } else { error.into() };
    match (edit, problem) {
        (Edit::AddTarget(backend), Problem::Fix(notice)) if !concerns_all => {
            Problem::Fix(ccm_core::Notice { reason, ..notice }.about(backend.node.clone()))
        }
        (_, problem) => problem,
    }
}
