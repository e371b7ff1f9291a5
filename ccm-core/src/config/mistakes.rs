//! Collecting what is wrong with a configuration.

use std::fmt;

/// All that is wrong with the flags, variables and files, so that one message can name it.
#[derive(Debug, Default)]
pub struct Mistakes(pub(crate) Vec<String>);

impl Mistakes {
    /// Notes one mistake. Name the setting, and never a secret's value.
    pub fn add(&mut self, mistake: impl Into<String>) {
        self.0.push(mistake.into());
    }

    /// Whether nothing is wrong so far.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl fmt::Display for Mistakes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0[..] {
            [one] => f.write_str(one),
            all => {
                write!(f, "{} things are wrong:", all.len())?;
                all.iter().try_for_each(|mistake| write!(f, "\n  - {mistake}"))
            }
        }
    }
}
