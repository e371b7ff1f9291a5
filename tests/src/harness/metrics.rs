//! Reading Prometheus' text format.

use std::fmt;

/// One scrape of `/metrics`. Prints as the text that was served.
#[derive(Clone, Debug)]
pub struct Metrics(pub(super) String);

impl Metrics {
    /// The sum of the series called `name` that carry all of `labels`; `None` if there is none.
    pub fn get(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        self.0
            .lines()
            .filter_map(|line| line.strip_prefix(name)?.rsplit_once(' '))
            .filter(|(set, _)| set.is_empty() || set.starts_with('{'))
            .filter(|(set, _)| labels.iter().all(|(key, value)| has_label(set, key, value)))
            .filter_map(|(_, value)| value.parse::<f64>().ok())
            .reduce(|sum, value| sum + value)
    }

    /// [`Metrics::get`] for counters, which are absent until they first count.
    pub fn count(&self, name: &str, labels: &[(&str, &str)]) -> u64 {
        self.get(name, labels).unwrap_or_default() as u64
    }
}

fn has_label(set: &str, key: &str, value: &str) -> bool {
    ['{', ','].iter().any(|before| set.contains(&format!("{before}{key}={value:?}")))
}

impl fmt::Display for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn series_are_selected_by_whole_name_and_whole_label() {
        let text = "# TYPE up gauge\nup 1\nup_total 7\nq{name=\"a b\",x=\"1\"} 2\nq{hostname=\"a b\"} 4\n";
        let metrics = Metrics(text.into());
        assert_eq!(metrics.get("up", &[]), Some(1.0));
        assert_eq!(metrics.get("q", &[]), Some(6.0));
        assert_eq!(metrics.get("q", &[("name", "a b")]), Some(2.0));
        assert_eq!(metrics.get("q", &[("name", "a")]), None);
    }
}
