//! The provider's metrics, under hcloud-cloud-controller-manager's names where it has them.

use std::sync::LazyLock;

use ccm_core::register_metric;
use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, IntGauge, IntGaugeVec, Opts, core::Collector};

fn counters(name: &str, help: &str, labels: &[&str]) -> IntCounterVec {
    register_metric(IntCounterVec::new(Opts::new(name, help), labels))
}

fn gauge(name: &str, help: &str) -> IntGauge {
    register_metric(IntGauge::new(name, help))
}

pub(crate) static REQUESTS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counters("hcloud_api_requests_total", "Requests to the Cloud API.", &["code", "method", "api_endpoint"])
});
pub(crate) static DURATION: LazyLock<HistogramVec> = LazyLock::new(|| {
    let options =
        HistogramOpts::new("hcloud_api_request_duration_seconds", "How long the Cloud API took to answer.");
    register_metric(HistogramVec::new(options, &["method"]))
});
pub(crate) static IN_FLIGHT: LazyLock<IntGauge> = LazyLock::new(|| {
    gauge("hcloud_api_in_flight_requests", "Requests that the Cloud API has yet to answer.")
});
pub(crate) static RATE_LIMIT: LazyLock<IntGauge> =
    LazyLock::new(|| gauge("ccm_hcloud_rate_limit", "The requests an hour that the project may make."));
pub(crate) static RATE_LIMIT_REMAINING: LazyLock<IntGauge> = LazyLock::new(|| {
    gauge("ccm_hcloud_rate_limit_remaining", "What the last reply said was left of the rate limit.")
});
pub(crate) static TOKEN_REJECTED: LazyLock<IntGauge> = LazyLock::new(|| {
    gauge("ccm_hcloud_token_rejected", "Whether HCLOUD_TOKEN_FILE holds a token that is not in use.")
});
pub(crate) static ROBOT_REQUESTS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counters("ccm_hcloud_robot_requests_total", "Requests to Robot.", &["code", "api_endpoint"])
});
pub(crate) static HEALTHY_TARGETS: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    let options = Opts::new("ccm_hcloud_healthy_targets", "The targets that pass a port's health check.");
    register_metric(IntGaugeVec::new(options, &["namespace", "service", "port"]))
});

static OPERATIONS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counters(
        "cloud_controller_manager_operations_total",
        "Looks at the cloud and route changes, under the Go controller's names.",
        &["op"],
    )
});
const CACHE_LABELS: [&str; 3] = ["subsystem", "mode", "result"];
pub(crate) static SERVER_CACHE: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counters("cloud_controller_manager_server_cache_requests_total", "Lookups of servers.", &CACHE_LABELS)
});
pub(crate) static TYPE_CACHE: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let name = "cloud_controller_manager_load_balancer_type_cache_requests_total";
    counters(name, "Lookups of load balancer types.", &CACHE_LABELS)
});

pub(crate) fn all() -> [&'static dyn Collector; 11] {
    [
        &*REQUESTS,
        &*DURATION,
        &*IN_FLIGHT,
        &*RATE_LIMIT,
        &*RATE_LIMIT_REMAINING,
        &*TOKEN_REJECTED,
        &*ROBOT_REQUESTS,
        &*HEALTHY_TARGETS,
        &*OPERATIONS,
        &*SERVER_CACHE,
        &*TYPE_CACHE,
    ]
}

/// Registers the gauges that are served before anything sets them.
pub(crate) fn register_all() {
    LazyLock::force(&TOKEN_REJECTED);
}

/// Counts an operation under the name of the Go function that did the same.
pub(crate) fn operation(name: &str) {
    OPERATIONS.with_label_values(&[name]).inc();
}
