//! The namespace and the ServiceAccount that the pods need. Existing ones are never changed.

use std::fmt;

use ccm_core::{Cause, Plan, Problem, Read, Reconciler, Runtime, Schedule, Step, Trigger};
use k8s_openapi::api::core::v1::{Namespace, ServiceAccount};
use kube::{
    Api, Client,
    api::{ObjectMeta, PostParams},
};

use crate::{
    config::{Config, Mode},
    names::ACCOUNT,
};

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Key(pub(super) String);

#[derive(Clone, PartialEq)]
enum Create {
    Namespace,
    Account,
}

struct PodNamespace {
    client: Client,
    namespace: String,
    /// In direct mode they are made only when a Service asks for pods.
    is_on_demand: bool,
}

pub(super) fn register(runtime: &mut Runtime, config: &Config) -> Trigger<Key> {
    let (namespace, is_on_demand) = (config.namespace.as_str(), config.mode == Mode::Direct);
    runtime.needs::<Namespace>(&["get", "create"], None);
    runtime.needs::<ServiceAccount>(&["get", "create"], Some(namespace));
    let (reconciler, trigger) = (
        PodNamespace { client: runtime.client(), namespace: namespace.into(), is_on_demand },
        Trigger::default(),
    );
    let schedule = Schedule { concurrency: 1, resync: runtime.settings().resync_period };
    runtime.controller("svclb-namespace", reconciler, trigger.clone(), schedule);
    trigger
}

impl PodNamespace {
    fn accounts(&self) -> Api<ServiceAccount> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }
}

impl Reconciler for PodNamespace {
    type Key = Key;
    /// What is missing.
    type Actual = Vec<Create>;
    type Step = Create;
    type Report = ();

    fn keys(&self) -> Vec<Key> {
        if self.is_on_demand { Vec::new() } else { vec![Key(self.namespace.clone())] }
    }

    fn knows(&self, _: &Key) -> bool {
        true
    }

    async fn observe(&self, _: &Key, _: Read) -> Result<Vec<Create>, Problem> {
        if self.accounts().get_opt(ACCOUNT).await?.is_some() {
            return Ok(Vec::new());
        }
        let namespace = Api::<Namespace>::all(self.client.clone()).get_opt(&self.namespace).await?;
        Ok(namespace.is_none().then_some(Create::Namespace).into_iter().chain([Create::Account]).collect())
    }

    fn plan(&self, missing: &Vec<Create>, _: Cause) -> Result<Plan<Create>, Problem> {
        Ok(Plan::of(missing.clone()))
    }

    async fn apply(&self, _: &mut Vec<Create>, step: &Create) -> Result<(), Problem> {
        let named = |name: &str| ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() };
        let post = PostParams::default();
        match step {
            Create::Namespace => {
                let privileged = [("pod-security.kubernetes.io/enforce".into(), "privileged".into())];
                let metadata = ObjectMeta { labels: Some(privileged.into()), ..named(&self.namespace) };
                Api::all(self.client.clone())
                    .create(&post, &Namespace { metadata, ..Default::default() })
                    .await?;
            }
            Create::Account => {
                self.accounts()
                    .create(&post, &ServiceAccount { metadata: named(ACCOUNT), ..Default::default() })
                    .await?;
            }
        }
        Ok(())
    }
}

impl Step for Create {}

impl fmt::Display for Create {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Namespace => f.write_str("create the namespace, with Pod Security at privileged"),
            Self::Account => write!(f, "create the ServiceAccount {ACCOUNT}"),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Namespace {}", self.0)
    }
}
