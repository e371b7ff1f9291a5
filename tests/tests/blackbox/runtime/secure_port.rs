//! The HTTPS port, as the Go controllers' probes and ServiceMonitors use it.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use ccm_tests::harness::{Launch, Sandbox, Suite, eventually, rules_of};
use ccm_tests::hcloud::World;
use ccm_tests::suite;
use reqwest::{Certificate, Client, tls::Version};
use serde_json::{from_value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::assert_mentions;

pub(super) fn suite() -> Suite {
    suite![
        metrics_need_a_token_that_kubernetes_authorizes,
        without_the_right_to_review_tokens_nobody_is_let_in,
        the_given_certificate_is_served_and_renewed,
        only_the_given_curves_are_accepted,
        idle_clients_of_either_port_are_closed_and_keep_no_probe_out,
    ]
}

fn on_port(launch: Launch, address: SocketAddr) -> Launch {
    launch.args(["--bind-address=127.0.0.1".to_owned(), format!("--secure-port={}", address.port())])
}

fn trusting_any() -> Result<Client> {
    Ok(Client::builder().no_proxy().tls_danger_accept_invalid_certs(true).build()?)
}

async fn get(client: &Client, address: SocketAddr, path: &str, token: Option<&str>) -> Result<(u16, String)> {
    let request = client.get(format!("https://{address}{path}"));
    let response =
        token.into_iter().fold(request, |request, token| request.bearer_auth(token)).send().await?;
    Ok((response.status().as_u16(), response.text().await?))
}

async fn metrics_need_a_token_that_kubernetes_authorizes(sandbox: Sandbox) -> Result<()> {
    let (world, address, client) = (World::new(&sandbox).await?, sandbox.port()?, trusting_any()?);
    let delegator = json!({
        "apiGroups": ["authentication.k8s.io", "authorization.k8s.io"],
        "resources": ["tokenreviews", "subjectaccessreviews"],
        "verbs": ["create"],
    });
    let ours = world
        .cluster
        .account_with([vec![from_value(delegator)?], rules_of("hcloud/rbac.yaml")?].concat())
        .await?;
    let scraping = json!([
        {"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]},
        {"nonResourceURLs": ["/metrics"], "verbs": ["get"]},
    ]);
    let scraper = world.cluster.account_with(from_value(scraping)?).await?;
    let daemon = on_port(world.ccm().account(&ours), address).arg("-v=10").start()?;

    let health = eventually("the port", async || get(&client, address, "/healthz", None).await).await?;
    assert_eq!(health.0, 200);
    for (token, status) in [(None, 401), (Some("made-up"), 401), (Some(world.account.token()), 403)] {
        let (answered, body) = get(&client, address, "/metrics", token).await?;
        assert!(answered == status && !body.contains("ccm_"), "{answered} {body}");
    }
    assert_mentions(&get(&client, address, "/metrics", Some(scraper.token())).await?.1, &["ccm_build_info"]);
    assert!(!daemon.log().contains(scraper.token()));
    Ok(())
}

async fn without_the_right_to_review_tokens_nobody_is_let_in(sandbox: Sandbox) -> Result<()> {
    let (world, address, client) = (World::new(&sandbox).await?, sandbox.port()?, trusting_any()?);
    world.cluster.expect_forbidden("tokenreviews");
    let daemon = on_port(world.ccm(), address).start()?;

    let scrape = async || get(&client, address, "/metrics", Some(world.account.token())).await;
    assert_eq!(eventually("the port", scrape).await?.0, 503);
    daemon.wait_log("system:auth-delegator").await
}

async fn the_given_certificate_is_served_and_renewed(sandbox: Sandbox) -> Result<()> {
    let (world, address) = (World::new(&sandbox).await?, sandbox.port()?);
    let issue = || {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        sandbox.write("tls.crt", made.cert.pem())?;
        sandbox.write("tls.key", made.signing_key.serialize_pem())?;
        anyhow::Ok(Client::builder().no_proxy().tls_certs_only([Certificate::from_der(made.cert.der())?]))
    };
    let first = issue()?.build()?;
    let file = |flag: &str, name: &str| format!("--{flag}={}", sandbox.dir().join(name).display());
    let files = [file("tls-cert-file", "tls.crt"), file("tls-private-key-file", "tls.key")];
    on_port(world.ccm(), address).args(files).arg("--tls-min-version=VersionTLS13").start()?;
    eventually("the port", async || get(&first, address, "/healthz", None).await).await?;

    assert_eq!(get(&issue()?.build()?, address, "/healthz", None).await?.0, 200);
    let too_old = issue()?.tls_version_max(Version::TLS_1_2).build()?;
    assert!(get(&too_old, address, "/healthz", None).await.is_err());
    Ok(())
}

async fn only_the_given_curves_are_accepted(sandbox: Sandbox) -> Result<()> {
    let (world, address, client) = (World::new(&sandbox).await?, sandbox.port()?, trusting_any()?);
    let daemon = on_port(world.ccm(), address).arg("--tls-curve-preferences=23,4589").start()?;
    eventually("the port", async || get(&client, address, "/healthz", None).await).await?;
    daemon.terminate().await?;

    // This client does not offer P-521.
    on_port(world.ccm(), address).arg("--tls-curve-preferences=25").start()?;
    eventually("the port", async || Ok(TcpStream::connect(address).await?)).await?;
    let refusal = get(&client, address, "/healthz", None).await.err();
    ensure!(format!("{refusal:?}").contains("HandshakeFailure"), "{refusal:?}");
    Ok(())
}

async fn idle_clients_of_either_port_are_closed_and_keep_no_probe_out(sandbox: Sandbox) -> Result<()> {
    const FILES: usize = 170;
    let (world, secure, client) = (super::world(&sandbox).await?, sandbox.port()?, trusting_any()?);
    let daemon = on_port(world.ccm(), secure).start_after(&format!("ulimit -n {FILES}"))?;
    daemon.wait_ok("/readyz").await?;
    eventually("the port", async || get(&client, secure, "/healthz", None).await).await?;

    // Every other one sends the start of a request, or of a TLS handshake.
    let mut idle = Vec::new();
    for (address, count, start) in [(secure, 70, &b"\x16\x03"[..]), (daemon.address(), FILES, b"GET /hea")] {
        for number in 0..count {
            let mut stream = TcpStream::connect(address).await?;
            stream.write_all(&start[..start.len() * (number % 2)]).await?;
            idle.push(stream);
        }
    }
    // A probe makes a new connection each time.
    for url in [format!("http://{}/healthz", daemon.address()), format!("https://{secure}/healthz")] {
        assert_eq!(trusting_any()?.get(url).timeout(Duration::from_secs(10)).send().await?.status(), 200);
    }
    super::serve(&world, "web").await?;

    eventually("the idle clients to be closed", async || {
        idle.retain(|stream| match stream.try_read(&mut [0; 1024]) {
            Ok(read) => read > 0,
            Err(error) => error.kind() == ErrorKind::WouldBlock,
        });
        ensure!(idle.is_empty(), "{} are open", idle.len());
        Ok(())
    })
    .await
}
