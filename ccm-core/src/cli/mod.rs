//! The command line: the Go controllers' syntax, and our commands.

mod action;
pub(crate) mod completions;
pub(crate) mod inherited;
mod legacy;
mod line;
pub(crate) mod reference;
mod syntax;
#[cfg(test)]
mod tests;

pub(crate) use action::{Action, Query};
pub(crate) use line::{own_command, parse};
