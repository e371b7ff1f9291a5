//! A local control plane, simulated clouds and what the black-box suite shares.

pub mod forward;
pub mod harness;
pub mod hcloud;
pub mod microshift;
pub mod openstack;
pub mod servicelb;
