//! Annotations whose names are mistyped. Their settings stay as the DaemonSet has them.

use ccm_core::{Notice, text};
use k8s_openapi::api::{apps::v1::DaemonSet, core::v1::Service};
use kube::ResourceExt;

use super::{parse::Wanted, template};
use crate::{names::Program, reason};

const TOLERATIONS: &str = "tolerations";
const PRIORITY_CLASS: &str = "priorityclassname";

pub(super) fn hold(program: Program, service: &Service, live: Option<&DaemonSet>, want: &mut Wanted) {
    let annotations = service.annotations();
    let misspellings =
        text::misspellings(annotations.keys(), &program.key(""), &[TOLERATIONS, PRIORITY_CLASS]);
    for misspelling in misspellings.into_iter().filter(|it| it.was_meant) {
        let meant = program.key(misspelling.nearest);
        // A chart for both distributions has both keys.
        if annotations.contains_key(&meant) {
            continue;
        }
        let message =
            format!("{} is ignored: did you mean {meant}? That setting stays as it is", misspelling.key);
        want.notices.push(Notice::new(reason::SETTING_IGNORED, message));
        let (Ok(forwarder), Some(live)) = (&mut want.pods, live.and_then(template::pod_spec_of)) else {
            continue;
        };
        if misspelling.nearest == TOLERATIONS {
            forwarder.tolerations = template::own_tolerations(live).to_vec();
        } else if live.priority_class_name != forwarder.priority_class {
            (forwarder.priority_class, forwarder.default_priority) =
                (live.priority_class_name.clone(), false);
        }
    }
}
