//! A MicroShift host for tests: a network namespace, a stand-in for MicroShift's own controller, and OVN's
//! northbound database.

mod built_in;
pub mod doors;
mod namespace;
mod northbound;
mod world;

pub use built_in::BuiltIn;
pub use namespace::{Namespace, system_program};
pub use northbound::Northbound;
pub use world::{CLASS, NODE, NODE_IP, NODE_IPV6, ROUTER, World, dual_stack, ports_error, router};
