//! A simulated Hetzner: the Cloud API, Robot and the metadata service, with state, limits and faults.
//!
//! It refuses what Hetzner's documentation says the cloud refuses. Where that is silent, it takes the reading
//! that is harder on a client: a change shows only when its action ends, a new load balancer has no address until
//! then, and a resource is locked for as long as an action runs on it. It sends no `Link` header, since Hetzner ends
//! those in April 2027. Where the documentation and the live API disagree, it plays either [`Edition`].

mod actions;
mod bucket;
pub mod catalog;
mod change;
mod faults;
mod firewall;
mod floating_ip;
mod floating_ip_change;
#[cfg(test)]
mod floating_ip_tests;
mod floating_ip_writes;
mod id;
mod labels;
mod listener;
mod log;
mod model;
mod openapi;
mod overlay;
mod primary_ip;
mod probes;
mod reads;
mod reply;
mod robot;
mod routes;
mod running;
mod seed;
mod serve;
mod settings;
mod simulator;
mod state;
#[cfg(test)]
mod tests;
mod traffic;
mod wire;
mod world;
mod writes;

pub use faults::{Fault, Injection};
pub use firewall::Firewall;
pub use floating_ip::FloatingIp;
pub use id::Id;
pub use listener::{HealthCheck, Http, HttpCheck, Listener, Protocol};
pub use log::{Api, Assignment, Pattern, Request, Requests};
pub use model::{Algorithm, Certificate, Issuance, Labels, LoadBalancer, Network, Project, Server, Target};
pub use primary_ip::PrimaryIp;
pub use probes::Silence;
pub use robot::{Allowance, ROBOT_PASSWORD, ROBOT_USER, Robot, RobotServer};
pub use running::{EXCLUDED, with_pod_range, with_routes};
pub use seed::{SERVICE_UID_LABEL, default_name};
pub use settings::{Edition, Reassign, Settings};
pub use simulator::Simulator;
pub use world::{AMPLE_RATE_LIMIT, NETWORK, World, annotation, located_service, uid, with_robot};
