//! A Floating IP in place of a load balancer.
//!
//! Two controllers share the work. A Service's pass makes, claims, publishes and releases its addresses. The
//! [`holder`] controller keeps each published address on a Node, in a queue of its own, so that no failover waits
//! behind a slow load balancer.

mod claim;
mod either_step;
mod health;
mod holder;
mod leftovers;
mod observe;
mod plan;
mod ports;
mod release;
mod request;
mod select;
mod services;
mod step;
mod wanted;

use std::sync::Arc;

use ccm_core::{Problem, Runtime, controllers};
use holder::Holders;
pub(super) use leftovers::as_swept;
pub(crate) use request::handover_warning;
pub(super) use request::{FLOATING_IP, Managed, Request, is_asked_by};
use services::Services;

use super::Balancers;

/// Gives each Service a load balancer or Floating IPs.
pub(crate) async fn serve(runtime: &mut Runtime, balancers: Balancers) -> Result<(), Problem> {
    if runtime.settings().runs(controllers::SERVICE) {
        let balancers = Arc::new(balancers);
        let holders = Holders::start(runtime, balancers.clone()).await?;
        runtime.services(Services::new(balancers, holders));
    }
    Ok(())
}
