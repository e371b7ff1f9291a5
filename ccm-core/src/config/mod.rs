//! What a daemon has been told: the common flags, checked, and the defaults that its provider gives them.

pub mod controllers;
mod flags;
mod mistakes;
mod profile;
mod purpose;
mod secure;
mod settings;

pub(crate) use flags::{Flags, object_name};
pub use mistakes::Mistakes;
pub use profile::Profile;
pub(crate) use purpose::{Purpose, Uninstall};
pub use settings::Settings;
pub(crate) use settings::class_hash;
