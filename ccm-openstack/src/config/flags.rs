//! The settings that are not in `cloud.conf`.

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// Put before our own name in the User-Agent header; may be repeated
    #[arg(long, value_name = "TEXT", help_heading = "OpenStack")]
    pub(crate) user_agent: Vec<String>,
}

/// Only the Go controller's own spelling counts: a provider ID is for ever, and Cluster API compares them.
pub(crate) fn regional() -> bool {
    let value = std::env::var("OS_CCM_REGIONAL").unwrap_or_default();
    if !matches!(value.as_str(), "" | "true" | "false") {
        tracing::warn!("OS_CCM_REGIONAL is {value:?}, which counts as false: only exactly true turns it on");
    }
    value == "true"
}
