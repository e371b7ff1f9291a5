//! The provider's metrics.

use ccm_core::metrics::{gauge, gauges};
use prometheus::{IntGauge, IntGaugeVec};

ccm_core::metrics! {
    OVN_CONNECTED: IntGauge =
        gauge("ccm_microshift_ovn_connected", "Whether OVN's northbound database is being watched.");
    OVN_MISSING: IntGaugeVec = gauges(
        "ccm_microshift_ovn_missing_vips",
        "Published pairs of address and port that OVN lacks; absent while its database is away.",
        &["namespace", "service"],
    );
}
