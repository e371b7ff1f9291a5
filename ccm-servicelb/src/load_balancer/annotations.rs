//! The annotations that are read, with their lines in the reference.

use ccm_core::{Annotation, Reference, service::SOURCE_RANGES};

const ANNOTATIONS: [Annotation; 3] = [
    Annotation::new(
        "svccontroller.k3s.cattle.io/tolerations",
        "a JSON or YAML list",
        "",
        "Further tolerations of the pods",
    ),
    Annotation::new(
        "svccontroller.k3s.cattle.io/priorityclassname",
        "a name; empty for none",
        "`lbDefaultPriorityClassName`",
        "The pods' priority class. At the default, the scheduler evicts an ordinary pod that holds one of their host ports",
    ),
    Annotation::new(
        SOURCE_RANGES,
        "list of ranges",
        "all",
        "The sources that the pods accept, unless the spec has `loadBalancerSourceRanges`",
    ),
];

pub(crate) fn reference() -> Reference {
    let introduction =
        "With `--program=rke2`, read `rke2` for `k3s`. [Labels](../servicelb.md#services) choose the Nodes.";
    Reference::default().annotations(introduction, &ANNOTATIONS)
}
