//! The Go controllers' command lines, and what a bad one is told.

use anyhow::Result;
use ccm_tests::harness::{Daemon, NodeFacts, Sandbox, Suite, UNINITIALIZED_TAINT, node};
use ccm_tests::suite;

use super::{LEASE, assert_mentions, idle, serve, world};

pub(super) fn suite() -> Suite {
    suite![
        the_arguments_of_hccms_manifest_work_unchanged,
        arguments_in_occms_style_and_every_pflag_spelling_work,
        controllers_can_be_switched_off,
        one_message_names_every_bad_flag_and_variable,
        a_refused_token_stops_the_start_and_is_not_shown,
        help_shows_only_the_flags_that_mean_something,
        bash_completes_commands_and_the_flags_that_mean_something,
    ]
}

async fn the_arguments_of_hccms_manifest_work_unchanged(sandbox: Sandbox) -> Result<()> {
    let world = world(&sandbox).await?;
    let address = sandbox.port()?;
    let launch = world.ccm_with_defaults().env("HCLOUD_METRICS_ADDRESS", address.to_string());
    let process = launch.arg("--secure-port=0").spawn(&[
        "--allow-untagged-cloud",
        "--cloud-provider=hcloud",
        "--route-reconciliation-period=30s",
        "--webhook-secure-port=0",
        "--leader-elect=false",
        "--feature-gates=CloudControllerManagerWatchBasedRoutesReconciliation=true",
    ])?;
    let daemon = Daemon::serving_at(process, address)?;

    serve(&world, "web").await?;
    daemon.wait_ok("/metrics").await?;
    assert_eq!(world.cluster.leases().get_opt(LEASE).await?, None);
    let log = daemon.terminate().await?.with_code(0)?.output();
    assert_eq!(log.matches("allow-untagged-cloud").count(), 1, "an ignored flag is logged once:\n{log}");
    Ok(())
}

async fn arguments_in_occms_style_and_every_pflag_spelling_work(sandbox: Sandbox) -> Result<()> {
    let world = world(&sandbox).await?;
    let address = sandbox.port()?;
    let words = format!(
        "/bin/hcloud-cloud-controller-manager --v=1 --cluster-name=prod --cloud-provider hcloud \
         --use-service-account-credentials=true --bind-address=127.0.0.1 --secure-port 0 \
         --tls-curve-preferences=29 --webhook-tls-min-version VersionTLS13 --disabled-metrics=a --emulated-version=1.35 \
         --log-json-split-stream --webhook-tls-sni-cert-key=a,b --webhook-tls-sni-cert-key=c,d \
         --controllers=cloud-node,cloud-node-lifecycle --controllers route,service \
         -v=2 -v 2 -v2 --profiling --metrics_bind_address {address} \
         --leader-elect=F --leader-elect --leader-elect-resource-name first --leader_elect_resource_name=last \
         --leader-elect-lease-duration=1m30s --leader-elect-renew-deadline 1m --leader-elect-retry-period=500ms"
    );
    let process = world.ccm_with_defaults().spawn(&words.split(' ').collect::<Vec<_>>())?;

    assert_eq!(world.cluster.wait_leader("last", 0).await?.lease_duration_seconds, Some(90));
    world.add_server("new");
    world.cluster.add_node(node("new").uninitialized()).await?;
    world.cluster.wait_initialized("new").await?;
    serve(&world, "web").await?;
    assert_eq!(process.listening_ports()?, [address.port()], "no port is bound that is not served");
    Ok(())
}

async fn controllers_can_be_switched_off(sandbox: Sandbox) -> Result<()> {
    let world = world(&sandbox).await?;
    world.add_server("new");
    world.cluster.add_node(node("new").uninitialized()).await?;
    world.cluster.add_node(node("gone").provider_id("hcloud://1").ready(false)).await?;

    let daemon = world.ccm().arg("--controllers=*,-cloud-node,-cloud-node-lifecycle-controller").start()?;
    serve(&world, "web").await?;
    idle(&daemon).await?;
    assert!(world.cluster.node("new").await?.has_taint(UNINITIALIZED_TAINT));
    world.cluster.node("gone").await?;
    Ok(())
}

async fn one_message_names_every_bad_flag_and_variable(sandbox: Sandbox) -> Result<()> {
    let world = world(&sandbox).await?;
    let launch = (world.ccm().without_env("HCLOUD_TOKEN"))
        .args(["--resync-period=soon", "--no-such-flag", "--controllers=*,-nodez", "--logging-format=xml"])
        .arg("--leader-elect-resource-lock=configmaps")
        .env("HCLOUD_DEBUG", "maybe")
        .env("HCLOUD_INSTANCES_ADDRESS_FAMILY", "ipv5");
    let message = launch.start()?.exit().await?.with_code(1)?.stderr;
    assert_mentions(&message, &["--resync-period", "soon", "--no-such-flag", "nodez", "xml", "configmaps"]);
    assert_mentions(&message, &["HCLOUD_TOKEN", "HCLOUD_DEBUG", "maybe", "ADDRESS_FAMILY", "ipv5"]);

    let timings = ["--leader-elect", "--leader-elect-lease-duration=5s", "--leader-elect-renew-deadline=5s"];
    let message = world.ccm().args(timings).start()?.exit().await?.with_code(1)?.stderr;
    assert_mentions(&message, &["lease-duration", "renew-deadline"]);

    let missing = sandbox.dir().join("no-such-kubeconfig");
    let message = world.ccm().kubeconfig(&missing).start()?.exit().await?.with_code(1)?.stderr;
    assert_mentions(&message, &["no-such-kubeconfig"]);
    assert_eq!(world.account.requests()?.len(), 0);
    Ok(())
}

async fn a_refused_token_stops_the_start_and_is_not_shown(sandbox: Sandbox) -> Result<()> {
    let world = world(&sandbox).await?;
    world.cloud.revoke(world.cloud.token());
    let output = world.ccm().arg("--leader-elect").start()?.exit().await?.with_code(1)?.output();
    assert_mentions(&output, &["HCLOUD_TOKEN"]);
    assert!(!output.contains(world.cloud.token()), "{output}");
    assert!(!world.account.requests()?.iter().any(|request| request.is_write()), "it takes no Lease");
    Ok(())
}

async fn help_shows_only_the_flags_that_mean_something(sandbox: Sandbox) -> Result<()> {
    let launch = sandbox.launch("ccm-hcloud")?;
    let help = launch.run(&["--help"]).await?.with_code(0)?.stdout;
    assert_mentions(
        &help,
        &["plan", "uninstall", "--kubeconfig", "--resync-period", "--delete-unmatched-nodes"],
    );
    assert!(!help.contains("allow-untagged-cloud") && !help.contains("profiling"), "{help}");
    for (daemon, shown, hidden) in [
        ("ccm-hcloud", "--cluster-cidr", "--cluster-name"),
        ("ccm-openstack", "--cluster-name", "--allow-untagged-cloud"),
        ("ccm-servicelb", "--concurrent-node-syncs", "--delete-unmatched-nodes"),
        ("ccm-microshift", "--resync-period", "--concurrent-node-syncs"),
    ] {
        for command in [&["--help"][..], &["plan", "--help"], &["completions", "bash"]] {
            let text = sandbox.launch(daemon)?.run(command).await?.with_code(0)?.stdout;
            assert!(text.contains(shown) && !text.contains(hidden), "{daemon} {command:?}: {text}");
        }
    }
    assert_mentions(&launch.run(&["--version"]).await?.with_code(0)?.stdout, &[env!("CARGO_PKG_VERSION")]);
    Ok(())
}

async fn bash_completes_commands_and_the_flags_that_mean_something(sandbox: Sandbox) -> Result<()> {
    for (daemon, typed, expected) in [
        ("ccm-hcloud", "unin", "uninstall"),
        ("ccm-hcloud", "--allow-", "--allow-foreign-adoption"),
        ("ccm-openstack", "boot", "bootstrap"),
        ("ccm-servicelb", "plan --svclb-n", "--svclb-namespace"),
        ("ccm-microshift", "plan --output j", "json"),
    ] {
        let script = sandbox.launch(daemon)?.run(&["completions", "bash"]).await?.with_code(0)?.stdout;
        let press_tab = format!(
            r#"{script}
            COMP_WORDS=({daemon} {typed}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            [[ $(complete -p {daemon}) =~ -F\ ([^ ]+) ]]
            "${{BASH_REMATCH[1]}}" {daemon} "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"
            echo "${{COMPREPLY[*]}}""#
        );
        let file = sandbox.write("press-tab", press_tab)?;
        let offered =
            sandbox.launch_installed("bash")?.run(&[&file.to_string_lossy()]).await?.with_code(0)?;
        assert_eq!(offered.stdout.trim(), expected, "{daemon} {typed}");
    }
    Ok(())
}
