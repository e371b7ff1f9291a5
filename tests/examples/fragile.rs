//! A provider with a bug, for the black-box suite: it panics in the phase that a Service's annotation names.

use std::fmt;
use std::process::ExitCode;

use ccm_core::service::{LoadBalancers, Report};
use ccm_core::{Mistakes, NoFlags, Plan, Problem, Profile, Provider, Read, Runtime, Settings, Step};
use k8s_openapi::api::core::v1::{LoadBalancerIngress, Service};
use kube::ResourceExt;

fn main() -> ExitCode {
    ccm_core::main::<Fragile>()
}

struct Fragile;

impl Provider for Fragile {
    const NAME: &str = "fragile";
    const VERSION: &str = "0";
    const ABOUT: &str = "Panics on request";
    type Flags = NoFlags;

    fn configure(_: NoFlags, _: &Settings, _: &mut Mistakes) -> Option<Self> {
        Some(Self)
    }

    fn profile(&self) -> Profile {
        Profile::new(Self::NAME)
    }

    async fn start(&self, runtime: &mut Runtime) -> Result<(), Problem> {
        runtime.services(Self);
        Ok(())
    }
}

/// The phase in which to panic.
#[derive(Clone, PartialEq)]
struct Bug(String);

impl Bug {
    fn strike(&self, phase: &str) {
        assert!(self.0 != phase, "a bug in {phase}");
    }
}

impl Step for Bug {}

impl fmt::Display for Bug {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("run into a bug")
    }
}

impl LoadBalancers for Fragile {
    type Identity = Bug;
    type Wanted = ();
    type Actual = ();
    type Step = Bug;

    fn identify(&self, service: &Service) -> Bug {
        Bug(service.annotations().get("panic-in").cloned().unwrap_or_default())
    }

    /// One lane for all, so that a panic which kept it locked would show.
    fn lane(&self, _: &Bug) -> Option<String> {
        Some("all".into())
    }

    fn parse(&self, service: &Service) -> Result<(), Problem> {
        self.identify(service).strike("parse");
        Ok(())
    }

    async fn observe(&self, bug: &Bug, _: Option<&()>, _: Read) -> Result<(), Problem> {
        bug.strike("observe");
        Ok(())
    }

    fn plan(&self, bug: &Bug, _: Option<&()>, (): &()) -> Result<Plan<Bug, Report>, Problem> {
        bug.strike("plan");
        if bug.0 == "apply" {
            return Ok(Plan::of(vec![bug.clone()]));
        }
        let entry = LoadBalancerIngress { hostname: Some("lb.example.com".into()), ..Default::default() };
        Ok(Plan { report: Report { ingress: Some(vec![entry]), ..Report::default() }, ..Plan::default() })
    }

    async fn apply(&self, bug: &Bug) -> Result<(), Problem> {
        bug.strike("apply");
        Ok(())
    }
}
