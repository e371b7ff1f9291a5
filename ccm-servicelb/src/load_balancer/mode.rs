//! Whether a Service is served with pods or without.
//!
//! A Service that cannot have the mode that it asks for stays in the one that it has. A new one gets neither, since
//! the other mode may expose it more widely.

use ccm_core::{Notice, Problem, service, text};
use clap::ValueEnum;
use k8s_openapi::api::core::v1::Service;

use super::{
    annotations::{self, ADDRESSES, MODE},
    direct::Choice,
    parse::Wanted,
    sources,
};
use crate::{config::Mode, reason};

/// How the Service is served now.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Serving {
    Pods,
    Direct(Direct),
    /// Nothing is made, and no address is published or withdrawn.
    Suspended,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Direct {
    pub(super) choice: Choice,
    /// The annotation chose the mode, so removing it changes nothing.
    pub(super) is_annotated: bool,
    /// It may lose addresses, and gains none.
    pub(super) is_frozen: bool,
}

/// What decides the mode besides the Service.
pub(super) struct Circumstances<'a> {
    pub(super) default: Mode,
    pub(super) has_daemon_set: bool,
    /// It has no DaemonSet and no record of direct mode, and kube-proxy serves it on a Node all the same.
    pub(super) is_forwarded: bool,
    pub(super) may_run_pods: bool,
    /// Why direct mode cannot work in this cluster.
    pub(super) unsupported: Option<Notice>,
    /// Why no selected Node has a chosen address.
    pub(super) check_choice: &'a dyn Fn(&Choice) -> Result<(), Notice>,
}

/// Sets the mode, and the obstacle to the one that is asked for.
pub(super) fn resolve(service: &Service, circumstances: &Circumstances, want: &mut Wanted) {
    let recorded = want.direct.as_ref();
    let was_annotated = recorded.is_some_and(|record| record.is_annotated);
    let annotated = annotations::read(service, MODE, |value| {
        Mode::from_str(text::clean(value), true).map_err(|_| "must be pods or direct".into())
    });
    let (choice, choice_mistake) = Choice::of(service, recorded);
    // Pods listen on every interface, so they never come because an annotation was lost or the flag was unset.
    let stays_direct = annotated == Ok(None) && (was_annotated || (recorded.is_some() && choice.is_narrow()));
    let asked = match stays_direct {
        true => Ok(Mode::Direct),
        false => annotated.clone().map(|mode| mode.unwrap_or(circumstances.default)),
    };
    if stays_direct && circumstances.default == Mode::Pods {
        let setting =
            if was_annotated { format!("the removal of {MODE}") } else { "--svclb-mode=pods".into() };
        let why = format!(
            "pods would open the ports on every interface. Set {MODE} to direct, or to have them, set it to pods"
        );
        want.notices.push(service::ignored(setting, why));
    }

    let has_pods = recorded.is_none() && circumstances.has_daemon_set;
    let unsupported = || circumstances.unsupported.clone().map(Problem::Fix);
    let obstacle = match &asked {
        Err(mistake) => Some(mistake.clone()),
        Ok(Mode::Pods) => obstacle_to_pods(service, circumstances, want),
        Ok(Mode::Direct) if has_pods => unsupported()
            .or(choice_mistake.clone())
            .or_else(|| want.sources.are_annotated.then(|| Problem::Fix(sources::annotation_is_ignored())))
            .or_else(|| want.placement.clone().err())
            .or_else(|| (circumstances.check_choice)(&choice).err().map(Problem::Fix)),
        Ok(Mode::Direct) => unsupported().or(choice_mistake.clone()).or_else(|| want.placement.clone().err()),
    };
    let direct = Direct {
        is_annotated: was_annotated || annotated == Ok(Some(Mode::Direct)),
        is_frozen: circumstances.unsupported.is_some()
            || want.placement.is_err()
            || want.sources.are_annotated,
        choice,
    };
    if let (Ok(Mode::Direct), None, Some(_)) = (&asked, &obstacle, recorded) {
        want.notices.extend(direct.choice.removal_notices(service));
    }
    (want.serving, want.obstacle) = match (asked, obstacle) {
        (Ok(Mode::Pods), None) => (Serving::Pods, None),
        (_, None) => (Serving::Direct(direct), None),
        (Ok(Mode::Direct) | Err(_), obstacle) if recorded.is_some() => (Serving::Direct(direct), obstacle),
        (_, obstacle) if recorded.is_some() => {
            (Serving::Direct(Direct { is_frozen: true, ..direct }), obstacle)
        }
        (Ok(Mode::Direct), Some(obstacle)) if has_pods => (
            Serving::Pods,
            Some(obstacle.reworded(|it| it.message += ". Until then the Service keeps its pods")),
        ),
        (_, obstacle) if has_pods => (Serving::Pods, obstacle),
        // kube-proxy forwards whatever ports it has, so those must still pass the allocation.
        (_, obstacle) if circumstances.is_forwarded => {
            (Serving::Direct(Direct { is_frozen: true, ..direct }), obstacle)
        }
        (_, obstacle) => (Serving::Suspended, obstacle),
    };
}

fn obstacle_to_pods(service: &Service, circumstances: &Circumstances, want: &Wanted) -> Option<Problem> {
    if !circumstances.may_run_pods {
        let message = format!(
            "the daemon has no permission for DaemonSets and pods: set the chart's rbac.daemonSets to true, or \
             annotate the Service with {MODE}=direct"
        );
        return Some(Problem::fix(reason::MISSING_RIGHT, message));
    }
    let chooses = annotations::read(service, ADDRESSES, |_| Ok(()));
    if chooses != Ok(None) {
        let message = format!(
            "{ADDRESSES} works only in direct mode, since pods open the ports on every address of their Nodes: \
             annotate the Service with {MODE}=direct, or remove {ADDRESSES}"
        );
        return Some(chooses.err().unwrap_or(Problem::fix(reason::INVALID_ANNOTATION, message)));
    }
    // With a DaemonSet, such a mistake only freezes that.
    let has_pods = want.direct.is_none() && circumstances.has_daemon_set;
    want.pods.as_ref().err().filter(|_| !has_pods).cloned()
}

impl Serving {
    pub(super) fn mode(&self) -> Mode {
        if matches!(self, Self::Direct(_)) { Mode::Direct } else { Mode::Pods }
    }
}
