//! Load balancers and their children. Every child carries `loadbalancer_id`.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::schema::{
    LISTENERS, MEMBERS, MONITORS, POOLS, ROOTS, check_pool, check_settings, checked, ensure, refusal,
    transport,
};
use super::store::{State, merge};
use super::{Answer, Reply, Request};
use crate::openstack::{items, text};

const PARENT: &str = "loadbalancer_id";
const STATUS: &str = "provisioning_status";
const FORBIDDEN: &str = "Policy does not allow this request to be performed.";

/// The collection above this one, and the field that links to it.
fn parentage(collection: &str) -> (&'static str, &'static str) {
    match collection {
        LISTENERS => (ROOTS, PARENT),
        POOLS => (LISTENERS, "listener_id"),
        _ => (POOLS, "pool_id"),
    }
}

impl State {
    pub(super) fn octavia(&mut self, request: &Request<'_>, path: &[&str], project: &str) -> Answer {
        ensure(!self.knobs.octavia_forbidden, 403, FORBIDDEN)?;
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
                let pool = pool.as_ref().map(|pool| &pool["id"]);
                let all = self
                    .visible(collection, project)
                    .filter(|it| pool.is_none_or(|pool| it["pool_id"] == *pool));
                return Ok(self.page(request, collection, all, |page| self.shown(collection, page)));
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
                check_settings(&root, &object, &changes)?;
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
        let mut shown = self.shown(collection, vec![object]).remove(0);
        if collection == ROOTS && request.method == "POST" {
            self.show_in_full(&mut shown);
        }
        Ok(Reply::new(status, json!({singular: shown})))
    }

    /// As Octavia's `LoadBalancerFullResponse`, the reply to a create: the children themselves, and not their IDs.
    /// Octavia 11 leaves out the monitors.
    fn show_in_full(&self, root: &mut Value) {
        for collection in [LISTENERS, POOLS] {
            root[collection] = self.shown(collection, self.having(collection, PARENT, &root["id"])).into();
        }
        for pool in root[POOLS].as_array_mut().into_iter().flatten() {
            pool.as_object_mut().map(|fields| fields.remove(ROOTS));
            pool[STATUS] = "PENDING_CREATE".into();
            pool[MEMBERS] = self.having(MEMBERS, "pool_id", &pool["id"]).into();
            (pool["healthmonitor"], pool["healthmonitor_id"]) = (Value::Null, Value::Null);
        }
    }

    fn existing(&self, collection: &str, project: &str, id: &str) -> Result<Value, Reply> {
        let found = self.having(collection, "id", &id.into()).pop();
        let object = found.ok_or_else(|| refusal(404, format!("{collection} {id} not found.")))?;
        ensure(object["project_id"] == project || self.knobs.octavia_admin, 403, FORBIDDEN)?;
        Ok(object)
    }

    /// With their references to other objects.
    fn shown(&self, collection: &str, mut objects: Vec<Value>) -> Vec<Value> {
        let children: &[_] = match collection {
            ROOTS => &[(LISTENERS, PARENT), (POOLS, PARENT)],
            POOLS => &[(MEMBERS, "pool_id"), (MONITORS, "pool_id")],
            _ => &[],
        };
        // One walk serves a whole page, which the benchmark's 25,000 members need.
        let mut links: HashMap<_, _> =
            objects.iter().map(|it| (text(&it["id"]).to_owned(), Vec::new())).collect();
        for (kind, field) in children {
            for child in self.all(kind) {
                links
                    .get_mut(text(&child[field]))
                    .into_iter()
                    .for_each(|links| links.push((*kind, &child["id"])));
            }
        }
        for object in &mut objects {
            let links = &links[text(&object["id"])];
            let ids = |kind| {
                Vec::from_iter(links.iter().filter(|it| it.0 == kind).map(|(_, id)| json!({"id": id})))
            };
            let parents = json!([{"id": object[PARENT]}]);
            let references = match collection {
                ROOTS => json!({LISTENERS: ids(LISTENERS), POOLS: ids(POOLS)}),
                LISTENERS => json!({ROOTS: parents}),
                POOLS => {
                    let monitor = ids(MONITORS).first().map(|it| it["id"].clone());
                    json!({ROOTS: parents, MEMBERS: ids(MEMBERS), "healthmonitor_id": monitor})
                }
                _ => json!({}),
            };
            merge(object, &references);
        }
        objects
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
                for port in self.having("ports", "device_id", &format!("lb-{}", text(id)).into()) {
                    self.update("floatingips", "port_id", &port["id"], &json!({"port_id": null}));
                }
                self.remove("ports", "device_id", &format!("lb-{}", text(id)).into());
                self.remove(ROOTS, "id", id);
                continue;
            }
            let fails = root[STATUS] == "PENDING_CREATE" && self.knobs.failing_creates > 0;
            self.knobs.failing_creates -= u32::from(fails);
            self.update(ROOTS, "id", id, &json!({STATUS: if fails { "ERROR" } else { "ACTIVE" }}));
        }
    }

    fn create_root(&mut self, mut new: Value, project: &str) -> Result<Value, Reply> {
        let provider = text(&new["provider"]);
        ensure(
            matches!(provider, "amphora" | "octavia" | "ovn"),
            400,
            &format!("Provider '{provider}' is not enabled."),
        )?;
        let within_quota = self.all(ROOTS).len() < self.knobs.load_balancer_quota;
        ensure(within_quota, 403, "Quota has been met for resources: Load Balancer")?;
        let listeners = new[LISTENERS].take();
        let vips = self.choose_vips(&mut new, project)?;
        let mut root = self.add(ROOTS, project, new);
        if let Err(refusal) = self.populate(&root, &listeners, project) {
            [LISTENERS, POOLS, MEMBERS, MONITORS].iter().for_each(|it| self.remove(it, PARENT, &root["id"]));
            self.remove(ROOTS, "id", &root["id"]);
            return Err(refusal);
        }
        self.plug(&mut root, vips);
        self.begin(&root, "PENDING_CREATE");
        if self.knobs.stalling_creates > 0 {
            self.knobs.stalling_creates -= 1;
            self.work.pop();
        }
        Ok(root)
    }

    /// The children of a load balancer that is created whole.
    fn populate(&mut self, root: &Value, listeners: &Value, project: &str) -> Result<(), Reply> {
        let mut add = |collection, fields: &Value, link: &str, parent: &Value, below: &[&str]| {
            let mut fields = fields.clone();
            below.iter().for_each(|key| drop(fields.as_object_mut().and_then(|it| it.remove(*key))));
            let mut new = checked(collection, &fields, true)?;
            new[link] = parent["id"].clone();
            if collection == MONITORS && self.gets_stuck(root) {
                new[STATUS] = "PENDING_CREATE".into();
            }
            self.add_child(collection, new, root, parent, project)
        };
        for wanted in items(listeners) {
            let (listener, wanted) =
                (add(LISTENERS, wanted, PARENT, root, &["default_pool"])?, &wanted["default_pool"]);
            if wanted.is_null() {
                continue;
            }
            ensure(
                wanted["name"].is_string(),
                400,
                "Pools must be named when creating a fully populated loadbalancer.",
            )?;
            let pool = add(POOLS, wanted, "listener_id", &listener, &[MEMBERS, "healthmonitor"])?;
            for member in items(&wanted[MEMBERS]) {
                add(MEMBERS, member, "pool_id", &pool, &[])?;
            }
            if let Some(monitor) = wanted.get("healthmonitor") {
                add(MONITORS, monitor, "pool_id", &pool, &[])?;
            }
        }
        Ok(())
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
        let cascades = request.values("cascade").any(|value| value == "true");
        ensure(childless || cascades, 400, "Cannot delete Load Balancer: it has children")?;
        self.begin(root, "PENDING_DELETE");
        Ok(())
    }

    fn create_child(&mut self, collection: &str, new: Value, project: &str) -> Result<Value, Reply> {
        let (above, link) = parentage(collection);
        let parent = self.existing(above, project, text(&new[link]))?;
        let root = self.mutable_root(&parent, project)?;
        let child = self.add_child(collection, new, &root, &parent, project)?;
        self.begin(&root, "PENDING_UPDATE");
        if self.gets_stuck(&root)
            && collection == LISTENERS
            && !self.having(MONITORS, PARENT, &root["id"]).is_empty()
        {
            // The provider fails, and never reports back.
            self.work.pop();
        }
        Ok(child)
    }

    fn add_child(
        &mut self,
        collection: &str,
        mut new: Value,
        root: &Value,
        parent: &Value,
        project: &str,
    ) -> Result<Value, Reply> {
        check_settings(root, &new, &new)?;
        let (keys, duplicate): (&[_], _) = match collection {
            LISTENERS => (&["protocol_port"], "Another Listener on this Load Balancer is using this port"),
            POOLS => (&[], "This listener already has a default pool"),
            MEMBERS => (&["address", "protocol_port"], "Another member on this pool is using this ip"),
            _ => (&[], "This pool already has a health monitor"),
        };
        let collides = |it: &Value| {
            keys.iter().all(|key| it[key] == new[key])
                && (collection != LISTENERS || transport(it) == transport(&new))
        };
        ensure(
            !self.having(collection, parentage(collection).1, &parent["id"]).iter().any(collides),
            409,
            duplicate,
        )?;
        if collection == POOLS {
            check_pool(parent, &new)?;
        }
        new[PARENT] = root["id"].clone();
        let child = self.add(collection, project, new);
        if collection == POOLS {
            self.update(LISTENERS, "id", &parent["id"], &json!({"default_pool_id": child["id"]}));
        }
        Ok(child)
    }

    fn delete_child(&mut self, collection: &str, child: &Value, project: &str) -> Result<(), Reply> {
        let (root, id) = (self.mutable_root(child, project)?, &child["id"]);
        self.remove(collection, "id", id);
        [MEMBERS, MONITORS].iter().for_each(|below| self.remove(below, "pool_id", id));
        self.update(POOLS, "listener_id", id, &json!({"listener_id": null}));
        self.update(LISTENERS, "default_pool_id", id, &json!({"default_pool_id": null}));
        if self.gets_stuck(&root)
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
            check_settings(&root, fields, fields)?;
            wanted.push((checked(MEMBERS, fields, true)?, fields));
        }
        let additive = request.values("additive_only").any(|value| value == "true");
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
