//! Credentials for a daemon, under the RBAC in `deploy/`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::authentication::v1::{TokenRequest, TokenReview};
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::api::rbac::v1::PolicyRule;
use kube::api::{DynamicObject, PostParams};
use kube::{Api, ResourceExt};
use serde::Deserialize;
use serde_json::{from_value, json};

use super::{ApiRequest, Cluster};
use crate::harness::{eventually, workspace};

/// A token of a ServiceAccount, in a kubeconfig, and the record of what was done with it.
#[derive(Clone)]
pub struct Account {
    cluster: Cluster,
    kubeconfig: PathBuf,
    token: String,
    user: String,
}

impl Account {
    /// The kubeconfig.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// The bearer token.
    pub fn token(&self) -> &str {
        &self.token
    }

    /// A client with this token.
    pub async fn client(&self) -> Result<kube::Client> {
        super::control_plane::client(&self.kubeconfig).await
    }

    /// Every request made with this token that has been answered, oldest first.
    pub fn requests(&self) -> Result<Vec<ApiRequest>> {
        self.cluster.0.audit.requests(|request| request.user == self.user)
    }

    /// The writes among [`Account::requests`], refused ones included, but for those to Leases.
    pub fn writes(&self) -> Result<Vec<ApiRequest>> {
        let mut requests = self.requests()?;
        requests.retain(|request| request.is_write() && request.resource != "leases");
        Ok(requests)
    }

    /// Waits until `count` more requests with this verb and resource have been answered.
    pub async fn wait_requests(&self, verb: &str, resource: &str, count: usize) -> Result<()> {
        let made = || anyhow::Ok(self.requests()?.iter().filter(|it| it.is(verb, resource)).count());
        let wanted = made()? + count;
        eventually(&format!("{wanted} requests to {verb} {resource}"), async || {
            ensure!(made()? >= wanted, "there are {}", made()?);
            Ok(())
        })
        .await
    }

    pub(super) fn requests_with_id(&self, audit_id: &str) -> Result<Vec<ApiRequest>> {
        self.cluster.0.audit.requests(|request| request.audit_id == audit_id)
    }

    pub(super) fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub(super) fn kubeconfig_for(&self, server: &str) -> Result<PathBuf> {
        self.cluster.0.plane.new_kubeconfig(server, &self.token)
    }
}

impl Cluster {
    /// Applies a manifest, named by its path below `deploy/`, and signs in as its ServiceAccount.
    ///
    /// Each call makes a copy of the account and its bindings, so the requests of two replicas can be told apart.
    pub async fn account(&self, manifest: &str) -> Result<Account> {
        let (mut objects, copy) = (read_manifest(manifest)?, uuid::Uuid::new_v4());
        for object in objects.iter_mut().filter(|object| object.data["rules"].is_null()) {
            object.metadata.name = Some(format!("{}-{copy}", object.name_any()));
            for subject in
                object.data.get_mut("subjects").and_then(|it| it.as_array_mut()).into_iter().flatten()
            {
                subject["name"] = json!(format!("{}-{copy}", subject["name"].as_str().unwrap_or_default()));
            }
        }
        self.sign_in(objects).await
    }

    /// A new ServiceAccount with these permissions alone. See [`rules_of`].
    pub async fn account_with(&self, rules: Vec<PolicyRule>) -> Result<Account> {
        let name = format!("test-{}", uuid::Uuid::new_v4());
        let rbac = "rbac.authorization.k8s.io";
        let version = format!("{rbac}/v1");
        self.sign_in(from_value(json!([
            {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name, "namespace": "default"}},
            {"apiVersion": version, "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules},
            {
                "apiVersion": version,
                "kind": "ClusterRoleBinding",
                "metadata": {"name": name},
                "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": name},
                "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": "default"}],
            },
        ]))?)
        .await
    }

    /// Allows the account to watch EndpointSlices, as the chart's `rbac.endpointSlices` does, or no longer.
    pub async fn allow_endpoint_slices(&self, account: &Account, allowed: bool) -> Result<()> {
        let review: TokenReview = from_value(json!({"spec": {"token": account.token}}))?;
        let status = Api::all(self.client()).create(&PostParams::default(), &review).await?.status;
        let user = status.and_then(|it| it.user?.username).context("the token is not accepted")?;
        let (name, rbac) = (format!("slices-{}", user.replace(':', "-")), "rbac.authorization.k8s.io");
        let (version, verbs) =
            (format!("{rbac}/v1"), if allowed { &["watch", "list"][..] } else { &["get"] });
        let rule =
            json!({"apiGroups": ["discovery.k8s.io"], "resources": ["endpointslices"], "verbs": verbs});
        self.apply(&json!({"apiVersion": version, "kind": "ClusterRole", "metadata": {"name": name}, "rules": [rule]}))
            .await?;
        self.apply(&json!({
            "apiVersion": version, "kind": "ClusterRoleBinding", "metadata": {"name": name},
            "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": name},
            "subjects": [{"apiGroup": rbac, "kind": "User", "name": user}],
        }))
        .await?;
        self.wait_allowed(&user, None, &from_value(rule)?).await
    }

    async fn sign_in(&self, objects: Vec<DynamicObject>) -> Result<Account> {
        for object in &objects {
            self.apply(object).await?;
        }
        let account = objects
            .iter()
            .find(|object| object.types.as_ref().is_some_and(|types| types.kind == "ServiceAccount"))
            .context("the manifest has no ServiceAccount")?;
        let namespace = account.namespace().context("the ServiceAccount has no namespace")?;
        let post = PostParams::default();

        let day = json!({"spec": {"audiences": [], "expirationSeconds": 86_400}});
        let issued: TokenRequest = Api::<ServiceAccount>::namespaced(self.client(), &namespace)
            .create_token_request(&account.name_any(), &post, &from_value(day)?)
            .await?;
        let token = issued.status.map(|status| status.token).context("no token was issued")?;
        let review: TokenReview = from_value(json!({"spec": {"token": token}}))?;
        let identity = eventually("the token to be accepted", async || {
            let status = Api::all(self.client()).create(&post, &review).await?.status;
            status.and_then(|status| status.user).filter(|user| user.username.is_some()).context("it is not")
        })
        .await?;
        let user = identity.username.unwrap_or_default();

        for role in &objects {
            if let Some(rule) = rules(role)?.first() {
                self.wait_allowed(&user, role.namespace(), rule).await?;
            }
        }
        let kubeconfig = self.0.plane.new_kubeconfig(&self.url(), &token)?;
        Ok(Account { cluster: self.clone(), kubeconfig, token, user })
    }

    /// The authorizer reads roles from a cache, so a daemon started at once could meet a 403.
    async fn wait_allowed(&self, user: &str, namespace: Option<String>, rule: &PolicyRule) -> Result<()> {
        let first = |list: &Option<Vec<String>>| list.as_ref().and_then(|list| list.first().cloned());
        let attributes = json!({
            "namespace": namespace,
            "verb": rule.verbs.first(),
            "group": first(&rule.api_groups),
            "resource": first(&rule.resources),
            "name": first(&rule.resource_names),
        });
        let review: SubjectAccessReview =
            from_value(json!({"spec": {"user": user, "resourceAttributes": attributes}}))?;
        eventually("RBAC to take effect", async || {
            let status = Api::all(self.client()).create(&PostParams::default(), &review).await?.status;
            ensure!(status.is_some_and(|status| status.allowed), "{user} may not {attributes}");
            Ok(())
        })
        .await
    }
}

/// The rules of every role in a manifest below `deploy/`, for a test that takes some away.
pub fn rules_of(manifest: &str) -> Result<Vec<PolicyRule>> {
    Ok(read_manifest(manifest)?.iter().map(rules).collect::<Result<Vec<_>>>()?.concat())
}

fn rules(object: &DynamicObject) -> Result<Vec<PolicyRule>> {
    Ok(Option::deserialize(&object.data["rules"])?.unwrap_or_default())
}

fn read_manifest(name: &str) -> Result<Vec<DynamicObject>> {
    let context = || format!("cannot read deploy/{name}");
    let text = fs::read_to_string(workspace().join("deploy").join(name)).with_context(context)?;
    let documents = serde_yaml::Deserializer::from_str(&text).map(DynamicObject::deserialize);
    documents.collect::<Result<_, _>>().with_context(context)
}
