//! Declaring metrics, and the runtime's own. Where the Go controllers have one with the same meaning, it keeps their
//! name.

mod declare;
mod ports;

use declare::register;
pub use declare::{counters, gauge, gauges, histograms};
pub use ports::PortSeries;
use prometheus::{
    GaugeVec, Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGaugeVec, Opts,
    exponential_buckets,
};

use crate::{Problem, reason};

fn queue_seconds(name: &str, help: &str) -> GaugeVec {
    register(GaugeVec::new(Opts::new(name, help), &["name"]))
}

fn spread(name: &str, help: &str, first: f64, factor: f64, count: usize) -> HistogramOpts {
    HistogramOpts::new(name, help).buckets(exponential_buckets(first, factor, count).unwrap_or_default())
}

fn queue_histogram(name: &str, help: &str) -> HistogramVec {
    register(HistogramVec::new(spread(name, help, 1e-8, 10.0, 12), &["name"]))
}

fn node_histogram(name: &str, help: &str) -> Histogram {
    register(Histogram::with_opts(spread(name, help, 1.0, 4.0, 6)))
}

/// Registers every metric, so that a counter is served before its first increment.
pub(crate) fn register_all() {
    all();
    for alerted in [reason::CREDENTIALS_REFUSED, reason::RATE_LIMITED] {
        FAILURES.with_label_values(&[alerted.as_str()]);
    }
}

pub(crate) fn count_failure(problem: &Problem) {
    FAILURES.with_label_values(&[problem.notice().reason.as_str()]).inc();
}

crate::metrics! {
    BUILD: IntGaugeVec = gauges("ccm_build_info", "The daemon and its version.", &["daemon", "version"]);
    LEADER: IntGaugeVec =
        gauges("leader_election_master_status", "Whether this replica holds the Lease.", &["name"]);
    RUNNING: IntGaugeVec =
        gauges("running_managed_controllers", "The controllers that are running.", &["name", "manager"]);

    PASSES: IntCounterVec =
        counters("ccm_passes_total", "Passes, by result: done, wait, retry or fix.", &["controller", "result"]);
    FAILURES: IntCounterVec =
        counters("ccm_failures_total", "Failed passes, resyncs and starts, by the condition's reason.", &["reason"]);
    RESYNCS: IntCounterVec =
        counters("ccm_resyncs_total", "Periodic comparisons of cloud and cluster.", &["controller"]);
    RESYNC_ERRORS: IntCounterVec =
        counters("ccm_resync_errors_total", "Resyncs that could not read the cloud.", &["controller"]);
    REPAIRS: IntCounterVec =
        counters("ccm_drift_repairs_total", "Passes that undid a change made elsewhere.", &["controller"]);
    WATCH_ERRORS: IntCounterVec =
        counters("ccm_watch_errors_total", "Failures to list or watch; until they end, the cache is old.", &["resource"]);
    LOG_LINES_LOST: IntCounter = register(IntCounter::new(
        "ccm_log_lines_lost_total",
        "Log lines that were dropped, since standard error was not being read or could not be written.",
    ));
    SERVICE_READY: IntGaugeVec =
        gauges("ccm_service_ready", "Whether LoadBalancerReady is True.", &["namespace", "service"]);
    SERVICE_DEGRADED: IntGaugeVec =
        gauges("ccm_service_degraded", "Whether LoadBalancerDegraded is True.", &["namespace", "service"]);
    SERVICE_HEALTHY: IntGaugeVec = gauges(
        "ccm_service_healthy",
        "Whether every port has a healthy backend. Absent while LoadBalancerHealthy is Unknown.",
        &["namespace", "service"],
    );
    LEFTOVERS: IntGaugeVec = gauges(
        "ccm_leftovers",
        "Cloud objects with this cluster's mark and no Service, by whether they were kept on purpose.",
        &["kept"],
    );
    SERVICE_PAUSED: IntGaugeVec =
        gauges("ccm_service_paused", "Present while the Service is paused.", &["namespace", "service"]);
    NODE_UNINITIALIZED: IntGaugeVec =
        gauges("ccm_node_uninitialized", "Present while the Node has the uninitialized taint.", &["node"]);

    QUEUE_DEPTH: IntGaugeVec = gauges("workqueue_depth", "Objects that wait for a pass.", &["name"]);
    QUEUE_ADDS: IntCounterVec = counters("workqueue_adds_total", "Objects queued.", &["name"]);
    QUEUE_RETRIES: IntCounterVec = counters("workqueue_retries_total", "Retries scheduled.", &["name"]);
    QUEUE_WAIT: HistogramVec =
        queue_histogram("workqueue_queue_duration_seconds", "How long objects waited for a pass.");
    QUEUE_WORK: HistogramVec = queue_histogram("workqueue_work_duration_seconds", "How long passes took.");
    QUEUE_UNFINISHED: GaugeVec =
        queue_seconds("workqueue_unfinished_work_seconds", "The ages of the running passes, added up.");
    QUEUE_LONGEST: GaugeVec =
        queue_seconds("workqueue_longest_running_processor_seconds", "The age of the oldest running pass.");

    HOST_UPDATES: IntCounter = register(IntCounter::new(
        "service_controller_loadbalancer_sync_total",
        "Load balancers updated because Nodes changed.",
    ));
    HOST_UPDATE_ERRORS: IntCounter = register(IntCounter::new(
        "service_controller_nodesync_error_total",
        "Failures to update a load balancer after Nodes changed.",
    ));
    HOST_UPDATE_LATENCY: Histogram = register(Histogram::with_opts(spread(
        "service_controller_update_loadbalancer_host_latency_seconds",
        "How long it took to update a load balancer after Nodes changed.",
        1.0, 2.0, 15,
    )));
    TAINT_REMOVAL_DELAY: Histogram = node_histogram(
        "node_controller_cloud_provider_taint_removal_delay_seconds",
        "Time from a Node's creation to the removal of its uninitialized taint.",
    );
    INITIAL_SYNC_DELAY: Histogram = node_histogram(
        "node_controller_initial_node_sync_delay_seconds",
        "Time from a Node's creation to the end of its initialisation.",
    );

    ROUTE_SYNCS: IntCounter =
        register(IntCounter::new("route_controller_route_sync_total", "Passes over the routes."));

    API_REQUESTS: IntCounterVec =
        counters("rest_client_requests_total", "Requests to Kubernetes.", &["code", "method", "host"]);
    API_DURATION: HistogramVec = histograms(
        "rest_client_request_duration_seconds",
        "How long Kubernetes took to answer.",
        &["verb", "host"],
        &[0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 15.0, 30.0, 60.0],
    );
}
