//! The provider's metrics, under hcloud-cloud-controller-manager's names where it has them.

use std::sync::LazyLock;

use ccm_core::metrics::{counters, gauge, gauges, histograms};
use prometheus::{DEFAULT_BUCKETS, HistogramVec, IntCounterVec, IntGauge, IntGaugeVec};

const CACHE_LABELS: &[&str] = &["subsystem", "mode", "result"];
const ADDRESS_LABELS: &[&str] = &["namespace", "service", "address"];

ccm_core::metrics! {
    REQUESTS: IntCounterVec =
        counters("hcloud_api_requests_total", "Requests to the Cloud API.", &["code", "method", "api_endpoint"]);
    DURATION: HistogramVec = histograms(
        "hcloud_api_request_duration_seconds",
        "How long the Cloud API took to answer.",
        &["method"],
        DEFAULT_BUCKETS,
    );
    IN_FLIGHT: IntGauge = gauge("hcloud_api_in_flight_requests", "Requests that the Cloud API has yet to answer.");
    RATE_LIMIT: IntGauge = gauge("ccm_hcloud_rate_limit", "The requests an hour that the project may make, actions aside.");
    RATE_LIMIT_REMAINING: IntGauge =
        gauge("ccm_hcloud_rate_limit_remaining", "What the last reply said was left of the rate limit.");
    ACTION_RATE_LIMIT: IntGauge =
        gauge("ccm_hcloud_action_rate_limit", "The requests an hour that may start an action or ask after one.");
    ACTION_RATE_LIMIT_REMAINING: IntGauge =
        gauge("ccm_hcloud_action_rate_limit_remaining", "What the last reply said was left of that limit.");
    TOKEN_REJECTED: IntGauge =
        gauge("ccm_hcloud_token_rejected", "Whether HCLOUD_TOKEN_FILE holds a token that is not in use.");
    ROBOT_REQUESTS: IntCounterVec =
        counters("ccm_hcloud_robot_requests_total", "Requests to Robot.", &["code", "api_endpoint"]);
    HEALTHY_TARGETS: IntGaugeVec = gauges(
        "ccm_hcloud_healthy_targets",
        "The targets that pass a port's health check.",
        &["namespace", "service", "port"],
    );
    FLOATING_IP_MOVES: IntCounterVec =
        counters("ccm_hcloud_floating_ip_moves_total", "Assignments of Floating IPs, by what called for them.", &["cause"]);
    FLOATING_IP_STANDBYS: IntGaugeVec = gauges(
        "ccm_hcloud_floating_ip_standbys",
        "The Nodes that could take a Floating IP over from its holder.",
        ADDRESS_LABELS,
    );
    FLOATING_IP_HOLDER_ANSWERS: IntGaugeVec = gauges(
        "ccm_hcloud_floating_ip_holder_answers",
        "Whether the Node that holds a Floating IP answers our probes.",
        ADDRESS_LABELS,
    );

    OPERATIONS: IntCounterVec = counters(
        "cloud_controller_manager_operations_total",
        "Looks at the cloud and route changes, under the Go controller's names.",
        &["op"],
    );
    SERVER_CACHE: IntCounterVec =
        counters("cloud_controller_manager_server_cache_requests_total", "Lookups of servers.", CACHE_LABELS);
    TYPE_CACHE: IntCounterVec = counters(
        "cloud_controller_manager_load_balancer_type_cache_requests_total",
        "Lookups of load balancer types.",
        CACHE_LABELS,
    );
}

/// Registers the gauges that are served before anything sets them.
pub(crate) fn register_all() {
    LazyLock::force(&TOKEN_REJECTED);
}

/// Counts an operation under the name of the Go function that did the same.
pub(crate) fn operation(name: &str) {
    OPERATIONS.with_label_values(&[name]).inc();
}
