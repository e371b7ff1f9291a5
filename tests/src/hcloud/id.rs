//! How objects are told apart.

/// The ID of any object in the cloud.
pub type Id = u64;
