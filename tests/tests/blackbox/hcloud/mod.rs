//! `ccm-hcloud` between a real API server and a simulated Hetzner.

mod absence;
mod additions;
mod agent;
mod agent_site;
mod annotations;
mod budget;
mod cases;
mod certificates;
mod crashes;
mod create;
mod editions;
mod examples;
mod exposure;
mod floating_ips;
mod format_1;
mod group_settings;
mod groups;
mod growth;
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
mod primary_ips;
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
mod targets;

use ccm_tests::harness::Suite;

pub(crate) fn suite() -> Suite {
    [
        absence::suite(),
        additions::suite(),
        agent::suite(),
        annotations::suite(),
        budget::suite(),
        certificates::suite(),
        crashes::suite(),
        create::suite(),
        editions::suite(),
        floating_ips::suite(),
        format_1::suite(),
        examples::suite(),
        exposure::suite(),
        group_settings::suite(),
        groups::suite(),
        growth::suite(),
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
        primary_ips::suite(),
        project::suite(),
        races::suite(),
        retries::suite(),
        robot::suite(),
        routes::suite(),
        settings::suite(),
        slow_actions::suite(),
        sweep::suite(),
        takeover::suite(),
        targets::suite(),
    ]
    .into_iter()
    .flatten()
    .collect()
}
