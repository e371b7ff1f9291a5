//! Tokens, trusts and the catalog.

use std::time::Instant;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::store::{PROJECT, State};
use super::{Answer, Reply, Request};
use crate::openstack::text;

pub(super) const CREDENTIAL: &str = "44444444444444448444444444444444";
const USER: &str = "22222222222242228222222222222222";
const EMPTY_PROJECT: &str = "99999999999949998999999999999999";

fn refusal(status: u16, message: &str) -> Reply {
    Reply::new(status, json!({"error": {"code": status, "message": message}}))
}

fn unauthorized() -> Reply {
    refusal(401, "The request you have made requires authentication.")
}

impl State {
    pub(super) fn project_of(&self, request: &Request<'_>) -> Result<&'static str, Reply> {
        self.project_of_token(request.header("X-Auth-Token"))
    }

    fn project_of_token(&self, token: &str) -> Result<&'static str, Reply> {
        let valid = self.tokens.get(token).filter(|(_, expires)| Instant::now() < *expires);
        valid.map(|(project, _)| *project).ok_or_else(unauthorized)
    }

    pub(super) fn keystone(&mut self, request: &Request<'_>, path: &[&str]) -> Answer {
        if let ("POST", ["auth", "tokens"]) = (request.method, path) {
            let project = self.authenticate(&request.body["auth"])?;
            let token = uuid::Uuid::new_v4().simple().to_string();
            self.tokens.insert(token.clone(), (project, Instant::now() + self.knobs.token_life));
            return Ok(self.describe(201, token, project));
        }
        let (project, subject) = (self.project_of(request)?, request.header("X-Subject-Token"));
        match (request.method, path) {
            ("GET", ["auth", "tokens"]) => {
                Ok(self.describe(200, subject.into(), self.project_of_token(subject)?))
            }
            ("DELETE", ["auth", "tokens"]) => self
                .tokens
                .remove(subject)
                .map(|_| Reply::new(204, Value::Null))
                .ok_or(refusal(404, "No such token")),
            ("POST", ["OS-TRUST", "trusts"]) => Ok(Reply::new(
                201,
                json!({"trust": self.add("trusts", project, request.body["trust"].clone())}),
            )),
            _ => Err(Reply::unknown_path()),
        }
    }

    /// The project that the token is for.
    fn authenticate(&self, auth: &Value) -> Result<&'static str, Reply> {
        let (method, scope) = (text(&auth["identity"]["methods"][0]), &auth["scope"]);
        let proof = &auth["identity"][method];
        let in_domain = |it: &Value| it["domain"]["id"] == "default" || it["domain"]["name"] == "Default";
        let is_user = |user: &Value| user["id"] == USER || (user["name"] == "testbed" && in_domain(user));
        let is_credential =
            proof["id"] == CREDENTIAL || (proof["name"] == "testbed" && is_user(&proof["user"]));
        match method {
            "application_credential" if !is_credential => {
                return Err(refusal(404, "Could not find Application Credential"));
            }
            "application_credential" if !scope.is_null() => {
                return Err(refusal(401, "Application credentials cannot request a scope."));
            }
            "application_credential" if proof["secret"] == *self.knobs.password => return Ok(PROJECT),
            "password" if is_user(&proof["user"]) && proof["user"]["password"] == *self.knobs.password => {}
            "token" if self.project_of_token(text(&proof["id"])).is_ok() => {}
            _ => return Err(unauthorized()),
        }
        let project = &scope["project"];
        let trusted = self.get("trusts", PROJECT, text(&scope["OS-TRUST:trust"]["id"])).map(|_| PROJECT);
        let named = [("testbed", PROJECT), ("empty", EMPTY_PROJECT)]
            .into_iter()
            .find(|(name, id)| project["id"] == *id || (project["name"] == *name && in_domain(project)));
        trusted.or(named.map(|(_, id)| id)).ok_or_else(unauthorized)
    }

    fn describe(&self, status: u16, token: String, project: &str) -> Reply {
        let services = [
            ("network", "network"),
            ("compute", "compute/v2.1"),
            ("load-balancer", "load-balancer"),
            ("key-manager", "key-manager"),
        ];
        let listed =
            services.iter().filter(|(kind, _)| self.knobs.octavia_in_catalog || *kind != "load-balancer");
        let catalog = listed.map(|(kind, path)| {
            let url = format!("{}/{path}", self.url);
            let endpoint = |interface| json!({"interface": interface, "region_id": "RegionOne", "url": url});
            let elsewhere =
                json!({"interface": "public", "region_id": "RegionTwo", "url": format!("{}/two", self.url)});
            let elsewhere = self.knobs.second_region.then_some(elsewhere);
            let endpoints: Vec<_> =
                [endpoint("internal"), endpoint("public")].into_iter().chain(elsewhere).collect();
            json!({"type": kind, "endpoints": endpoints})
        });
        let now = Timestamp::now();
        let body = json!({"token": {
            "issued_at": now, "expires_at": now + self.knobs.token_life, "user": {"id": USER},
            "project": {"id": project}, "catalog": catalog.collect::<Vec<_>>(),
        }});
        Reply { status, body, token: Some(token) }
    }
}
