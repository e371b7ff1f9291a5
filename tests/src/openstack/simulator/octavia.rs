//! Load balancers and their children. Every child carries `loadbalancer_id`.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::store::{State, merge};
use super::{Answer, Reply, Request};
use crate::openstack::{items, text};

const ROOTS: &str = "loadbalancers";
const LISTENERS: &str = "listeners";
const POOLS: &str = "pools";
const MEMBERS: &str = "members";
const MONITORS: &str = "healthmonitors";
const PARENT: &str = "loadbalancer_id";
const STATUS: &str = "provisioning_status";

fn refusal(status: u16, message: impl Into<String>) -> Reply {
    let code = if status < 500 { "Client" } else { "Server" };
    Reply::new(status, json!({"faultcode": code, "faultstring": message.into(), "debuginfo": null}))
}

fn ensure(holds: bool, status: u16, message: &str) -> Result<(), Reply> {
    if holds { Ok(()) } else { Err(refusal(status, message)) }
}

/// A collection's defaults, the further fields that a create takes, and those that an update takes too.
fn schema(collection: &str) -> (Value, &'static str, &'static str) {
    match collection {
        ROOTS => (json!({"provider": "amphora"}), "vip_subnet_id provider flavor_id availability_zone", ""),
        LISTENERS => {
            (json!({"default_pool_id": null}), "loadbalancer_id protocol protocol_port", "default_pool_id")
        }
        POOLS => (json!({}), "listener_id protocol", "lb_algorithm"),
        MEMBERS => (
            json!({"weight": 1, "backup": false}),
            "address protocol_port subnet_id",
            "weight backup monitor_address monitor_port",
        ),
        _ => (
            json!({"max_retries_down": 3, "url_path": null}),
            "pool_id type",
            "delay timeout max_retries max_retries_down url_path",
        ),
    }
}

/// Checks a request's fields. For a create, the result has the defaults too.
fn checked(collection: &str, fields: &Value, creating: bool) -> Result<Value, Reply> {
    let (defaults, fixed, mutable) = schema(collection);
    let known =
        format!("name description tags admin_state_up {mutable} {}", if creating { fixed } else { "" });
    for (key, value) in fields.as_object().ok_or(refusal(400, "Missing argument"))? {
        ensure(known.split(' ').any(|name| name == key), 400, &format!("Unknown attribute: {key}"))?;
        let fits = items(value).iter().chain([value]).all(|it| text(it).len() <= 255);
        ensure(fits, 400, "Value should have a maximum character requirement of 255")?;
    }
    let mut object = json!({});
    if creating {
        object = json!({"name": "", "description": "", "tags": [], "admin_state_up": true, STATUS: "ACTIVE"});
        merge(&mut object, &defaults);
    }
    merge(&mut object, fields);
    Ok(object)
}

fn check_provider(root: &Value, fields: &Value) -> Result<(), Reply> {
    let lacking = fields["lb_algorithm"].as_str().is_some_and(|method| method != "SOURCE_IP_PORT")
        || fields["type"].as_str().is_some_and(|kind| kind != "TCP");
    ensure(root["provider"] != "ovn" || !lacking, 501, "Provider 'ovn' does not support a requested option")
}

impl State {
    pub(super) fn octavia(&mut self, request: &Request<'_>, path: &[&str], project: &str) -> Answer {
        let (collection, id, pool) = match path {
            [POOLS, pool, MEMBERS, id @ ..] => {
                (MEMBERS, id.first(), Some(self.existing(POOLS, project, pool)?))
            }
            [collection @ (ROOTS | LISTENERS | POOLS | MONITORS), id @ ..] => (*collection, id.first(), None),
            _ => return Err(Reply::unknown_path()),
        };
        let singular = &collection[..collection.len() - 1];
        let object = id.map(|id| self.existing(collection, project, id)).transpose()?;
        let (status, id) = match (request.method, object, pool) {
            ("GET", None, pool) => {
                let mut all = self.visible(collection, project);
                all.retain(|it| pool.as_ref().is_none_or(|pool| it["pool_id"] == pool["id"]));
                let all = all.into_iter().map(|it| self.shown(collection, it)).collect();
                return Ok(self.page(request, collection, all));
            }
            ("GET", Some(object), _) => (200, object["id"].clone()),
            ("POST", None, pool) => {
                let mut new = checked(collection, &request.body[singular], true)?;
                pool.inspect(|pool| new["pool_id"] = pool["id"].clone());
                let created = match collection {
                    ROOTS => self.create_root(new, project)?,
                    _ => self.create_child(collection, new, project)?,
                };
                (201, created["id"].clone())
            }
            ("PUT", None, Some(pool)) => return self.batch(request, &pool, project),
            ("PUT", Some(object), _) => {
                let changes = checked(collection, &request.body[singular], false)?;
                let root = self.mutable_root(&object, project)?;
                check_provider(&root, &changes)?;
                self.update(collection, "id", &object["id"], &changes);
                self.begin(&root, "PENDING_UPDATE");
                (200, object["id"].clone())
            }
            ("DELETE", Some(object), _) => {
                match collection {
                    ROOTS => self.delete_root(&object, request)?,
                    _ => self.delete_child(collection, &object, project)?,
                }
                return Ok(Reply::new(204, Value::Null));
            }
            _ => return Err(refusal(405, "Method not allowed")),
        };
        let object = self.existing(collection, project, text(&id))?;
        Ok(Reply::new(status, json!({singular: self.shown(collection, object)})))
    }

    fn existing(&self, collection: &str, project: &str, id: &str) -> Result<Value, Reply> {
        self.get(collection, project, id).ok_or_else(|| refusal(404, format!("{collection} {id} not found.")))
    }

    /// With its references to other objects.
    fn shown(&self, collection: &str, mut object: Value) -> Value {
        let ids = |collection, field| {
            self.having(collection, field, &object["id"])
                .iter()
                .map(|it| json!({"id": it["id"]}))
                .collect::<Vec<_>>()
        };
        let parents = json!([{"id": object[PARENT]}]);
        let references = match collection {
            ROOTS => json!({LISTENERS: ids(LISTENERS, PARENT), POOLS: ids(POOLS, PARENT)}),
            LISTENERS => json!({ROOTS: parents}),
            POOLS => {
                json!({ROOTS: parents, "healthmonitor_id": ids(MONITORS, "pool_id").first().map(|it| &it["id"])})
            }
            _ => json!({}),
        };
        merge(&mut object, &references);
        object
    }

    /// The load balancer of `object`, if it and the object's pool take a change now.
    fn mutable_root(&self, object: &Value, project: &str) -> Result<Value, Reply> {
        let id = object[PARENT].as_str().unwrap_or(text(&object["id"]));
        let root = self.existing(ROOTS, project, id)?;
        ensure(
            root[STATUS] == "ACTIVE",
            409,
            &format!("Load Balancer {id} is immutable and cannot be updated."),
        )?;
        let pool = self.get(POOLS, project, object["pool_id"].as_str().unwrap_or(text(&object["id"])));
        ensure(
            pool.is_none_or(|pool| pool[STATUS] == "ACTIVE"),
            409,
            "Pool is immutable and cannot be updated.",
        )?;
        Ok(root)
    }

    fn begin(&mut self, root: &Value, status: &str) {
        self.update(ROOTS, "id", &root["id"], &json!({STATUS: status}));
        let latency = match (text(&root["provider"]), status) {
            ("ovn", _) => Duration::ZERO,
            (_, "PENDING_CREATE") => self.knobs.latency * 5,
            _ => self.knobs.latency,
        };
        self.work.push((root["id"].clone(), Instant::now() + latency));
    }

    pub(super) fn finish_due_work(&mut self) {
        let due: Vec<_> = self.work.extract_if(.., |(_, ends)| *ends <= Instant::now()).collect();
        for root in due.iter().flat_map(|(id, _)| self.having(ROOTS, "id", id)).collect::<Vec<_>>() {
            let id = &root["id"];
            if root[STATUS] == "PENDING_DELETE" {
                [LISTENERS, POOLS, MEMBERS, MONITORS]
                    .iter()
                    .for_each(|children| self.remove(children, PARENT, id));
                self.update("floatingips", "port_id", &root["vip_port_id"], &json!({"port_id": null}));
                self.remove("ports", "id", &root["vip_port_id"]);
                self.remove(ROOTS, "id", id);
                continue;
            }
            let fails = root[STATUS] == "PENDING_CREATE" && self.knobs.failing_creates > 0;
            self.knobs.failing_creates -= u32::from(fails);
            self.update(ROOTS, "id", id, &json!({STATUS: if fails { "ERROR" } else { "ACTIVE" }}));
        }
    }

    fn create_root(&mut self, mut new: Value, project: &str) -> Result<Value, Reply> {
        let subnet = self.get("subnets", project, text(&new["vip_subnet_id"]));
        let subnet = subnet.ok_or(refusal(400, "Validation failure: Subnet not found."))?;
        let provider = text(&new["provider"]);
        ensure(
            matches!(provider, "amphora" | "octavia" | "ovn"),
            400,
            &format!("Provider '{provider}' is not enabled."),
        )?;
        let within_quota = self.all(ROOTS).len() < self.knobs.load_balancer_quota;
        ensure(within_quota, 403, "Quota has been met for resources: Load Balancer")?;
        let address = self.new_address("10.0.0");
        let port = self.add_port(&subnet, &"octavia".into(), &address);
        merge(&mut new, &json!({"vip_address": address, "vip_port_id": port["id"]}));
        let root = self.add(ROOTS, project, new);
        self.begin(&root, "PENDING_CREATE");
        Ok(root)
    }

    fn delete_root(&mut self, root: &Value, request: &Request<'_>) -> Result<(), Reply> {
        let status = text(&root[STATUS]);
        ensure(
            !status.starts_with("PENDING"),
            409,
            &format!("Invalid state {status} of loadbalancer resource"),
        )?;
        let childless =
            [LISTENERS, POOLS].iter().all(|children| self.having(children, PARENT, &root["id"]).is_empty());
        let cascades = request.query.get("cascade").is_some_and(|value| value == "true");
        ensure(childless || cascades, 400, "Cannot delete Load Balancer: it has children")?;
        self.begin(root, "PENDING_DELETE");
        Ok(())
    }

    fn create_child(&mut self, collection: &str, mut new: Value, project: &str) -> Result<Value, Reply> {
        let (above, link, keys, duplicate): (_, _, &[_], _) = match collection {
            LISTENERS => (
                ROOTS,
                PARENT,
                &["protocol_port"],
                "Another Listener on this Load Balancer is using this port",
            ),
            POOLS => (LISTENERS, "listener_id", &[], "This listener already has a default pool"),
            MEMBERS => (
                POOLS,
                "pool_id",
                &["address", "protocol_port"],
                "Another member on this pool is using this ip",
            ),
            _ => (POOLS, "pool_id", &[], "This pool already has a health monitor"),
        };
        let parent = self.existing(above, project, text(&new[link]))?;
        let root = self.mutable_root(&parent, project)?;
        check_provider(&root, &new)?;
        let siblings = self.having(collection, link, &parent["id"]);
        ensure(!siblings.iter().any(|it| keys.iter().all(|key| it[key] == new[key])), 409, duplicate)?;
        new[PARENT] = root["id"].clone();
        let child = self.add(collection, project, new);
        if collection == POOLS {
            self.update(LISTENERS, "id", &parent["id"], &json!({"default_pool_id": child["id"]}));
        }
        self.begin(&root, "PENDING_UPDATE");
        if root["provider"] == "ovn"
            && collection == LISTENERS
            && !self.having(MONITORS, PARENT, &root["id"]).is_empty()
        {
            // The provider fails, and never reports back.
            self.work.pop();
        }
        Ok(child)
    }

    fn delete_child(&mut self, collection: &str, child: &Value, project: &str) -> Result<(), Reply> {
        let (root, id) = (self.mutable_root(child, project)?, &child["id"]);
        self.remove(collection, "id", id);
        [MEMBERS, MONITORS].iter().for_each(|below| self.remove(below, "pool_id", id));
        self.update(LISTENERS, "default_pool_id", id, &json!({"default_pool_id": null}));
        if root["provider"] == "ovn"
            && collection == MONITORS
            && self.having(POOLS, PARENT, &root["id"]).len() > 1
        {
            // The provider reports on one pool of the load balancer, which need not be this one.
            self.update(POOLS, "id", &child["pool_id"], &json!({STATUS: "PENDING_UPDATE"}));
        }
        self.begin(&root, "PENDING_UPDATE");
        Ok(())
    }

    fn batch(&mut self, request: &Request<'_>, pool: &Value, project: &str) -> Answer {
        let root = self.mutable_root(pool, project)?;
        let key = |member: &Value| (member["address"].clone(), member["protocol_port"].clone());
        let mut wanted: Vec<(Value, &Value)> = Vec::new();
        for fields in items(&request.body[MEMBERS]) {
            let repeated = wanted.iter().any(|(other, _)| key(other) == key(fields));
            ensure(!repeated, 409, "Another member on this pool is using this ip")?;
            wanted.push((checked(MEMBERS, fields, true)?, fields));
        }
        let additive = request.query.get("additive_only").is_some_and(|value| value == "true");
        for old in self.having(MEMBERS, "pool_id", &pool["id"]) {
            match wanted.iter().position(|(member, _)| key(member) == key(&old)).map(|at| wanted.remove(at)) {
                // An omitted name stays, but an omitted weight does not.
                Some((mut member, fields)) => {
                    member["name"] = fields.get("name").unwrap_or(&old["name"]).clone();
                    self.update(MEMBERS, "id", &old["id"], &member);
                }
                None if additive => {}
                None => self.remove(MEMBERS, "id", &old["id"]),
            }
        }
        for (mut member, _) in wanted {
            merge(&mut member, &json!({"pool_id": pool["id"], PARENT: root["id"]}));
            self.add(MEMBERS, project, member);
        }
        self.begin(&root, "PENDING_UPDATE");
        Ok(Reply::new(202, Value::Null))
    }
}
