//! A runtime for Kubernetes cloud controllers.
//!
//! The runtime owns watches, queues, retries, finalizers, status, Events, leader election, metrics and the
//! command line. A provider knows its cloud and little else.
//!
//! # Adding a cloud
//!
//! A cloud is a crate of its own, and needs no edit here. `examples/address_pool.rs` is a whole one.
//!
//! 1. Implement [`Provider`]: read the configuration, check the credentials, and register with the
//!    [`Runtime`]. `main` is then [`main::<YourProvider>()`](main).
//! 2. For Services, implement [`service::LoadBalancers`]. `parse` says what is wanted, `observe` what exists,
//!    and `plan` lists the [`Step`]s between the two; only `observe` and `apply` do I/O. The daemon, its log
//!    and the `plan` command all use those steps.
//! 3. For Nodes, implement [`node::Instances`], and for pod routes, [`route::Routes`].
//! 4. For anything else, implement [`Reconciler`] and register it with [`Runtime::controller`].
//! 5. Send each cloud write while holding a permit of the [`Fence`], so that a replica which has lost its
//!    Lease changes nothing.
//!
//! Failures are [`Problem`]s, whose variant says whether to wait, look again, retry or tell the user.

mod api;
mod cli;
mod commands;
mod config;
mod election;
mod engine;
mod events;
mod fence;
mod identity;
mod lanes;
pub mod limits;
mod logging;
pub mod metrics;
pub mod node;
mod problem;
mod provider;
mod reference;
mod retry;
pub mod route;
mod runtime;
mod secret;
mod serve;
pub mod service;
mod standing;
pub mod text;
mod watch;

pub use commands::main;
pub use config::{Mistakes, Profile, Settings, controllers};
pub use engine::{Cause, Effect, Outcome, Plan, Read, Reconciler, Schedule, Standalone, Step, Trigger};
pub use events::Event;
pub use fence::{Fence, WritePermit};
pub use lanes::Lanes;
pub use metrics::register as register_metric;
pub use problem::{Notice, Problem, Subject, reason};
pub use provider::{NoFlags, Provider};
pub use reference::{Annotation, Reference};
pub use retry::Backoff;
pub use runtime::Runtime;
pub use secret::Secret;
pub use serve::ListenAddress;
pub use standing::Standing;
pub use watch::{Store, Watched};
