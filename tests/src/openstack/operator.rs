//! A person with the OpenStack API: looks at what the daemon did, and changes things behind its back.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use http::Method;
use serde_json::{Value, json};

use super::{items, loopback_client, text};

/// Logged in to the project `testbed`. A path begins with `lbaas/` for Octavia and `servers` for Nova, and is Neutron's otherwise.
pub struct Operator {
    http: reqwest::Client,
    keystone: String,
    token: String,
    session: Value,
}

/// A load balancer, as Octavia and Neutron show it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Balancer {
    /// The load balancer itself.
    pub root: Value,
    /// The floating IP on its VIP, or `Null`.
    pub floating_ip: Value,
    /// By port: the listener's pool, with `listener`, `members` and `monitor` filled in.
    pub pools: BTreeMap<u16, Value>,
}

impl Balancer {
    /// What clients and Terraform rely on: the ID, the VIP and the floating IP.
    pub fn identity(&self) -> [&str; 3] {
        [&self.root["id"], &self.root["vip_address"], &self.floating_ip["floating_ip_address"]].map(text)
    }

    /// The last number of each member's address, in order. A member that is not at `port` itself is left out.
    pub fn members(&self, port: u16) -> Vec<u8> {
        let members = self.pools.get(&port).into_iter().flat_map(|pool| items(&pool["members"]));
        let members = members.filter(|member| member["protocol_port"] == port);
        let mut numbers: Vec<_> =
            members.filter_map(|it| text(&it["address"]).rsplit('.').next()?.parse().ok()).collect();
        numbers.sort_unstable();
        numbers
    }

    /// The value of our tag `ccm.internal/KEY=VALUE`.
    pub fn tag(&self, key: &str) -> Option<&str> {
        let prefix = format!("ccm.internal/{key}=");
        items(&self.root["tags"]).iter().find_map(|tag| text(tag).strip_prefix(&prefix))
    }

    /// The path of a port's pool.
    pub fn pool_path(&self, port: u16) -> String {
        format!("lbaas/pools/{}", text(&self.pools[&port]["id"]))
    }
}

impl Operator {
    /// `auth` is the `auth` block of a `clouds.yaml` entry with a password.
    pub async fn log_in(auth: &Value) -> Result<Self> {
        let (http, domain) = (loopback_client()?, json!({"id": "default"}));
        let keystone = format!("{}/v3", text(&auth["auth_url"]).trim_end_matches("/v3"));
        let user = json!({"name": auth["username"], "password": auth["password"], "domain": domain});
        let login = json!({"auth": {
            "identity": {"methods": ["password"], "password": {"user": user}},
            "scope": {"project": {"name": auth["project_name"], "domain": domain}},
        }});
        let answer =
            http.post(format!("{keystone}/auth/tokens")).json(&login).send().await?.error_for_status()?;
        let token =
            answer.headers().get("X-Subject-Token").context("there is no token")?.to_str()?.to_owned();
        Ok(Self { http, keystone, token, session: answer.json::<Value>().await?["token"].take() })
    }

    /// Its own token.
    pub fn token(&self) -> &str {
        &self.token
    }

    /// Its user's ID and its project's.
    pub fn user_and_project(&self) -> [&str; 2] {
        ["user", "project"].map(|key| text(&self.session[key]["id"]))
    }

    /// Revokes somebody's token.
    pub async fn revoke(&self, token: &str) -> Result<()> {
        let request =
            self.http.delete(format!("{}/auth/tokens", self.keystone)).header("X-Subject-Token", token);
        request.header("X-Auth-Token", &self.token).send().await?.error_for_status()?;
        Ok(())
    }

    /// Makes a trust from its user to itself, and returns the ID.
    pub async fn trust(&self) -> Result<String> {
        let [user, project] = self.user_and_project();
        let trust = json!({"trust": {
            "trustor_user_id": user, "trustee_user_id": user, "project_id": project, "impersonation": true,
            "roles": [{"name": "member"}, {"name": "load-balancer_member"}],
        }});
        let request = self.http.post(format!("{}/OS-TRUST/trusts", self.keystone)).json(&trust);
        let answer: Value =
            request.header("X-Auth-Token", &self.token).send().await?.error_for_status()?.json().await?;
        Ok(text(&answer["trust"]["id"]).into())
    }

    /// Sends one request, again for as long as the load balancer is busy, and a read once more after a 500: a
    /// real list may race another test's write. `Null` is no body.
    pub async fn call(&self, method: Method, path: &str, body: Value) -> Result<Value> {
        let (kind, version) = match path.split(['/', '?']).next() {
            Some("lbaas") => ("load-balancer", "/v2.0"),
            Some("servers") => ("compute", ""),
            _ => ("network", "/v2.0"),
        };
        let service = items(&self.session["catalog"])
            .iter()
            .find(|it| it["type"] == kind)
            .context("no such service")?;
        let url = format!("{}{version}/{path}", text(&service["endpoints"][0]["url"]));
        let mut may_repeat = method == Method::GET;
        loop {
            let request = self.http.request(method.clone(), &url).header("X-Auth-Token", &self.token);
            let answer = if body.is_null() { request } else { request.json(&body) }.send().await?;
            let (status, words) = (answer.status(), answer.text().await?);
            if status.is_success() {
                return Ok(serde_json::from_str(&words).unwrap_or_default());
            }
            let repeats = status == 500 && std::mem::take(&mut may_repeat);
            if !repeats && !words.contains("immutable") && !words.contains("Invalid state PENDING") {
                bail!("{method} {path}: {status}: {words}");
            }
            tokio::time::sleep(Duration::from_millis(300)).await;
        }
    }

    /// Creates an object, and returns it.
    pub async fn create(&self, path: &str, fields: Value) -> Result<Value> {
        let name = collection(path);
        let singular = name.trim_end_matches('s');
        Ok(self.call(Method::POST, path, json!({singular: fields})).await?[singular].take())
    }

    /// Changes an object of the collection at `path`.
    pub async fn update(&self, path: &str, object: &Value, fields: Value) -> Result<()> {
        let body = json!({collection(path).trim_end_matches('s'): fields});
        self.call(Method::PUT, &format!("{path}/{}", text(&object["id"])), body).await.map(drop)
    }

    /// Deletes an object of the collection at `path`, with its children.
    pub async fn delete(&self, path: &str, object: &Value) -> Result<()> {
        let cascade = if path.ends_with("loadbalancers") { "?cascade=true" } else { "" };
        self.call(Method::DELETE, &format!("{path}/{}{cascade}", text(&object["id"])), Value::Null)
            .await
            .map(drop)
    }

    /// Every object whose `field` has this value; with an empty `field`, every object.
    pub async fn list(&self, path: &str, field: &str, value: &str) -> Result<Vec<Value>> {
        let (name, mut all) = (collection(path), Vec::<Value>::new());
        let filter = if field.is_empty() { String::new() } else { format!("{field}={value}&") };
        loop {
            let marker = all.last().map(|last| format!("marker={}", text(&last["id"]))).unwrap_or_default();
            let page = self.call(Method::GET, &format!("{path}?{filter}{marker}"), Value::Null).await?;
            all.extend_from_slice(items(&page[&name]));
            if !items(&page[format!("{name}_links")]).iter().any(|link| link["rel"] == "next") {
                return Ok(all);
            }
        }
    }

    /// The one object of this name.
    pub async fn named(&self, path: &str, name: &str) -> Result<Value> {
        let mut found = self.list(path, "name", name).await?;
        ensure!(found.len() == 1, "{} {path} are named {name}", found.len());
        Ok(found.remove(0))
    }

    /// The one server of this name, in detail.
    pub async fn server(&self, name: &str) -> Result<Value> {
        let found =
            self.list("servers/detail", "name", name).await?.into_iter().find(|it| it["name"] == name);
        found.with_context(|| format!("no server is named {name}"))
    }

    /// The one load balancer of this name, if it is `ACTIVE`.
    pub async fn balancer(&self, name: &str) -> Result<Balancer> {
        self.tree(self.named("lbaas/loadbalancers", name).await?).await
    }

    /// This load balancer with its children, if it is `ACTIVE`.
    pub async fn tree(&self, root: Value) -> Result<Balancer> {
        ensure!(root["provisioning_status"] == "ACTIVE", "it is {}", root["provisioning_status"]);
        let mut pools = BTreeMap::new();
        // Lists cost Octavia far less than reading objects by their IDs.
        let all = self.list("lbaas/pools", "loadbalancer_id", text(&root["id"])).await?;
        for listener in self.list("lbaas/listeners", "loadbalancer_id", text(&root["id"])).await? {
            let pool = all.iter().find(|pool| pool["id"] == listener["default_pool_id"]);
            let mut pool = pool.context("a pool is missing")?.clone();
            pool["listener"] = listener.clone();
            pool["members"] =
                self.list(&format!("lbaas/pools/{}/members", text(&pool["id"])), "", "").await?.into();
            if let Some(id) = pool["healthmonitor_id"].as_str() {
                pool["monitor"] = self
                    .list("lbaas/healthmonitors", "id", id)
                    .await?
                    .pop()
                    .context("a monitor is missing")?;
            }
            pools.insert(serde_json::from_value(listener["protocol_port"].clone())?, pool);
        }
        let floating_ip = self.list("floatingips", "port_id", text(&root["vip_port_id"])).await?.pop();
        Ok(Balancer { root, floating_ip: floating_ip.unwrap_or_default(), pools })
    }

    /// Builds what the Terraform module for RKE builds, with these servers behind all three ports.
    pub async fn terraform(&self, name: &str, servers: &[(&str, u8)]) -> Result<()> {
        let subnet = self.named("subnets", "nodes").await?;
        let root =
            self.create("lbaas/loadbalancers", json!({"name": name, "vip_subnet_id": subnet["id"]})).await?;
        for (part, port) in [("http", 80), ("https", 443), ("api", 6443)] {
            let named = |kind| format!("{name}-{part}-{kind}");
            let listener = json!({"name": named("listener"), "loadbalancer_id": root["id"], "protocol": "TCP", "protocol_port": port});
            let listener = self.create("lbaas/listeners", listener).await?;
            let pool = json!({"name": named("pool"), "listener_id": listener["id"], "protocol": "TCP", "lb_algorithm": "ROUND_ROBIN"});
            let pool = self.create("lbaas/pools", pool).await?;
            let monitor = json!({"name": named("monitor"), "pool_id": pool["id"], "type": "TCP", "delay": 1, "timeout": 1, "max_retries": 3});
            self.create("lbaas/healthmonitors", monitor).await?;
            for (server, number) in servers {
                let member =
                    json!({"name": server, "address": format!("10.0.0.{number}"), "protocol_port": port});
                self.create(&format!("lbaas/pools/{}/members", text(&pool["id"])), member).await?;
            }
        }
        let public = self.named("networks", "public").await?;
        self.create(
            "floatingips",
            json!({"floating_network_id": public["id"], "port_id": root["vip_port_id"]}),
        )
        .await?;
        Ok(())
    }
}

fn collection(path: &str) -> String {
    path.trim_end_matches("/detail").rsplit('/').next().unwrap_or(path).replace('-', "_")
}
