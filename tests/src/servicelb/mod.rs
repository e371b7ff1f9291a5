//! A cluster for ccm-servicelb. The DaemonSet controller, the garbage collector and the scheduler are
//! Kubernetes' own; only the kubelets are played.

mod k3s;
mod kubelets;
mod world;

pub use k3s::{CLEANUP_FINALIZER, daemon_set_name, k3s_daemon_set, key};
pub use kubelets::{Conduct, Kubelets};
pub use world::World;
