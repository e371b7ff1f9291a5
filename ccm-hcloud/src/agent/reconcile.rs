//! Observing, planning and applying, until the Node is as wanted.

use std::{
    collections::BTreeSet,
    net::IpAddr,
    time::{Duration, Instant},
};

use tokio::time::sleep;

use super::{
    host::Host,
    item::Item,
    kernel,
    plan::{self, Step},
    retention::Retention,
};

/// The pair, the items and the kernel's local routes take a round each. The rest allow for another agent's work.
const ROUNDS: u32 = 6;
/// The kernel adds an IPv6 address's local route a moment after the address.
const BETWEEN_ROUNDS: Duration = Duration::from_millis(20);

pub(super) struct Reconciler {
    interface: Option<String>,
    retention: Retention,
    /// Those of the last pass, so that each is logged once.
    warnings: BTreeSet<String>,
}

impl Reconciler {
    pub(super) fn new(interface: Option<String>) -> Self {
        Self { interface, retention: Retention::default(), warnings: BTreeSet::new() }
    }

    /// Returns whether the Node is now as wanted.
    pub(super) async fn pass(&mut self, published: BTreeSet<IpAddr>, is_watching: bool) -> bool {
        let outcome = self.converge(published, is_watching).await;
        let has_converged = outcome.is_ok();
        let warnings = outcome.unwrap_or_else(|failure| [failure].into());
        warnings.difference(&self.warnings).for_each(|warning| tracing::warn!("{warning}"));
        self.warnings = warnings;
        has_converged
    }

    /// Returns the last plan's warnings.
    async fn converge(
        &mut self,
        published: BTreeSet<IpAddr>,
        is_watching: bool,
    ) -> Result<BTreeSet<String>, String> {
        let mut host = observe()?;
        let wanted = self.retention.wanted(published, &host.floating_ips(), is_watching, Instant::now());
        let mut round = 0;
        loop {
            let plan = plan::plan(&host, &wanted, self.interface.as_deref())?;
            match plan.steps.first() {
                None => return Ok(plan.warnings),
                Some(step) if round == ROUNDS => {
                    return Err(format!(
                        "cannot {step}: something else on this Node undoes it, or is in its way"
                    ));
                }
                Some(_) => apply(&plan.steps)?,
            }
            sleep(BETWEEN_ROUNDS).await;
            host = observe()?;
            round += 1;
        }
    }
}

pub(super) fn clean_up() -> Result<(), String> {
    apply(&plan::clean_up(&observe()?))?;
    tracing::info!("nothing of the agent's is left on this Node");
    Ok(())
}

fn observe() -> Result<Host, String> {
    kernel::observe().map_err(|error| kernel::failure("read the Node's network", &error))
}

/// Goes on after a failure, so that one address or family does not hold up another. Returns the first.
fn apply(steps: &[Step]) -> Result<(), String> {
    let (mut outcome, mut is_guarded) = (Ok(()), true);
    for step in steps {
        if !is_guarded && matches!(step, Step::Add(Item::Address { .. })) {
            continue;
        }
        match kernel::apply(step) {
            Ok(kernel::Applied::Now) => tracing::info!("done: {step}"),
            Ok(kernel::Applied::Already) => {}
            Err(error) => {
                is_guarded &= !matches!(step, Step::ReplaceTables(_));
                outcome = outcome.and(Err(kernel::failure(step, &error)));
            }
        }
    }
    outcome
}
