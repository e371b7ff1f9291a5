//! The hidden command `reference`, which prints a page of the reference as Markdown.

use clap::{Args, Command};

use super::{completions, line::with_common};
use crate::{
    Provider, metrics,
    reference::{Annotation, Reference},
    service::{ADOPT, PAUSED, RECORD},
};

const COMMON: [Annotation; 3] = [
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
    Annotation::new(RECORD, "JSON", "", "The daemon's record of what it manages. Do not edit it"),
];

/// The page that the command line asks for, if it does.
pub(crate) fn page<P: Provider>(words: &[String]) -> Option<String> {
    match words {
        [command] if command == "reference" => Some(own::<P>()),
        [command, page] if command == "reference" && page == "common" => Some(common()),
        _ => None,
    }
}

fn common() -> String {
    let head = "# Every daemon\n\nA provider's page has its own flags, annotations and metrics. Each daemon also \
                serves Prometheus' `process_*` metrics.\n";
    let reference = Reference::default().annotations("On a Service:", &COMMON).metrics(&metrics::all());
    reference.page(head.into(), &with_common(Command::new("ccm")).subcommand(completions::command()))
}

fn own<P: Provider>() -> String {
    let head = format!("# {}\n\nBeside [what every daemon has](common.md).\n", P::NAME);
    P::reference().page(head, &P::Flags::augment_args(Command::new(P::NAME)).subcommands(P::commands()))
}
