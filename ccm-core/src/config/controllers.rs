//! The names that `--controllers` takes.

use super::mistakes::Mistakes;

/// Gives Services their load balancers.
pub const SERVICE: &str = "service";
/// Initialises Nodes, and keeps their addresses current.
pub const NODE: &str = "cloud-node";
/// Deletes Nodes whose servers are gone.
pub const LIFECYCLE: &str = "cloud-node-lifecycle";
/// Routes the Nodes' pod ranges.
pub const ROUTE: &str = "route";

/// Each name with the longer one that newer Go controllers use.
const BUILT_IN: [(&str, &str); 4] = [
    (NODE, "cloud-node-controller"),
    (LIFECYCLE, "cloud-node-lifecycle-controller"),
    (SERVICE, "service-lb-controller"),
    (ROUTE, "node-route-controller"),
];

/// The controllers that `entries` turn off. The first entry that names a controller decides; one that no entry
/// names runs if there is a `*`.
pub(super) fn disabled(
    entries: &[&str],
    extra: &[&'static str],
    mistakes: &mut Mistakes,
) -> Vec<&'static str> {
    let known: Vec<_> = BUILT_IN.into_iter().chain(extra.iter().map(|name| (*name, *name))).collect();
    let mut verdicts = Vec::new();
    for entry in entries.iter().filter(|entry| **entry != "*") {
        let (on, name) = entry.strip_prefix('-').map_or((true, *entry), |name| (false, name));
        match known
            .iter()
            .find(|(short, long)| short.eq_ignore_ascii_case(name) || long.eq_ignore_ascii_case(name))
        {
            Some((short, _)) => verdicts.push((*short, on)),
            None => {
                let names: Vec<_> = known.iter().map(|(short, _)| *short).collect();
                mistakes.add(format!("--controllers: {name:?} is not one of {}", names.join(", ")));
            }
        }
    }
    let runs = |name| {
        verdicts.iter().find(|(named, _)| *named == name).map_or(entries.contains(&"*"), |(_, on)| *on)
    };
    known.iter().map(|(short, _)| *short).filter(|name| !runs(*name)).collect()
}
