//! Finding Nodes by label, so that a pass costs its own Nodes and not the whole cluster's.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use parking_lot::Mutex;

use crate::{Store, text::LabelSelector};

/// The names of the Nodes, by the value of one label.
type ByValue = HashMap<String, Vec<String>>;

#[derive(Clone)]
pub(crate) struct LabelIndex {
    nodes: Store<Node>,
    /// For the keys that were asked for since a label last changed.
    by_key: Arc<Mutex<HashMap<String, Arc<ByValue>>>>,
}

impl LabelIndex {
    pub(crate) fn new(nodes: Store<Node>) -> Self {
        let by_key = Arc::<Mutex<HashMap<_, _>>>::default();
        let outdated = by_key.clone();
        nodes.on_change(move |old, new| {
            if old.map(|node| node.labels()) != new.map(|node| node.labels()) {
                outdated.lock().clear();
            }
        });
        Self { nodes, by_key }
    }

    /// In the order of their names.
    pub(crate) fn select(&self, selector: &LabelSelector) -> Vec<Arc<Node>> {
        let matches = |node: &Node| selector.matches(node.labels());
        let Some((key, values)) = selector.required() else { return self.nodes.filter(matches) };
        let by_value = self.by_value(key);
        let names: BTreeSet<_> = values.iter().filter_map(|value| by_value.get(value)).flatten().collect();
        names.into_iter().filter_map(|name| self.nodes.get(None, name)).filter(|node| matches(node)).collect()
    }

    /// Sorted.
    pub(crate) fn values(&self, key: &str) -> Vec<String> {
        BTreeSet::from_iter(self.by_value(key).keys()).into_iter().cloned().collect()
    }

    /// In the order of their names.
    pub(crate) fn labelled(&self, key: &str, value: &str) -> Vec<Arc<Node>> {
        let by_value = self.by_value(key);
        by_value.get(value).into_iter().flatten().filter_map(|name| self.nodes.get(None, name)).collect()
    }

    fn by_value(&self, key: &str) -> Arc<ByValue> {
        let index = || {
            let mut by_value = ByValue::new();
            for node in self.nodes.all() {
                if let Some(value) = node.labels().get(key) {
                    by_value.entry(value.clone()).or_default().push(node.name_any());
                }
            }
            Arc::new(by_value)
        };
        self.by_key.lock().entry(key.into()).or_insert_with(index).clone()
    }
}
