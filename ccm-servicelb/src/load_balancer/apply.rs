//! Sending a step to the API server.

use std::time::Instant;

use ccm_core::Problem;
use kube::{
    ResourceExt,
    api::{DeleteParams, PostParams, Preconditions},
};

use super::{adoption, inventory::Inventory, step::Change, template};

impl Inventory {
    pub(super) async fn write(&self, change: &Change) -> Result<(), Problem> {
        let (api, store) = (self.api(), self.store()?);
        match change {
            Change::Create { wanted, .. } => {
                let created = api
                    .create(&PostParams::default(), &adoption::with_template_digest(*wanted.clone()))
                    .await
                    .map_err(|error| match &error {
                        kube::Error::Api(status) if status.code == 404 => {
                            Problem::wait("the DaemonSets' namespace does not exist yet")
                        }
                        _ => error.into(),
                    })?;
                store.wrote(created);
            }
            Change::Update { wanted, restarts_for, .. } => {
                // The cached copy is trimmed, so the change is laid over a whole one.
                let name = wanted.name_any();
                // The rival manages the fields only until we write, so it is looked up first.
                let was_undone = self.updates.lock().was_undone(wanted);
                let rival = if was_undone {
                    store.rival_of(wanted, &["spec", "template"]).await
                } else {
                    String::new()
                };
                let replace = async {
                    let live = api.get(&name).await?;
                    let merged = template::with_managed_fields(&live, wanted);
                    let merged =
                        if restarts_for.is_empty() { merged } else { adoption::with_template_digest(merged) };
                    api.replace(&name, &PostParams::default(), &merged).await
                };
                let reply = replace.await;
                let answered = matches!(reply, Err(kube::Error::Api(_)));
                let updated = match store.absorb_reply(wanted, reply).await {
                    // The API server answered with an error, as when a webhook is down. As a `Fix`, only this step
                    // backs off, and the status goes on following the pods.
                    Err(Problem::Retry(notice)) if answered => return Err(Problem::Fix(notice)),
                    other => other?,
                };
                // An update that an admission policy has rewritten took no effect, so no rival has undone it.
                if template::with_managed_fields(&updated, wanted) == *updated {
                    self.updates.lock().count(wanted, rival, Instant::now());
                }
            }
            Change::Delete { name, uid, .. } => {
                let preconditions = Preconditions { uid: uid.clone(), resource_version: None };
                api.delete_opt(name, &DeleteParams::background().preconditions(preconditions)).await?;
                self.reload(name).await?;
            }
        }
        Ok(())
    }
}
