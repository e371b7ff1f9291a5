//! The hidden command `reference`, which prints a page of the reference as Markdown.

use clap::{Args, Command};

use super::{completions, line::with_common};
use crate::{
    Provider, metrics,
    project::OVERRIDE,
    reason,
    reference::{Annotation, Reference},
    service::{ADOPT, IGNORE_SOURCE_RANGES, LOAD_BALANCER_ID, PAUSED, RECORD, TARGETS},
};

const COMMON: [Annotation; 6] = [
    Annotation::new(
        PAUSED,
        "boolean",
        "false",
        "Stops every cloud write for the Service, deletion included. A value that is no boolean does too",
    ),
    Annotation::new(
        ADOPT,
        "boolean",
        "false",
        "Takes another cluster's or tool's load balancer, if the daemon has `--allow-foreign-adoption`",
    ),
    Annotation::new(
        IGNORE_SOURCE_RANGES,
        "boolean",
        "false",
        "Accepts that every client can connect, where the Service's source ranges cannot be enforced",
    ),
    Annotation::new(
        TARGETS,
        "`all`, `endpoints`",
        "`all`",
        "Hetzner and OpenStack: every selected Node is a target, or [only those with a pod](../targets.md) of the Service",
    ),
    Annotation::new(
        LOAD_BALANCER_ID,
        "an ID",
        "",
        "The daemon puts the cloud's ID here. Setting it has no effect",
    ),
    Annotation::new(RECORD, "JSON", "", "The daemon's record of what it manages. Do not edit it"),
];

const ON_KUBERNETES: [Annotation; 1] = [Annotation::new(
    OVERRIDE,
    "the output of `date +%s`",
    "",
    "For an hour from that time, [what the project lacks counts as gone](../operations.md#after-a-disaster)",
)];

/// The page that the command line asks for, if it does.
pub(crate) fn page<P: Provider>(words: &[String]) -> Option<String> {
    match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["reference"] => Some(own::<P>()),
        ["reference", "common"] => Some(common()),
        ["reference", "reasons"] => Some(P::reference().reason_tables()),
        ["reference", "common", "reasons"] => {
            Some(Reference::default().reasons(reason::TABLES).reason_tables())
        }
        _ => None,
    }
}

fn common() -> String {
    let head = "# Every daemon\n\nA provider's page has its own flags, annotations and metrics. Each daemon also \
                serves Prometheus' `process_*` metrics.\n";
    let reference = Reference::default()
        .annotations("On a Service:", &COMMON)
        .annotations("On the Service `default/kubernetes`:", &ON_KUBERNETES)
        .metrics(&metrics::all());
    reference.page(head.into(), &with_common(Command::new("ccm")).subcommand(completions::command()))
}

fn own<P: Provider>() -> String {
    let head = format!("# {}\n\nBeside [what every daemon has](common.md).\n", P::NAME);
    P::reference().page(head, &P::Flags::augment_args(Command::new(P::NAME)).subcommands(P::commands()))
}
