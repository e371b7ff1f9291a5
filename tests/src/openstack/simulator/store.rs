//! The cloud's objects, kept as the JSON that it serves.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;
use regex_lite::Regex;
use serde_json::{Value, json};
use uuid::Uuid;

use super::{Knobs, Reply, Request};
use crate::openstack::{items, text};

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
            second_region: false,
            octavia_version: 26,
            security_groups: true,
            lists_servers: true,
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

    pub(super) fn gets_stuck(&self, root: &Value) -> bool {
        root["provider"] == "ovn" && self.knobs.octavia_version < 27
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
    ///
    /// Only Neutron takes several values for a filter, and is asked for `fields`. Nova's `name` is a regular expression.
    pub(super) fn page<'a>(
        &self,
        request: &Request<'_>,
        collection: &str,
        objects: impl Iterator<Item = &'a Value>,
        show: impl FnOnce(Vec<Value>) -> Vec<Value>,
    ) -> Reply {
        let mut objects: Vec<_> = objects.collect();
        if let Some(marker) = request.values("marker").next() {
            let passed = objects.iter().position(|object| object["id"] == marker);
            objects.drain(..passed.map_or(0, |index| index + 1));
        }
        let is_filter = |key: &str| !matches!(key, "marker" | "limit" | "fields");
        let filters: Vec<_> = request.query.iter().filter(|(key, _)| is_filter(key)).collect();
        for key in filters.iter().map(|(key, _)| key.as_str()).collect::<BTreeSet<_>>() {
            let wanted: Vec<_> = request.values(key).collect();
            match (request.path[0], key, &wanted[..]) {
                ("compute", "name", [pattern]) => {
                    let pattern = Regex::new(pattern).ok();
                    objects.retain(|it| {
                        pattern.as_ref().is_some_and(|pattern| pattern.is_match(text(&it["name"])))
                    });
                }
                ("network", ..) | (_, _, [_]) => {
                    objects.retain(|object| wanted.iter().any(|wanted| passes(object, key, wanted)));
                }
                _ => return Reply::new(400, json!({"faultstring": format!("{key} is given several times")})),
            }
        }
        let limit = request.values("limit").find_map(|limit| limit.parse().ok()).filter(|limit| *limit > 0);
        let size = self.knobs.page_size.min(limit.unwrap_or(usize::MAX));
        let mut objects = show(objects.into_iter().take(size).cloned().collect());
        let next = objects.get(size - 1).map(|last| {
            let kept = filters.iter().filter(|_| request.path[0] != "load-balancer");
            let kept: String = kept.map(|(key, value)| format!("&{key}={value}")).collect();
            let (path, marker) = (request.path.join("/"), text(&last["id"]));
            json!({"rel": "next", "href": format!("{}/{path}?limit={size}&marker={marker}{kept}", self.url)})
        });
        let fields: Vec<_> = request.values("fields").collect();
        for object in objects.iter_mut().filter_map(Value::as_object_mut).filter(|_| !fields.is_empty()) {
            object.retain(|key, _| fields.contains(&key.as_str()));
        }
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
