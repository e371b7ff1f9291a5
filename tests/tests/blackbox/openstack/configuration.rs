//! Flags, files that are wrong or that change, and TLS.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use ccm_tests::harness::{Sandbox, Suite, node};
use ccm_tests::openstack::{CONTROLLER, Simulator, Site, World, edge, master};
use ccm_tests::suite;
use rcgen::{CertifiedKey, KeyPair, generate_simple_self_signed};
use rustls::server::WebPkiClientVerifier;
use tokio::net::{TcpListener, TcpStream};

use super::says;

pub(super) fn suite() -> Suite {
    suite![
        beside_the_go_controller_it_keeps_off_its_lease,
        in_the_go_controllers_place_it_takes_its_lease_and_arguments,
        a_bad_file_stops_the_start,
        a_wrong_password_is_sent_once_and_a_mended_file_is_taken_up,
        a_changed_file_is_taken_up_unless_it_is_broken_or_for_another_project,
        a_standby_takes_over_with_the_file_as_it_is_by_then,
        pausing_or_removing_a_section_keeps_its_load_balancer,
        edge_and_api_can_have_an_address_each,
        a_private_authority_and_a_client_certificate_are_used,
        a_newer_ovn_provider_takes_a_new_port,
    ]
}

async fn beside_the_go_controller_it_keeps_off_its_lease(sandbox: Sandbox) -> Result<()> {
    let (world, _cloud) = World::simulated(&sandbox).await?;
    let only_ours = format!("--controllers={CONTROLLER}");
    let on_its_lease = [&only_ours, "--leader-elect-resource-name=cloud-controller-manager"];
    says(&world.ccm_with_defaults().run(&on_its_lease).await?.with_code(1)?.stderr, &["Leave the flag out"])?;
    ensure!(world.tap.requests().is_empty() && world.account.requests()?.is_empty());

    world.cluster.add_node(master("master-1", 11)).await?;
    let _daemon = world.ccm_with_defaults().arg(only_ours).start()?;
    world.cluster.wait_leader("ccm-openstack-node-load-balancer", 0).await?;
    world.wait_members(&[11], &[11]).await?;
    // The default resync is a minute, so only the watch can bring this about in time.
    world.cluster.add_node(edge("edge-1", 13)).await?;
    world.wait_members(&[11], &[13]).await?;
    assert_eq!(world.cluster.leases().get_opt("cloud-controller-manager").await?, None);
    ensure!(world.account.writes()?.iter().all(|write| write.resource == "events"));
    Ok(())
}

async fn in_the_go_controllers_place_it_takes_its_lease_and_arguments(sandbox: Sandbox) -> Result<()> {
    let (world, _cloud) = World::simulated(&sandbox).await?;
    world.configure_occm("")?;
    world.cluster.add_node(node("node-1").uninitialized()).await?;
    let arguments = "--v=1 --cluster-name=kubernetes --cloud-provider=openstack --use-service-account-credentials=false \
                     --bind-address=127.0.0.1 --controllers=cloud-node,cloud-node-lifecycle,route,service";
    let _daemon = world.ccm_with_defaults().args(arguments.split(' ')).start()?;
    world.cluster.wait_leader("cloud-controller-manager", 0).await?;
    world.cluster.wait_initialized("node-1").await.map(drop)
}

async fn a_bad_file_stops_the_start(sandbox: Sandbox) -> Result<()> {
    let (world, _cloud) = World::simulated(&sandbox).await?;
    world.write_config("[Global]\npassword = \"s3cret\n[LoadBalancer]\ncreate-monitor = maybe\n")?;
    for exit in [world.ccm().run(&[]).await?, world.bootstrap(&["--master=node-1"]).await?] {
        let log = exit.with_code(1)?.output();
        says(&log, &["cloud.conf, line 2: password:", "cloud.conf, line 4: create-monitor:"])?;
        ensure!(!log.contains("s3cret"));
    }
    world
        .write_config(&format!("[Global]\nauth-url = {}\ntoken = t\n[LoadBalancer]", world.tap.auth_url()))?;
    says(&world.ccm().run(&[]).await?.with_code(1)?.stderr, &["has no section such as [NodeLoadBalancer"])
}

async fn a_wrong_password_is_sent_once_and_a_mended_file_is_taken_up(sandbox: Sandbox) -> Result<()> {
    let (world, _cloud) = World::simulated(&sandbox).await?;
    world.cluster.add_node(master("master-1", 11)).await?;
    world.configure("[Global]\npassword = s3cret#1")?;
    let daemon = world.ccm().start()?;
    let tries = || daemon.log().matches("the credential is refused").count() >= 3;
    world.wait_until("three tries to start", tries).await?;
    assert_eq!((world.tap.requests().len(), daemon.get("/readyz").await?.0), (1, 503));
    says(&daemon.log(), &["password: the value ends at a #"])?;
    ensure!(!daemon.log().contains("s3cret"));

    world.configure("")?;
    world.wait_members(&[11], &[11]).await.map(drop)
}

async fn a_changed_file_is_taken_up_unless_it_is_broken_or_for_another_project(
    sandbox: Sandbox,
) -> Result<()> {
    let (world, cloud) = World::simulated(&sandbox).await?;
    let (daemon, _) = world.serve().await?;
    world.tap.forget();
    for (lines, complaint) in [
        ("paused = perhaps", "paused: must be true or false"),
        ("[Global]\ntenant-id =\ntenant-name = empty", "the new credential is for project 9999"),
    ] {
        world.configure(lines)?;
        daemon.wait_log(complaint).await?;
        world.wait_idle(&daemon).await?;
    }
    daemon.wait_metric("ccm_config_accepted", &[], Some(0.0)).await?;
    assert_eq!(world.tap.writes(), [""; 0]);

    cloud.turn(|knobs| knobs.password = "rotated".into());
    world.operator.revoke(&world.tap.token()).await?;
    world.wait_warning("CredentialsRefused").await?;
    world.cluster.add_node(edge("edge-1", 13)).await?;
    world.configure("[Global]\npassword = rotated")?;
    world.wait_members(&[11], &[13]).await?;
    daemon.wait_metric("ccm_config_accepted", &[], Some(1.0)).await
}

async fn a_standby_takes_over_with_the_file_as_it_is_by_then(sandbox: Sandbox) -> Result<()> {
    const LEASE: &str = "ccm-openstack-node-load-balancer";
    let (world, _cloud) = World::simulated(&sandbox).await?;
    world.cluster.add_node(master("master-1", 11)).await?;
    let replica =
        world.ccm_with_defaults().args([&format!("--controllers={CONTROLLER}"), "--resync-period=400ms"]);
    let leader = replica.start()?;
    world.cluster.wait_leader(LEASE, 0).await?;
    let standby = replica.start()?;
    standby.wait_log("logged in to OpenStack").await?;

    world.configure("ingress-ports = 80,443,8080")?;
    world.wait_balancer("the new port", |it| it.members(8080) == [11]).await?;
    world.wait_idle(&leader).await?;
    world.tap.forget();
    leader.terminate().await?;
    world.wait_idle(&standby).await?;
    assert_eq!(world.tap.writes(), [""; 0]);
    Ok(())
}

async fn pausing_or_removing_a_section_keeps_its_load_balancer(sandbox: Sandbox) -> Result<()> {
    let (mut world, _cloud) = World::simulated(&sandbox).await?;
    let (daemon, before) = world.serve().await?;
    world.configure("paused = true")?;
    daemon.wait_metric("ccm_node_load_balancer_paused", &[], Some(1.0)).await?;
    world.tap.forget();
    world.cluster.add_node(edge("edge-1", 13)).await?;
    world.wait_idle(&daemon).await?;

    let name = std::mem::replace(&mut world.name, "another".into());
    world.configure("paused = true")?;
    daemon.wait_log("the load balancer is kept").await?;
    daemon.wait_metric("ccm_node_load_balancer_info", &[], None).await?;
    assert_eq!(world.tap.writes(), [""; 0]);
    assert_eq!(world.operator.balancer(&name).await?.pools, before.pools);
    Ok(())
}

async fn edge_and_api_can_have_an_address_each(sandbox: Sandbox) -> Result<()> {
    let (world, _cloud) = World::simulated(&sandbox).await?;
    let api_name = "api & 100% \\\"inner\\\"";
    world.configure(&format!(
        "api-ports =\n[NodeLoadBalancer \"{api_name}\"]\ningress-ports =\ninternal-lb = true"
    ))?;
    world.bootstrap(&["--master=node-1", "--edge=node-3"]).await?.with_code(0)?;
    ensure!(world.wait_members(&[], &[13]).await?.pools.keys().eq(&[80, 443]));
    let api = world.operator.balancer("api%20%26%20100%25%20%22inner%22").await?;
    ensure!(api.pools.keys().eq(&[6443]) && api.members(6443) == [11] && api.floating_ip.is_null());
    Ok(())
}

async fn a_newer_ovn_provider_takes_a_new_port(sandbox: Sandbox) -> Result<()> {
    let cloud = Simulator::start().await?;
    cloud.turn(|knobs| knobs.octavia_version = 27);
    let world = World::new(&sandbox, Site::simulated(&cloud), "ovn").await?;
    let _served = world.serve().await?;
    world.configure("ingress-ports = 80,443,8080")?;
    world.wait_balancer("the new port", |it| it.members(8080) == [11]).await.map(drop)
}

async fn a_private_authority_and_a_client_certificate_are_used(sandbox: Sandbox) -> Result<()> {
    let (world, _cloud) = World::simulated(&sandbox).await?;
    world.cluster.add_node(master("master-1", 11)).await?;
    let (server, client) =
        (generate_simple_self_signed(["127.0.0.1".into()])?, generate_simple_self_signed([])?);
    let url = terminate_tls(&world.tap.auth_url(), &server, &client).await?;
    let file =
        |key: &str, pem: String| anyhow::Ok(format!("{key} = {}\n", sandbox.write(key, pem)?.display()));
    let authority = file("ca-file", server.cert.pem())?;
    let pair = file("cert-file", client.cert.pem())? + &file("key-file", client.signing_key.serialize_pem())?;
    let unverified = sandbox.write("clouds.yaml", "clouds: {only: {verify: false}}")?;
    let unverified = format!("use-clouds = true\nclouds-file = {}\n", unverified.display());
    let another = file("other", generate_simple_self_signed(["127.0.0.1".into()])?.cert.pem())?
        .replace("other =", "ca-file =");
    for (lines, code, words) in [
        (format!("{pair}{unverified}"), 2, "create load balancer"),
        (format!("{pair}{unverified}{another}"), 1, "its certificate is not"),
        (format!("{authority}{pair}"), 2, "create load balancer"),
        (format!("{pair}tls-insecure = true"), 2, "create load balancer"),
        (format!("{pair}tls-insecure = True"), 1, "its certificate is not trusted"),
        (authority, 1, "cannot reach Keystone"),
    ] {
        world.configure(&format!("[Global]\nauth-url = {url}\n{lines}"))?;
        says(&world.ccm().run(&["plan"]).await?.with_code(code)?.stdout, &[words])?;
    }
    Ok(())
}

/// Puts TLS that demands `client`'s certificate in front of `plain`, and returns the new URL.
async fn terminate_tls(
    plain: &str,
    server: &CertifiedKey<KeyPair>,
    client: &CertifiedKey<KeyPair>,
) -> Result<String> {
    let crypto = rustls::crypto::CryptoProvider::get_default().context("no TLS provider is installed")?;
    let mut trusted = rustls::RootCertStore::empty();
    trusted.add(client.cert.der().clone())?;
    let key = server.signing_key.serialize_der().try_into().map_err(anyhow::Error::msg)?;
    let config = rustls::ServerConfig::builder_with_provider(crypto.clone())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(
            WebPkiClientVerifier::builder_with_provider(Arc::new(trusted), crypto.clone()).build()?,
        )
        .with_single_cert(vec![server.cert.der().clone()], key)?;
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config));
    let (listener, plain) = (TcpListener::bind("127.0.0.1:0").await?, plain.parse::<reqwest::Url>()?);
    let url = format!("https://{}{}", listener.local_addr()?, plain.path());
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let (acceptor, behind) = (acceptor.clone(), plain.authority().to_owned());
            tokio::spawn(async move {
                let mut stream = acceptor.accept(stream).await?;
                tokio::io::copy_bidirectional(&mut stream, &mut TcpStream::connect(behind).await?).await
            });
        }
    });
    Ok(url)
}
