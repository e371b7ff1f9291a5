//! The OpenStack project, as far as other clusters and other credentials come into it.

use anyhow::Result;
use ccm_tests::harness::{Account, Launch, ServiceFixture, service};
use ccm_tests::openstack::{Tap, text};
use serde_json::Value;

use super::super::part::View;
use super::super::project::{CloudObject, Project, Write};
use super::OpenStack;

fn marks(object: &Value) -> String {
    format!("{} {} {}", object["name"], object["description"], object["tags"])
}

impl OpenStack {
    /// Replaces a process's `cloud.conf` at one stroke, and returns the flag that names it.
    pub(super) fn write_config(&self, process: usize) -> Result<String> {
        let project = if self.swapped { "empty" } else { "testbed" };
        self.write_file(&format!("cloud-{process}.conf"), &self.taps[process], project)
    }

    fn write_file(&self, name: &str, tap: &Tap, project: &str) -> Result<String> {
        let (url, password) = (tap.auth_url(), self.world.password());
        let login = format!("auth-url={url}\ndomain-id=default\nusername=testbed\npassword={password}");
        let content = format!("[Global]\n{login}\ntenant-name={project}\n{}", self.settings);
        let next = self.sandbox.write("next", content)?;
        let path = next.with_file_name(name);
        std::fs::rename(next, &path)?;
        Ok(format!("--cloud-config={}", path.display()))
    }

    /// The objects of a collection, but for the second cluster's, orphans, and those that are being deleted.
    pub(super) fn own(&self, collection: &str, view: &View) -> Vec<Value> {
        let mut all = self.cloud.all(collection);
        all.retain(|it| it["provisioning_status"] != "PENDING_DELETE" && !view.is_anothers(&marks(it)));
        if collection == "floatingips" {
            // A floating IP need not hold a UID. Its port tells whose it is, or else who asked for its description.
            let mut others = self.cloud.all("loadbalancers");
            others.retain(|it| view.is_anothers(&marks(it)));
            let requested = self.second_tap.arrivals();
            all.retain(|it| {
                let description = it["description"].to_string();
                others.iter().all(|root| root["vip_port_id"] != it["port_id"])
                    && requested.iter().all(|(_, request)| !request.contains(&description))
            });
        }
        all
    }
}

impl Project for OpenStack {
    fn objects(&self) -> Vec<CloudObject> {
        let links = [
            ("listeners", "loadbalancer_id", "id"),
            ("pools", "loadbalancer_id", "id"),
            ("healthmonitors", "loadbalancer_id", "id"),
            ("floatingips", "port_id", "vip_port_id"),
            ("ports", "id", "vip_port_id"),
            ("security_group_rules", "security_group_id", "id"),
        ];
        let links = links.map(|(collection, from, to)| (self.cloud.all(collection), from, to));
        let parts = |whole: &Value| {
            let linked = links.iter().flat_map(|(all, from, to)| {
                all.iter().filter(move |part| !part[from].is_null() && part[from] == whole[to])
            });
            linked.map(|part| text(&part["id"]).to_owned()).collect()
        };
        let wholes = ["loadbalancers", "security_groups"].into_iter().flat_map(|it| self.cloud.all(it));
        wholes
            .map(|it| CloudObject { id: text(&it["id"]).into(), parts: parts(&it), marks: marks(&it) })
            .collect()
    }

    fn writes_of(&self, process: usize) -> Vec<Write> {
        self.taps[process].arrivals()
    }

    fn swap_credential(&mut self, wrong: bool) -> Result<()> {
        self.swapped = wrong;
        (0..self.taps.len()).try_for_each(|process| self.write_config(process).map(drop))
    }

    fn uses_of_wrong_credential(&self) -> usize {
        self.taps.iter().map(|tap| tap.logins_to(&self.wrong_project)).sum()
    }

    fn show_nothing(&self, nothing: bool) {
        self.cloud.show_nothing(nothing);
    }

    fn second_daemon(&self, account: &Account) -> Result<Launch> {
        let config = self.write_file("second.conf", &self.second_tap, "testbed")?;
        let launch = self.world.ccm_with_defaults().account(account).arg(config);
        Ok(launch.args(["--leader-elect=false", "--resync-period=4s", "--controllers=*,-route"]))
    }

    fn writes_of_second_daemon(&self) -> Vec<Write> {
        self.second_tap.arrivals()
    }

    fn plain_service(&self, name: &str) -> ServiceFixture {
        service(name)
    }
}
