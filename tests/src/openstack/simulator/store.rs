//! The cloud's objects, kept as the JSON that it serves.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use uuid::Uuid;

use super::{Knobs, Reply, Request};
use crate::openstack::items;

pub(super) const PROJECT: &str = "11111111111141118111111111111111";

pub(super) struct State {
    pub(super) url: String,
    pub(super) knobs: Knobs,
    /// Each token's project, and when it expires.
    pub(super) tokens: HashMap<String, (&'static str, Instant)>,
    /// The load balancers that are being worked on, and when that ends.
    pub(super) work: Vec<(Value, Instant)>,
    pub(super) shows_nothing: bool,
    objects: HashMap<String, Vec<Value>>,
    addresses_used: u8,
}

impl State {
    pub(super) fn seeded() -> Self {
        let knobs = Knobs {
            password: "made-up-password".into(),
            token_life: Duration::from_secs(3600),
            latency: Duration::from_millis(100),
            page_size: 2,
            failing_creates: 0,
            stalling_creates: 0,
            choosing_addresses: false,
            load_balancer_quota: 10,
            floating_ip_quota: 50,
            octavia_admin: false,
            octavia_forbidden: false,
            octavia_in_catalog: true,
            security_groups: true,
        };
        let mut state = Self::blank(knobs);
        // Its subnet is not one that the project may read.
        let hidden = [Uuid::new_v4().to_string()];
        state.add("networks", "admin", json!({"name": "public", "router:external": true, "subnets": hidden}));
        let network = state.add("networks", PROJECT, json!({"name": "nodes", "router:external": false}));
        let subnet = state.add(
            "subnets",
            PROJECT,
            json!({"name": "nodes", "network_id": network["id"], "cidr": "10.0.0.0/24"}),
        );
        for number in 1..=3 {
            state.add_server(&format!("node-{number}"), &format!("10.0.0.1{number}"));
        }
        state.add_router(&subnet);
        state
    }

    pub(super) fn blank(knobs: Knobs) -> Self {
        let (url, tokens, work, objects) = Default::default();
        Self { url, knobs, tokens, work, shows_nothing: false, objects, addresses_used: 0 }
    }

    pub(super) fn add_port(&mut self, subnet: &Value, device: &Value, address: &str) -> Value {
        let fixed_ips = json!([{"subnet_id": subnet["id"], "ip_address": address}]);
        let port = json!({
            "network_id": subnet["network_id"], "device_id": device, "fixed_ips": fixed_ips, "status": "DOWN",
            "port_security_enabled": true, "security_groups": [], "allowed_address_pairs": [], "tags": [],
            "revision_number": 1,
        });
        self.add("ports", PROJECT, port)
    }

    /// An address that has not been given out before, so that a test notices a replacement.
    pub(super) fn new_address(&mut self, network: &str) -> String {
        self.addresses_used += 1;
        format!("{network}.{}", 100 + self.addresses_used)
    }

    pub(super) fn add(&mut self, collection: &str, project: &str, mut object: Value) -> Value {
        let created = Timestamp::now().strftime("%FT%T").to_string();
        merge(
            &mut object,
            &json!({"id": Uuid::new_v4().to_string(), "project_id": project, "created_at": created}),
        );
        self.all_mut(collection).push(object.clone());
        object
    }

    pub(super) fn all(&self, collection: &str) -> &[Value] {
        self.objects.get(collection).map_or(&[], Vec::as_slice)
    }

    pub(super) fn all_mut(&mut self, collection: &str) -> &mut Vec<Value> {
        self.objects.entry(collection.into()).or_default()
    }

    /// The objects whose `field` has this value.
    pub(super) fn having(&self, collection: &str, field: &str, value: &Value) -> Vec<Value> {
        self.all(collection).iter().filter(|object| object[field] == *value).cloned().collect()
    }

    pub(super) fn visible(&self, collection: &str, project: &str) -> impl Iterator<Item = &Value> {
        self.all(collection)
            .iter()
            .filter(move |it| it["project_id"] == project || it["router:external"] == true)
    }

    pub(super) fn get(&self, collection: &str, project: &str, id: &str) -> Option<Value> {
        self.visible(collection, project).find(|object| object["id"] == id).cloned()
    }

    /// Writes `changes` into the objects whose `field` has this value.
    pub(super) fn update(&mut self, collection: &str, field: &str, value: &Value, changes: &Value) {
        let chosen = self.all_mut(collection).iter_mut().filter(|object| object[field] == *value);
        chosen.for_each(|object| merge(object, changes));
    }

    pub(super) fn remove(&mut self, collection: &str, field: &str, value: &Value) {
        self.all_mut(collection).retain(|object| object[field] != *value);
    }

    /// One page of those `objects` that pass the query's filters. A full last page links to an empty one, and
    /// Octavia's link drops the filters. `show` adds what is not stored with them.
    pub(super) fn page<'a>(
        &self,
        request: &Request<'_>,
        collection: &str,
        objects: impl Iterator<Item = &'a Value>,
        show: impl FnOnce(Vec<Value>) -> Vec<Value>,
    ) -> Reply {
        let mut objects: Vec<_> = objects.collect();
        if let Some(marker) = request.query.get("marker") {
            let passed = objects.iter().position(|object| object["id"] == **marker);
            objects.drain(..passed.map_or(0, |index| index + 1));
        }
        let filters: Vec<_> =
            request.query.iter().filter(|(key, _)| !matches!(key.as_str(), "marker" | "limit")).collect();
        objects.retain(|object| filters.iter().all(|(key, wanted)| passes(object, key, wanted)));
        let size = self.knobs.page_size;
        let objects = show(objects.into_iter().take(size).cloned().collect());
        let next = objects.get(size - 1).map(|last| {
            let kept = filters.iter().filter(|_| request.path[0] != "load-balancer");
            let kept: String = kept.map(|(key, value)| format!("&{key}={value}")).collect();
            let (path, marker) = (request.path.join("/"), crate::openstack::text(&last["id"]));
            json!({"rel": "next", "href": format!("{}/{path}?limit={size}&marker={marker}{kept}", self.url)})
        });
        Reply::new(200, json!({collection: objects, format!("{collection}_links"): next.as_slice()}))
    }
}

fn passes(object: &Value, key: &str, wanted: &str) -> bool {
    match (&object[key], wanted.strip_prefix("ip_address=")) {
        (addresses, Some(address)) => items(addresses).iter().any(|it| it["ip_address"] == address),
        (Value::Array(values), _) => values.iter().any(|value| value == wanted),
        (Value::Bool(value), _) => wanted.parse() == Ok(*value),
        (value, _) => value == wanted,
    }
}

pub(super) fn merge(object: &mut Value, changes: &Value) {
    for (key, value) in changes.as_object().into_iter().flatten() {
        object[key] = value.clone();
    }
}
