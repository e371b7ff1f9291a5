//! No key that says who we are, where we connect or what we trust is dropped in silence.

use anyhow::{Result, ensure};
use ccm_tests::harness::{Exit, Sandbox, Suite};
use ccm_tests::openstack::World;
use ccm_tests::suite;

use super::nodes::initialised;
use super::says;

pub(super) fn suite() -> Suite {
    suite![
        merges_and_a_default_domain_are_read,
        what_is_not_used_is_named_and_no_secret_is,
        of_several_regions_none_is_taken_unasked,
    ]
}

/// Runs `plan` with a `clouds.yaml` that has these lines in its entry, and the anchors `place` and `user`.
async fn plan(sandbox: &Sandbox, world: &World, lines: &str) -> Result<Exit> {
    let (url, password) = (world.tap.auth_url(), world.password());
    let file = sandbox.write(
        "clouds.yaml",
        format!(
            "place: &place {{auth_url: '{url}', project_name: testbed}}\n\
             user: &user {{username: testbed, password: {password}, project_name: overruled}}\n\
             clouds:\n  only:\n    {}",
            lines.replace('\n', "\n    ")
        ),
    )?;
    world.write_config(&format!("[Global]\nuse-clouds = true\nclouds-file = {}", file.display()))?;
    world.occm().run(&["plan"]).await
}

const AUTH: &str = "auth: {<<: [*place, *user], default_domain: default}";

async fn merges_and_a_default_domain_are_read(sandbox: Sandbox) -> Result<()> {
    let (world, _cloud) = World::simulated(&sandbox).await?;
    world.cluster.add_node(initialised(&world, "node-1").await?).await?;
    let flat =
        "<<: [*place, *user]\nuser-domain-name: Default\nproject_domain_id: default\nidentity_api_version: 3";
    let replaced =
        format!("<<: {{auth: {{application_credential_id: a, application_credential_secret: b}}}}\n{AUTH}");
    for lines in [AUTH, flat, &replaced] {
        let output = plan(&sandbox, &world, lines).await?.with_code(0)?.output();
        ensure!(!output.contains("ignored"), "{output}");
    }
    Ok(())
}

async fn what_is_not_used_is_named_and_no_secret_is(sandbox: Sandbox) -> Result<()> {
    let (world, _cloud) = World::simulated(&sandbox).await?;
    let cases = [
        ("network_endpoint_override: http://127.0.0.1:1", 0, "network_endpoint_override: is ignored"),
        ("region: RegionTwo", 0, "The key for that is region_name"),
        ("s3cret_rest:", 0, "a key that is not known"),
        ("verify: perhaps", 1, "verify: must be true or false"),
        ("auth_type: v3oidcpassword", 1, "auth_type: v3oidcpassword is not supported"),
    ];
    for (line, code, words) in cases {
        let output = plan(&sandbox, &world, &format!("{AUTH}\n{line}")).await?.with_code(code)?.output();
        says(&output, &[words])?;
        ensure!(!output.contains("s3cret") && !output.contains(world.password()), "{output}");
    }

    world.configure_occm(
        "[Global]\nproject-id = 1\ns3cret==\nsubnet-id = a\ntls-insecure = yes\ncloud = a\n[Netwroking]",
    )?;
    let output = world.occm().run(&["plan"]).await?.with_code(0)?.output();
    let named = [
        "The key for that is tenant-id",
        "belongs in [loadbalancer]",
        "tls-insecure",
        "use-clouds",
        "[netwroking]",
    ];
    ensure!(!output.contains("s3cret"), "{output}");
    says(&output, &named)
}

async fn of_several_regions_none_is_taken_unasked(sandbox: Sandbox) -> Result<()> {
    let (world, cloud) = World::simulated(&sandbox).await?;
    world.cluster.add_node(initialised(&world, "node-1").await?).await?;
    cloud.turn(|knobs| knobs.second_region = true);
    says(
        &plan(&sandbox, &world, AUTH).await?.with_code(1)?.output(),
        &["RegionOne", "RegionTwo", "region_name"],
    )?;
    for line in ["region_name: RegionOne", "regions: [RegionOne]"] {
        plan(&sandbox, &world, &format!("{AUTH}\n{line}")).await?.with_code(0)?;
    }
    Ok(())
}
