//! Each of these adds a metric to those that `/metrics` serves, and panics if its name or labels are invalid or
//! taken, which no input can cause.

use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, IntGauge, IntGaugeVec, Opts, core::Collector};

/// Declares statics that are registered when they are first used, and `all()`, which lists them for
/// [`Reference::metrics`](crate::Reference::metrics). The crate must depend on `prometheus`.
#[macro_export]
macro_rules! metrics {
    ($($name:ident: $type:ty = $make:expr;)*) => {
        $(pub(crate) static $name: ::std::sync::LazyLock<$type> = ::std::sync::LazyLock::new(|| $make);)*

        pub(crate) fn all() -> Vec<&'static dyn ::prometheus::core::Collector> {
            vec![$(&*$name),*]
        }
    };
}

/// Serves a metric of any kind.
pub(super) fn register<M: Collector + Clone + 'static>(metric: prometheus::Result<M>) -> M {
    let metric = metric.expect("a metric's name and labels are valid");
    prometheus::register(Box::new(metric.clone())).expect("a metric is registered once");
    metric
}

/// Serves a counter with labels.
pub fn counters(name: &str, help: &str, labels: &[&str]) -> IntCounterVec {
    register(IntCounterVec::new(Opts::new(name, help), labels))
}

/// Serves a gauge with no label.
pub fn gauge(name: &str, help: &str) -> IntGauge {
    register(IntGauge::new(name, help))
}

/// Serves a gauge with labels.
pub fn gauges(name: &str, help: &str, labels: &[&str]) -> IntGaugeVec {
    register(IntGaugeVec::new(Opts::new(name, help), labels))
}

/// Serves a histogram with labels.
pub fn histograms(name: &str, help: &str, labels: &[&str], buckets: &[f64]) -> HistogramVec {
    register(HistogramVec::new(HistogramOpts::new(name, help).buckets(buckets.to_vec()), labels))
}
