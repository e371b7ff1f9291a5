//! Serving, planning or uninstalling.

/// What the process was started for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Purpose {
    Serve,
    Plan,
    Uninstall { delete: bool },
}

impl Purpose {
    pub(crate) fn is_uninstall(self) -> bool {
        matches!(self, Self::Uninstall { .. })
    }
}
