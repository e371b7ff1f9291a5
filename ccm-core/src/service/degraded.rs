//! Saying on a Service that it is served with less than it asks for.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
};

use super::Report;
use crate::{Notice, Plan, Reason, reason, text};

/// The condition that is True while a Service is served with less than it asks for, and absent otherwise.
pub const DEGRADED: &str = "LoadBalancerDegraded";

/// The Warning for an annotation, or a field of the spec, that has no effect.
pub fn ignored(setting: impl Display, why: impl Display) -> Notice {
    Notice::new(reason::SETTING_IGNORED, format!("{setting} is ignored: {why}"))
}

/// Sums up the plan's Warnings of these reasons in the condition, unless the provider has set that itself.
pub(super) fn report<S>(plan: &mut Plan<S, Report>, reasons: &[Reason]) {
    let always = [reason::SETTING_IGNORED, reason::MISSING_RIGHT, reason::NO_POD_ON_SELECTED_NODES];
    let degrades = |notice: &&Notice| always.contains(&notice.reason) || reasons.contains(&notice.reason);
    let mut causes = Vec::new();
    let mut left_out = BTreeMap::<_, BTreeSet<_>>::new();
    for notice in plan.notices.iter().filter(degrades) {
        match notice.subject.as_deref() {
            None => causes.push(notice.clone()),
            Some(node) if node.kind == "Node" && notice.reason != reason::SETTING_IGNORED => {
                left_out.entry(notice.reason).or_default().insert(&node.name);
            }
            Some(_) => {}
        }
    }
    causes.extend(left_out.into_iter().map(|(reason, nodes)| {
        Notice::new(
            reason,
            format!("Nodes are left out, and their Warnings say why: {}", text::some_of(nodes)),
        )
    }));
    if let Some(first) = causes.first()
        && plan.report.conditions.iter().all(|(type_, _)| *type_ != DEGRADED)
    {
        let messages: Vec<_> = causes.iter().map(|cause| cause.message.as_str()).collect();
        plan.report.conditions.push((DEGRADED, Notice::new(first.reason, messages.join("; "))));
    }
}
