//! A runtime for Kubernetes cloud controllers.
//!
//! The runtime owns watches, queues, retries, finalizers, status, Events, leader election, metrics and the
//! command line. A provider knows its cloud and little else.
//!
//! A cloud is a crate of its own that implements [`Provider`]. `examples/address_pool.rs` is a whole one, and the
//! repository's `docs/providers.md` is the guide.
//!
//! Failures are [`Problem`]s, whose variant says whether to wait, plan again, retry or tell the user.

mod api;
mod cli;
mod cluster_id;
mod commands;
mod config;
mod distribution;
mod election;
mod engine;
mod events;
mod fence;
mod keyed_mutex;
pub mod limits;
mod logging;
pub mod metrics;
pub mod node;
mod node_agent;
pub mod output;
pub mod ports;
mod priority;
mod problem;
mod project;
mod provider;
pub mod reason;
mod reason_list;
mod reference;
mod retry;
mod rivals;
pub mod route;
mod runtime;
mod secret;
mod serve;
pub mod service;
pub mod sweep;
pub mod text;
pub mod tls;
mod watch;

pub use commands::main;
pub use config::{Mistakes, Profile, Settings, controllers};
pub use engine::{Cause, Effect, Outcome, Plan, Read, Reconciler, Schedule, Standalone, Step, Trigger};
pub use events::Event;
pub use fence::{Fence, WritePermit};
pub use keyed_mutex::KeyedMutex;
pub use node_agent::{NodeAgent, Wake};
pub use priority::Priority;
pub use problem::{Notice, Problem, Subject};
pub use project::{Evidence, Project};
pub use provider::{NoFlags, Provider};
pub use reason_list::{Reason, ReasonTable};
pub use reference::{Annotation, Reference};
pub use retry::Backoff;
pub use runtime::Runtime;
pub use secret::Secret;
pub use serve::ListenAddress;
pub use watch::{Store, Watched};
