//! The Go controller's metrics of its calls on load balancers.

use std::{sync::LazyLock, time::Duration};

use ccm_core::{register_metric, service::Work};
use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, Opts, core::Collector};

const LABELS: &[&str] = &["operation"];

static DURATION: LazyLock<HistogramVec> = LazyLock::new(|| {
    let name = "cloudprovider_openstack_reconcile_duration_seconds";
    let buckets = vec![
        0.01, 0.05, 0.1, 0.5, 1.0, 2.5, 5.0, 7.5, 10.0, 12.5, 15.0, 17.5, 20.0, 22.5, 25.0, 27.5, 30.0, 50.0,
        75.0, 100.0, 1000.0,
    ];
    let opts = HistogramOpts::new(name, "How long passes over a Service took.").buckets(buckets);
    register_metric(HistogramVec::new(opts, LABELS))
});
static TOTAL: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counters(
        "cloudprovider_openstack_reconcile_total",
        "Passes over a Service that changed something or failed.",
    )
});
static ERRORS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counters("cloudprovider_openstack_reconcile_errors_total", "Passes over a Service that failed.")
});

fn counters(name: &str, help: &str) -> IntCounterVec {
    register_metric(IntCounterVec::new(Opts::new(name, help), LABELS))
}

pub(super) fn all() -> [&'static dyn Collector; 3] {
    [&*TOTAL, &*ERRORS, &*DURATION]
}

pub(super) fn passed(work: Work, elapsed: Duration, failed: bool) {
    let operation = [match work {
        Work::Ensure => "loadbalancer_ensure",
        Work::Update => "loadbalancer_update",
        Work::Delete => "loadbalancer_delete",
    }];
    DURATION.with_label_values(&operation).observe(elapsed.as_secs_f64());
    TOTAL.with_label_values(&operation).inc();
    ERRORS.with_label_values(&operation).inc_by(failed.into());
}
