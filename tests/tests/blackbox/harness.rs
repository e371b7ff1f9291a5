//! The harness itself: a check that cannot fail would make every other suite worthless.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::routing::get;
use ccm_tests::harness::programs::{Sources, envtest};
use ccm_tests::harness::{
    FINALIZER, NodeFacts, RECORD, Relay, Sandbox, ServiceFacts, Suite, Undo, eventually, node, service,
};
use ccm_tests::suite;
use k8s_openapi::api::core::v1::{Node, Service};
use kube::api::{DeleteParams, ListParams};
use kube::{Api, ResourceExt};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::task::spawn_blocking;

pub(crate) fn suite() -> Suite {
    suite![
        a_lent_cluster_is_empty_whatever_the_last_test_left,
        writes_are_counted_and_an_unexpected_403_fails_the_test,
        a_relay_holds_up_only_what_it_is_told_to,
        a_snapshot_brings_back_the_same_uids_here_and_in_a_second_cluster,
        a_replaced_service_keeps_its_uid_and_loses_what_was_added,
        a_rival_undoes_writes_until_it_is_stopped,
        a_crash_fails_the_test_and_shows_the_log,
        children_die_with_a_killed_test_process,
        the_envtest_archive_is_installed_once_when_conda_fails,
        an_envtest_archive_with_another_hash_is_refused,
        kubebuilder_assets_is_never_passed_over,
    ]
}

/// The report of a test that is meant to fail.
async fn failure_of(test: impl AsyncFnOnce(Sandbox) -> Result<()> + Send + 'static) -> Result<String> {
    Ok(spawn_blocking(|| Sandbox::run(test)).await?.err().context("the test passed")?.to_string())
}

async fn a_lent_cluster_is_empty_whatever_the_last_test_left(_: Sandbox) -> Result<()> {
    for _ in 0..2 {
        let litter = async |sandbox: Sandbox| {
            let cluster = sandbox.cluster().await?;
            assert!(cluster.nodes().list(&ListParams::default()).await?.items.is_empty());
            let services = Api::<Service>::all(cluster.client()).list(&ListParams::default()).await?;
            assert_eq!(services.items.len(), 1, "only default/kubernetes");

            let added = cluster.add_node(node("left").address("InternalIP", "10.0.0.2")).await?;
            assert_eq!(added.addresses(), [("InternalIP", "10.0.0.2")]);
            cluster.add_service(service("shop/left").finalizer("example.com/held")).await?;
            cluster.delete_service("shop/left").await
        };
        spawn_blocking(move || Sandbox::run(litter)).await??;
    }
    Ok(())
}

async fn writes_are_counted_and_an_unexpected_403_fails_the_test(_: Sandbox) -> Result<()> {
    let report = failure_of(async |sandbox| {
        let cluster = sandbox.cluster().await?;
        let account = cluster.account("hcloud/rbac.yaml").await?;
        let client = account.client().await?;
        cluster.add_node(node("doomed")).await?;
        Api::<Node>::all(client.clone()).delete("doomed", &DeleteParams::default()).await?;
        assert!(Api::<Service>::default_namespaced(client).get("kubernetes").await.is_err());

        eventually("both requests to be logged", async || {
            ensure!(account.requests()?.len() == 2);
            Ok(())
        })
        .await?;
        let writes: Vec<_> =
            account.writes()?.into_iter().map(|it| [it.verb, it.resource, it.name]).collect();
        assert_eq!(writes, [["delete", "nodes", "doomed"]]);
        Ok(())
    })
    .await?;
    assert!(report.starts_with("RBAC refused"), "{report}");
    assert!(report.contains("get /api/v1/namespaces/default/services/kubernetes"), "{report}");
    Ok(())
}

async fn a_relay_holds_up_only_what_it_is_told_to(sandbox: Sandbox) -> Result<()> {
    let cluster = sandbox.cluster().await?;
    let relay = Relay::start(&cluster.account("hcloud/rbac.yaml").await?).await?;
    let kubectl = sandbox.launch_installed("kubectl")?.kubeconfig(relay.kubeconfig());
    cluster.add_node(node("first")).await?;
    let watch = kubectl.spawn(&["get", "nodes", "--watch"])?;
    watch.wait_log("first").await?;

    let hold = relay.hold(&["/nodes", "watch=true"]);
    cluster.add_node(node("second")).await?;
    hold.reached().await?;
    assert!(kubectl.run(&["get", "nodes"]).await?.with_code(0)?.stdout.contains("second"));
    assert!(!watch.log().contains("second"));
    hold.release();
    watch.wait_log("second").await
}

async fn a_snapshot_brings_back_the_same_uids_here_and_in_a_second_cluster(sandbox: Sandbox) -> Result<()> {
    let first = sandbox.own_cluster().await?;
    let account = first.account("hcloud/rbac.yaml").await?;
    let (web, kubernetes) = (first.add_service(service("web")).await?, first.service("kubernetes").await?);
    let snapshot = first.snapshot().await?;
    first.delete_service("web").await?;
    first.add_node(node("later")).await?;
    assert_ne!(first.recreate_kubernetes_service().await?.uid(), kubernetes.uid());

    let second = sandbox.cluster_from(&snapshot).await?;
    first.restore(&snapshot).await?;
    for cluster in [&first, &second] {
        assert_eq!(cluster.service("web").await?, web);
        assert_eq!(cluster.service("kubernetes").await?.uid(), kubernetes.uid());
        assert_eq!(cluster.nodes().get_opt("later").await?, None);
    }
    second.delete_service("web").await?;
    Api::<Service>::default_namespaced(account.client().await?).list(&ListParams::default()).await?;
    first.service("web").await.map(drop)
}

async fn a_replaced_service_keeps_its_uid_and_loses_what_was_added(sandbox: Sandbox) -> Result<()> {
    let cluster = sandbox.cluster().await?;
    let served = service("web").ports([80, 8443]).annotation(RECORD, "{}").finalizer(FINALIZER);
    let old = cluster.add_service(served).await?;
    let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}});
    cluster.patch_service_status("web", status).await?;

    let new = cluster.replace_service(service("web")).await?;
    assert_eq!((new.uid(), new.ingress()), (old.uid(), vec!["192.0.2.1"]));
    assert_eq!((new.node_port(80), new.node_port(8443)), (old.node_port(80), None));
    assert!(new.annotations().is_empty() && new.finalizers().is_empty(), "{new:?}");
    Ok(())
}

async fn a_rival_undoes_writes_until_it_is_stopped(sandbox: Sandbox) -> Result<()> {
    let cluster = sandbox.cluster().await?;
    cluster.add_service(service("web").annotation(RECORD, "{}").finalizer(FINALIZER)).await?;
    let undoes = [Undo::Address("192.0.2.9"), Undo::Annotation(RECORD), Undo::Finalizer(FINALIZER)];
    let rival = cluster.rival("web", "metallb", &undoes);
    rival.wait_writes(2).await?;
    let ours = json!({"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}});
    cluster.patch_service_status("web", ours).await?;
    rival.wait_writes(3).await?;
    assert_eq!(rival.stop().await?, 3);

    let web = cluster.service("web").await?;
    assert_eq!(web.ingress(), ["192.0.2.9"]);
    assert!(web.annotations().is_empty() && web.finalizers().is_empty(), "{web:?}");
    assert!(web.managed_fields().iter().any(|it| it.manager.as_deref() == Some("metallb")), "{web:?}");
    Ok(())
}

async fn a_crash_fails_the_test_and_shows_the_log(_: Sandbox) -> Result<()> {
    let report = failure_of(async |sandbox| {
        let script = r#"echo "cargo is [$CARGO]" >&2; exit 3"#;
        let process = sandbox.spawn(Command::new("/bin/sh").args(["-c", script]))?;
        eventually("the crash", async || (!process.is_running()).then_some(()).context("it runs")).await
    })
    .await?;
    assert!(report.contains("sh ended unexpectedly with exit status: 3"), "{report}");
    assert!(report.contains("cargo is []"), "nothing is inherited: {report}");
    Ok(())
}

/// Runs this very test in a second process, where it only starts a child and waits to be killed.
async fn children_die_with_a_killed_test_process(sandbox: Sandbox) -> Result<()> {
    const NOTE: &str = "CCM_TEST_CHILD_NOTE";
    if let Some(note) = std::env::var_os(NOTE) {
        let child = sandbox.spawn(Command::new("/bin/sleep").arg("600"))?;
        fs::write(note, format!("/proc/{}/cwd\n{}\n", child.id(), sandbox.dir().display()))?;
        return std::future::pending().await;
    }

    let note = sandbox.dir().join("note");
    let name = "harness::children_die_with_a_killed_test_process";
    let mut command = Command::new(std::env::current_exe()?);
    let tests = sandbox.spawn(command.args(["--exact", name]).envs(std::env::vars_os()).env(NOTE, &note))?;
    let traces = eventually("the child to start", async || {
        let traces: Vec<_> = fs::read_to_string(&note)?.lines().map(PathBuf::from).collect();
        ensure!(traces.len() == 2 && traces[0].read_link().is_ok() && traces[1].exists());
        Ok(traces)
    })
    .await?;

    tests.kill();
    eventually("the child and its files to go", async || {
        ensure!(traces[0].read_link().is_err() && !traces[1].exists());
        Ok(())
    })
    .await
}

/// Sources with an empty cache and a release index on loopback, which lists the archive as `hash` says.
async fn envtest_sources(sandbox: &Sandbox, hash: impl Fn(&[u8]) -> String) -> Result<Sources> {
    let mut tar = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
    for name in ["etcd", "kube-apiserver", "kubectl"] {
        let mut header = tar::Header::new_gnu();
        header.set_size(name.len() as u64);
        header.set_mode(0o555);
        tar.append_data(&mut header, Path::new("controller-tools/envtest").join(name), name.as_bytes())?;
    }
    let archive = tar.into_inner()?.finish()?;

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    let (version, name, hash) = (envtest::VERSION, envtest::archive_name(), hash(&archive));
    let index =
        format!("releases:\n  {version}:\n    {name}:\n      hash: {hash}\n      selfLink: {url}/archive\n");
    let site = Router::new().route("/index", get(index)).route("/archive", get(archive));
    tokio::spawn(async { axum::serve(listener, site).await });
    Ok(Sources {
        assets: None,
        cache: sandbox.dir().join("cache"),
        installers: Vec::new(),
        envtest_index: format!("{url}/index"),
        report: |_| (),
    })
}

async fn the_envtest_archive_is_installed_once_when_conda_fails(sandbox: Sandbox) -> Result<()> {
    let mut sources = envtest_sources(&sandbox, envtest::digest).await?;
    sources.installers.push("/bin/false".into());
    let dir = sources.find()?;
    assert_eq!(fs::read_to_string(dir.join("kube-apiserver"))?, "kube-apiserver");
    assert_eq!(dir.join("etcd").metadata()?.permissions().mode() & 0o777, 0o555);

    sources.envtest_index.push_str("-is-gone");
    assert_eq!(sources.find()?, dir);
    Ok(())
}

async fn an_envtest_archive_with_another_hash_is_refused(sandbox: Sandbox) -> Result<()> {
    // The SHA-512 of "abc" from FIPS 180-2.
    assert!(envtest::digest(b"abc").starts_with("ddaf35a193617abacc417349ae20413112e6fa4e89a97ea2"));
    let sources = envtest_sources(&sandbox, |_| envtest::digest(b"abc")).await?;
    let error = format!("{:#}", sources.find().err().context("it was accepted")?);
    assert!(error.contains("but ddaf35a1") && error.contains("KUBEBUILDER_ASSETS"), "{error}");
    assert_eq!(fs::read_dir(&sources.cache)?.count(), 1, "nothing but the lock is left");
    Ok(())
}

async fn kubebuilder_assets_is_never_passed_over(sandbox: Sandbox) -> Result<()> {
    let mut sources = envtest_sources(&sandbox, envtest::digest).await?;
    sources.assets = Some(sandbox.dir().into());
    sandbox.write("etcd", "")?;
    let error = format!("{:#}", sources.find().err().context("it was accepted")?);
    assert!(error.starts_with("KUBEBUILDER_ASSETS") && error.ends_with("holds no kube-apiserver"), "{error}");

    sandbox.write("kube-apiserver", "")?;
    assert_eq!(sources.find()?, sandbox.dir());
    Ok(())
}
