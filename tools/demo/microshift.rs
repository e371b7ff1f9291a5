//! Services compete for the ports of a one-node MicroShift.

use anyhow::{Context, Result};
use ccm_tests::harness::{Daemon, LeftOut, ServiceFacts, service};
use ccm_tests::microshift::{BuiltIn, CLASS, NODE_IP, NODE_IPV6, Northbound, World, dual_stack};
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use kube::api::ListParams;

use crate::stage::Stage;

const SECOND_IP: &str = "198.51.100.7";

pub(crate) async fn play(mut stage: Stage) -> Result<()> {
    println!("ccm-microshift, etcd and kube-apiserver are real here, and the host is a network namespace.");
    println!("MicroShift's own controller is a stand-in. No traffic is forwarded.");
    let world = set_scene(&mut stage).await?;
    let daemon = run_alongside(&mut stage, &world).await?;
    use_our_class(&mut stage, &world).await?;
    let daemon = confirm_in_ovn(&mut stage, &world, daemon).await?;
    stage.finish(&world.cluster, &daemon).await
}

async fn set_scene(stage: &mut Stage) -> Result<World> {
    stage.step("Stock MicroShift: four Services, and two stay pending without a word");
    let world = stage.until("The control plane is up", World::new(&stage.sandbox)).await?;
    BuiltIn::start(&world.cluster, NODE_IP);
    for (name, port) in [("shop", 8080), ("dns-tcp", 53)] {
        world.cluster.add_service(service(name).ports([port])).await?;
        world.cluster.wait_service(name, "an address", |it| it.ingress() == [NODE_IP]).await?;
    }
    world.cluster.add_service(service("blog").ports([8080])).await?;
    world.cluster.add_service(service("dns-udp").ports([]).port("UDP", 53)).await?;
    show_services(stage, &world).await?;
    Ok(world)
}

async fn run_alongside(stage: &mut Stage, world: &World) -> Result<Daemon> {
    stage.step("ccm-microshift starts alongside");
    let daemon = world.start(&["--load-balancer-class", CLASS])?;
    stage.until("UDP 53 is no clash with TCP 53", world.wait_served("dns-udp", &[NODE_IP])).await?;
    stage.event(&world.cluster.wait_service_event("blog", "PortConflict").await?);
    for name in ["shop", "dns-tcp"] {
        world.wait_served(name, &[NODE_IP]).await?;
    }
    show_services(stage, world).await?;

    stage.step("The shop moves to port 8443");
    world.set_ports("shop", &[8443]).await?;
    stage.until("The blog has port 8080", world.wait_served("blog", &[NODE_IP])).await?;
    Ok(daemon)
}

async fn use_our_class(stage: &mut Stage, world: &World) -> Result<()> {
    stage.step(&format!("Three Services of class {CLASS}, which MicroShift leaves to us"));
    stage.say(format_args!("api is dual-stack, git asks for sshd's port, and camera for {SECOND_IP}."));
    world.host.listen("tcp", "0.0.0.0:22").await?;
    let ours = |name, port| service(name).class(CLASS).ports([port]);
    world.serve(dual_stack(ours("api", 9000), &["IPv4", "IPv6"]), &[NODE_IP, NODE_IPV6]).await?;
    world.cluster.add_service(ours("git", 22)).await?;
    world
        .cluster
        .add_service(ours("camera", 8080).spec(|spec| spec.load_balancer_ip = Some(SECOND_IP.into())))
        .await?;
    stage.event(&world.cluster.wait_service_event("git", "PortConflict").await?);
    stage.event(&world.cluster.wait_service_event("camera", "AddressMissing").await?);

    stage.step(&format!("A NIC with {SECOND_IP} is plugged in"));
    world.host.add_nic("eth1", &[SECOND_IP]).await?;
    stage.until("The camera is served", world.wait_served("camera", &[SECOND_IP])).await?;
    show_services(stage, world).await
}

async fn confirm_in_ovn(stage: &mut Stage, world: &World, daemon: Daemon) -> Result<Daemon> {
    stage.step("With --ovn-nb, ready means that OVN holds the address and the port");
    let ovn = match Northbound::create(&stage.sandbox, &world.host).await {
        Err(error) if error.is::<LeftOut>() => {
            stage.say(format_args!("Left out: {error}."));
            return Ok(daemon);
        }
        created => created?,
    };
    ovn.start().await?;
    daemon.terminate().await?.with_code(0)?;
    let daemon = world.start(&["--load-balancer-class", CLASS, "--ovn-nb", &ovn.unix()])?;
    let pending = world.cluster.wait_not_ready("blog", "OvnPending").await?;
    stage.say(format_args!("A real ovsdb-server, still empty. The blog's condition: {}", pending.message));
    let row = ovn.forward("default/blog", "tcp", "cluster", &format!("{NODE_IP}:8080")).await?;
    stage.say(format_args!("In OVN-Kubernetes' place, ovn-nbctl adds the row {row}."));
    stage.until("The blog is ready", world.wait_served("blog", &[NODE_IP])).await?;
    Ok(daemon)
}

async fn show_services(stage: &Stage, world: &World) -> Result<()> {
    let mut services = world.cluster.services("default").list(&ListParams::default()).await?.items;
    services.retain(|service| service.name_any() != "kubernetes");
    let row = |service: &Service| {
        let ports = service.spec.as_ref()?.ports.iter().flatten();
        let ports = ports.map(|it| format!("{}/{}", it.port, it.protocol.as_deref().unwrap_or_default()));
        let addresses = Some(service.ingress().join(", ")).filter(|list| !list.is_empty());
        Some([
            service.name_any(),
            ports.collect::<Vec<_>>().join(", "),
            addresses.unwrap_or("<pending>".into()),
            service.ready_condition().map_or("-", |ready| &ready.reason).to_owned(),
        ])
    };
    let rows: Vec<_> = services.iter().map(row).collect::<Option<_>>().context("a Service has no spec")?;
    stage.table(["SERVICE", "PORTS", "EXTERNAL IP", "CONDITION"], rows);
    Ok(())
}
