//! A runtime for Kubernetes cloud controllers.
