//! A whole provider: each Service is lent one address of a range, and a directory stands in for the cloud.
//!
//! ```text
//! cargo run --example address_pool -- --kubeconfig FILE --ledger DIR --pool 192.0.2.0/28
//! ```

use std::{collections::BTreeMap, fmt, fs, io, net::IpAddr, path::PathBuf, process::ExitCode};

use ccm_core::{
    Effect, Mistakes, Plan, Problem, Profile, Provider, Read, Runtime, Settings, Step, reason,
    service::{LoadBalancers, Report},
};
use ipnet::IpNet;
use k8s_openapi::api::core::v1::{LoadBalancerIngress, Service};

fn main() -> ExitCode {
    ccm_core::main::<Flags>()
}

#[derive(Clone, clap::Args)]
struct Flags {
    /// The directory that holds one file per address in use
    #[arg(long, default_value = "ledger")]
    ledger: PathBuf,
    /// The addresses to lend
    #[arg(long, default_value = "192.0.2.0/28")]
    pool: IpNet,
}

impl Provider for Flags {
    const NAME: &str = "ccm-address-pool";
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    const ABOUT: &str = "Lends each Service of type LoadBalancer an address";
    type Flags = Self;

    fn configure(flags: Self, _: &Settings, mistakes: &mut Mistakes) -> Option<Self> {
        if !flags.ledger.is_dir() {
            mistakes.add(format!("--ledger {}: no such directory", flags.ledger.display()));
        }
        Some(flags)
    }

    fn profile(&self) -> Profile {
        let mut profile = Profile::new(Self::NAME);
        profile.lease = Self::NAME.into();
        profile
    }

    async fn start(&self, runtime: &mut Runtime) -> Result<(), Problem> {
        runtime.services(Pool(self.clone()));
        Ok(())
    }
}

struct Pool(Flags);

#[derive(Clone, PartialEq)]
enum Change {
    Lend(IpAddr, String),
    TakeBack(IpAddr),
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lend(address, _) => write!(f, "lend {address}"),
            Self::TakeBack(address) => write!(f, "take back {address}"),
        }
    }
}

impl Step for Change {
    fn effect(&self) -> Effect {
        if matches!(self, Self::TakeBack(_)) { Effect::ChangesAddress } else { Effect::Creates }
    }
}

impl LoadBalancers for Pool {
    /// The Service's UID.
    type Identity = String;
    type Wanted = ();
    /// Each address in use, with the UID of its holder.
    type Actual = BTreeMap<IpAddr, String>;
    type Step = Change;

    fn identify(&self, service: &Service) -> String {
        service.metadata.uid.clone().unwrap_or_default()
    }

    /// All Services draw on one pool, so they take turns.
    fn lane(&self, _: &String) -> Option<String> {
        Some("pool".into())
    }

    fn parse(&self, _: &Service) -> Result<(), Problem> {
        Ok(())
    }

    async fn observe(&self, _: &String, _: Option<&()>, _: Read) -> Result<Self::Actual, Problem> {
        let mut lent = BTreeMap::new();
        for file in fs::read_dir(&self.0.ledger).map_err(unavailable)? {
            let file = file.map_err(unavailable)?;
            if let Ok(address) = file.file_name().to_string_lossy().parse() {
                lent.insert(address, fs::read_to_string(file.path()).map_err(unavailable)?);
            }
        }
        Ok(lent)
    }

    fn plan(
        &self,
        uid: &String,
        want: Option<&()>,
        lent: &Self::Actual,
    ) -> Result<Plan<Change, Report>, Problem> {
        let held = lent.iter().find(|(_, holder)| *holder == uid).map(|(address, _)| *address);
        Ok(match (want, held) {
            (None, held) => Plan::of(held.map(Change::TakeBack).into_iter().collect()),
            (Some(()), None) => {
                let free = self.0.pool.hosts().find(|address| !lent.contains_key(address));
                let free = free.ok_or(Problem::fix("PoolExhausted", "no address is free: widen --pool"))?;
                Plan::of(vec![Change::Lend(free, uid.clone())])
            }
            (Some(()), Some(address)) => {
                let entry = LoadBalancerIngress { ip: Some(address.to_string()), ..Default::default() };
                Plan {
                    report: Report { ingress: Some(vec![entry]), ..Default::default() },
                    ..Plan::default()
                }
            }
        })
    }

    async fn apply(&self, change: &Change) -> Result<(), Problem> {
        let file = |address: &IpAddr| self.0.ledger.join(address.to_string());
        match change {
            Change::Lend(address, uid) => fs::write(file(address), uid).map_err(unavailable),
            Change::TakeBack(address) => fs::remove_file(file(address)).map_err(unavailable),
        }
    }
}

fn unavailable(error: io::Error) -> Problem {
    Problem::retry(reason::CLOUD_UNAVAILABLE, format!("cannot use the ledger: {error}"))
}
