//! Which Service it is, and who writes its addresses.

use ccm_core::ports::Name;
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;

use crate::config::Mode;

const ROUTER_LABEL: &str = "ingresscontroller.operator.openshift.io/owning-ingresscontroller";

pub(crate) struct Identity {
    pub(super) name: Name,
    pub(super) role: Role,
}

/// Who writes a Service's list of addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// We alone.
    Ours,
    /// We and MicroShift's own controller.
    Shared,
    /// We alone, and it is the default router.
    Router,
    /// MicroShift's own controller alone, and it is the default router.
    BuiltInRouter,
    /// MicroShift's own controller alone.
    BuiltIn,
    /// Not we: it is another controller's, or paused, or being deleted.
    Unmanaged,
}

impl Role {
    /// The role of a Service that is ours to serve.
    pub(super) fn of(service: &Service, mode: Mode) -> Self {
        let is_router = Name::of(service) == router()
            && service.labels().get(ROUTER_LABEL).is_some_and(|owner| owner == "default");
        match mode {
            Mode::Replace if is_router => Self::Router,
            // MicroShift writes the router's status whatever its class.
            Mode::Alongside if is_router => Self::BuiltInRouter,
            Mode::Alongside if is_classless(service) => Self::Shared,
            Mode::Alongside | Mode::Replace => Self::Ours,
        }
    }
}

pub(super) fn is_classless(service: &Service) -> bool {
    service.spec.as_ref().is_none_or(|spec| spec.load_balancer_class.is_none())
}

/// The Service of OpenShift's router.
pub(super) fn router() -> Name {
    Name { namespace: "openshift-ingress".into(), name: "router-default".into() }
}
