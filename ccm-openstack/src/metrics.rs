//! The provider's metrics, under openstack-cloud-controller-manager's names where it has them.

use std::time::Duration;

use ccm_core::{
    metrics::{counters, gauge, gauges, histograms},
    service::Work,
};
use prometheus::{DEFAULT_BUCKETS, HistogramVec, IntCounterVec, IntGauge, IntGaugeVec};

const PASS_BUCKETS: &[f64] = &[
    0.01, 0.05, 0.1, 0.5, 1.0, 2.5, 5.0, 7.5, 10.0, 12.5, 15.0, 17.5, 20.0, 22.5, 25.0, 27.5, 30.0, 50.0,
    75.0, 100.0, 1000.0,
];

ccm_core::metrics! {
    PASSES: IntCounterVec = counters(
        "cloudprovider_openstack_reconcile_total",
        "Passes over a Service that changed something or failed.",
        &["operation"],
    );
    PASS_ERRORS: IntCounterVec = counters(
        "cloudprovider_openstack_reconcile_errors_total",
        "Passes over a Service that failed.",
        &["operation"],
    );
    PASS_DURATION: HistogramVec = histograms(
        "cloudprovider_openstack_reconcile_duration_seconds",
        "How long passes over a Service took.",
        &["operation"],
        PASS_BUCKETS,
    );
    SERVICE_PORT_DOWN: IntGaugeVec = gauges(
        "ccm_openstack_port_down",
        "Whether every member behind a Service's port fails its health monitor.",
        &["namespace", "service", "port"],
    );
    ACCEPTED: IntGauge = gauge("ccm_config_accepted", "Whether the files on disk are the ones in force.");

    DURATION: HistogramVec = histograms(
        "openstack_api_request_duration_seconds",
        "How long OpenStack took to answer.",
        &["request"],
        DEFAULT_BUCKETS,
    );
    REQUESTS: IntCounterVec = counters("openstack_api_requests_total", "Requests to OpenStack.", &["request"]);
    ERRORS: IntCounterVec =
        counters("openstack_api_request_errors_total", "Requests to OpenStack that failed.", &["request"]);

    INFO: IntGaugeVec = gauges(
        "ccm_node_load_balancer_info",
        "The addresses and the provisioning status of each load balancer.",
        &["name", "id", "provider", "state", "vip", "floating_ip"],
    );
    MEMBERS: IntGaugeVec =
        gauges("ccm_node_load_balancer_members", "How many members each port has.", &["name", "port"]);
    PORT_DOWN: IntGaugeVec = gauges(
        "ccm_node_load_balancer_port_down",
        "Whether every member of a port fails its health monitor.",
        &["name", "port"],
    );
    READY: IntGaugeVec =
        gauges("ccm_node_load_balancer_ready", "Whether the last pass found it as it should be.", &["name"]);
    PAUSED: IntGaugeVec = gauges("ccm_node_load_balancer_paused", "Whether it is paused.", &["name"]);
}

/// Counts a pass over a Service under the name of the Go function that did the same.
pub(crate) fn passed(work: Work, elapsed: Duration, failed: bool) {
    let operation = [match work {
        Work::Ensure => "loadbalancer_ensure",
        Work::Update => "loadbalancer_update",
        Work::Delete => "loadbalancer_delete",
    }];
    PASS_DURATION.with_label_values(&operation).observe(elapsed.as_secs_f64());
    PASSES.with_label_values(&operation).inc();
    PASS_ERRORS.with_label_values(&operation).inc_by(failed.into());
}
