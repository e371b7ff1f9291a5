//! Routers and ports, whose lists are replaced whole and guarded by revision numbers.

use serde_json::{Value, json};

use super::neutron::{not_found, refusal};
use super::store::{PROJECT, State, merge};
use super::{Answer, Reply, Request};
use crate::openstack::{items, text};

/// Neutron's defaults for `max_routes` and `max_allowed_address_pair`.
const MOST_ROUTES: usize = 30;
const MOST_PAIRS: usize = 10;

impl State {
    pub(super) fn add_router(&mut self, subnet: &Value) {
        let router =
            self.add("routers", PROJECT, json!({"name": "router", "routes": [], "revision_number": 1}));
        self.add_port(subnet, &router["id"], "10.0.0.1");
    }

    /// `GET` or `PUT` of one router or port.
    pub(super) fn revised(
        &mut self,
        request: &Request<'_>,
        collection: &str,
        id: &str,
        project: &str,
    ) -> Answer {
        let singular = collection.trim_end_matches('s');
        let missing = || not_found(if singular == "port" { "Port" } else { "Router" }, id);
        let mut object = self.get(collection, project, id).ok_or_else(missing)?;
        if request.method == "PUT" {
            let (changes, revision) =
                (&request.body[singular], object["revision_number"].as_u64().unwrap_or(0));
            if !["", &format!("revision_number={revision}")].contains(&request.header("If-Match")) {
                let message = format!("Constrained to another revision, but current revision is {revision}");
                return Err(refusal(412, "RevisionNumberConstraintFailed", &message));
            }
            merge(&mut object, changes);
            check(&object)?;
            object["revision_number"] = (revision + 1).into();
            self.update(collection, "id", &object["id"], &object);
        }
        Ok(Reply::new(200, json!({singular: object})))
    }
}

fn check(object: &Value) -> Result<(), Reply> {
    let routes = items(&object["routes"]);
    if routes.len() > MOST_ROUTES {
        let message =
            format!("Unable to complete operation. The number of routes exceeds the maximum {MOST_ROUTES}.");
        return Err(refusal(400, "RoutesExhausted", &message));
    }
    if routes.iter().any(|route| !text(&route["nexthop"]).starts_with("10.0.0.")) {
        return Err(refusal(
            400,
            "InvalidRoutes",
            "Invalid format for routes, the nexthop is not connected with router",
        ));
    }
    if items(&object["allowed_address_pairs"]).len() > MOST_PAIRS {
        let message = format!("The number of allowed address pair exceeds the maximum {MOST_PAIRS}.");
        return Err(refusal(400, "AllowedAddressPairExhausted", &message));
    }
    if object["port_security_enabled"] == false && !items(&object["allowed_address_pairs"]).is_empty() {
        let message = "Port Security must be enabled in order to have allowed address pairs on a port.";
        return Err(refusal(409, "AddressPairAndPortSecurityRequired", message));
    }
    Ok(())
}
