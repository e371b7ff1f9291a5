//! `ccm-hcloud` between a real API server and a simulated Hetzner.

mod absence;
mod additions;
mod annotations;
mod budget;
mod cases;
mod certificates;
mod crashes;
mod create;
mod editions;
mod exposure;
mod format_1;
mod health;
mod leftovers;
mod lost_record;
mod mistakes;
mod near_misses;
mod node_addresses;
mod nodes;
mod nodes_first;
mod openapi;
mod other_clusters;
mod outages;
mod ownership;
mod project;
mod races;
mod retries;
mod robot;
mod robot_names;
mod routes;
mod settings;
mod slow_actions;
mod support;
mod sweep;
mod takeover;

use ccm_tests::harness::Suite;

pub(crate) fn suite() -> Suite {
    [
        absence::suite(),
        additions::suite(),
        annotations::suite(),
        budget::suite(),
        certificates::suite(),
        crashes::suite(),
        create::suite(),
        editions::suite(),
        format_1::suite(),
        exposure::suite(),
        health::suite(),
        leftovers::suite(),
        lost_record::suite(),
        other_clusters::suite(),
        robot_names::suite(),
        mistakes::suite(),
        near_misses::suite(),
        node_addresses::suite(),
        nodes::suite(),
        nodes_first::suite(),
        outages::suite(),
        ownership::suite(),
        openapi::suite(),
        project::suite(),
        races::suite(),
        retries::suite(),
        robot::suite(),
        routes::suite(),
        settings::suite(),
        slow_actions::suite(),
        sweep::suite(),
        takeover::suite(),
    ]
    .into_iter()
    .flatten()
    .collect()
}
