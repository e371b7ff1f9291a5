//! Kubernetes cloud controller for Hetzner Cloud.

fn main() {}
