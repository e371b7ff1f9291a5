//! The taints that mark a Node as going.

use std::str::FromStr;

use k8s_openapi::api::core::v1::Node;

use super::fields::has_taint;
use crate::text;

/// The cluster autoscaler's, and Karpenter's since and before its version 1.
pub(crate) const DEFAULT_DRAIN_TAINTS: &str =
    "ToBeDeletedByClusterAutoscaler,karpenter.sh/disrupted,karpenter.sh/disruption";

/// `--drain-taints`.
#[derive(Clone, Debug)]
pub struct DrainTaints(Vec<String>);

impl DrainTaints {
    /// Whether the Node is about to be removed.
    pub fn mark(&self, node: &Node) -> bool {
        self.0.iter().any(|key| has_taint(node, key))
    }
}

impl Default for DrainTaints {
    fn default() -> Self {
        Self(text::list(DEFAULT_DRAIN_TAINTS).map(String::from).collect())
    }
}

impl FromStr for DrainTaints {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let key = |key: &str| match text::is_label_key(key) {
            true => Ok(key.to_owned()),
            false => Err(format!("{key:?} must be a taint's key alone, such as karpenter.sh/disrupted")),
        };
        text::list(list).map(key).collect::<Result<_, _>>().map(Self)
    }
}
