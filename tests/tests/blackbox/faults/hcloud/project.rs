//! The Hetzner project, as far as other clusters and other credentials come into it.

use std::collections::BTreeSet;

use anyhow::Result;
use ccm_tests::harness::{Account, Launch, ServiceFixture};
use ccm_tests::hcloud::{Id, Labels, Pattern, Requests, located_service};

use super::super::project::{CloudObject, Project, Write};
use super::{Hetzner, floating_ips};

impl Hetzner {
    /// Replaces a process's token file at one stroke, and returns its path.
    pub(super) fn write_token(&self, process: usize) -> Result<String> {
        let token = if self.swapped { &self.wrong_token } else { &self.tokens[process] };
        let next = self.sandbox.write("next", token)?;
        let path = next.with_file_name(format!("token-{process}"));
        std::fs::rename(next, &path)?;
        Ok(path.display().to_string())
    }

    pub(super) fn sent_with(&self, token: &str, pattern: Pattern) -> Requests {
        let token = Some(token.to_owned());
        self.world.cloud.requests_matching(&pattern.and(move |request| request.token == token))
    }

    fn writes_with(&self, token: &str) -> Vec<Write> {
        let writes = self.sent_with(token, Pattern::writes());
        let writes = writes.iter().map(|write| match write.path.split('/').collect::<Vec<_>>()[..] {
            [_, collection, id, ..] => (write.at, format!("{collection} {id}")),
            _ => (write.at, format!("{} {}", write.path, write.body)),
        });
        writes.collect()
    }
}

impl Project for Hetzner {
    fn objects(&self) -> Vec<CloudObject> {
        let object = |id: Id, name: &str, labels: &Labels| CloudObject {
            id: id.to_string(),
            parts: BTreeSet::new(),
            marks: format!("{name} {labels:?}"),
        };
        self.world.cloud.edit(|project| {
            let balancers = project.load_balancers.values().map(|it| object(it.id, &it.name, &it.labels));
            balancers
                .chain(project.floating_ips.values().map(|it| object(it.id, &it.name, &it.labels)))
                .chain(project.certificates.values().map(|it| object(it.id, &it.name, &it.labels)))
                .collect()
        })
    }

    fn writes_of(&self, process: usize) -> Vec<Write> {
        self.writes_with(&self.tokens[process])
    }

    fn swap_credential(&mut self, wrong: bool) -> Result<()> {
        self.swapped = wrong;
        (0..self.tokens.len()).try_for_each(|process| self.write_token(process).map(drop))
    }

    fn uses_of_wrong_credential(&self) -> usize {
        self.sent_with(&self.wrong_token, Pattern::cloud()).len()
    }

    fn show_nothing(&self, nothing: bool) {
        self.world.cloud.edit(|project| project.shows_nothing = nothing);
    }

    fn second_daemon(&self, account: &Account) -> Result<Launch> {
        let launch = self.world.ccm().account(account).env("HCLOUD_TOKEN", &self.second_token);
        let launch = launch.arg(floating_ips::NO_AGENT);
        Ok(self.with_network(launch).env("HCLOUD_NETWORK_ROUTES_ENABLED", "false").arg("--resync-period=3s"))
    }

    fn writes_of_second_daemon(&self) -> Vec<Write> {
        self.writes_with(&self.second_token)
    }

    fn plain_service(&self, name: &str) -> ServiceFixture {
        if ["b", "d"].contains(&name) { floating_ips::automatic(name) } else { located_service(name, &[]) }
    }
}
