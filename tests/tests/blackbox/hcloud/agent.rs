//! `ccm-hcloud agent` with `NET_ADMIN` alone, a real API server and real packets.

use std::time::Duration;

use anyhow::{Result, ensure};
use ccm_tests::harness::{
    Daemon, Relay, Sandbox, Suite, assert_mentions, eventually, eventually_within, service,
};
use ccm_tests::microshift::doors;

use super::agent_site::{
    DAEMON, Delivery, FAMILIES, Family, NODE_PORT, Site, TO_HOST, TO_POD, V4, V6, endpoint,
};

pub(super) fn suite() -> Suite {
    ccm_tests::suite![
        a_service_is_reached_whether_or_not_the_router_needs_an_answer,
        the_routers_check_of_a_known_neighbour_is_answered,
        nothing_else_reaches_the_host_or_returns_to_the_router,
        the_address_is_not_the_nodes_own_and_never_a_source,
        a_narrow_path_to_the_client_is_discovered,
        only_an_address_that_the_condition_names_is_taken,
        what_a_network_manager_removes_is_put_back,
        what_the_host_has_configured_is_left_alone,
        a_restart_drops_no_packet_and_removes_what_was_withdrawn_meanwhile,
        without_the_api_server_it_is_not_ready_and_traffic_flows_on,
        it_is_not_ready_while_it_cannot_change_the_node,
        a_node_without_ipv6_still_serves_ipv4,
        an_agent_that_lags_does_not_fight_another,
        clean_up_leaves_the_node_as_it_was,
    ]
}

const BOTH: [&str; 2] = [V4.floating, V6.floating];
const OTHER: &str = "203.0.113.9";

async fn wait_unready(agent: &Daemon, why: &str) -> Result<()> {
    eventually(&format!("/readyz to wait for {why}"), async || {
        let (code, text) = agent.get("/readyz").await?;
        ensure!(code == 503 && text.contains(why), "it says {code} {text}");
        Ok(())
    })
    .await
}

async fn a_service_is_reached_whether_or_not_the_router_needs_an_answer(sandbox: Sandbox) -> Result<()> {
    let site = Site::new(&sandbox).await?;
    site.ensure_closed(&[("tcp", TO_POD)]).await?;
    // Every Node has the address, so duplicate address detection would find it in use.
    site.router.ip(&format!("address add {}/128 dev eth0 nodad", V6.floating)).await?;
    site.agent().await?;
    site.router.ip(&format!("address del {}/128 dev eth0", V6.floating)).await?;
    for delivery in [Delivery::OnLink, Delivery::NextHop] {
        site.deliver(delivery).await?;
        site.wait_served().await?;
    }
    // A NIC that filters multicast would otherwise not pass the solicitations on.
    assert_mentions(&site.run(&site.node, "ip maddress show dev eth0").await?, &["33:33:ff:00:00:01"]);
    Ok(())
}

async fn the_routers_check_of_a_known_neighbour_is_answered(sandbox: Sandbox) -> Result<()> {
    let site = Site::new(&sandbox).await?;
    site.agent().await?;
    site.wait_served().await?;
    let mac = site.run(&site.node, "ip -br link show eth0").await?;
    let mac = mac.split_whitespace().nth(2).unwrap_or_default();
    for Family { floating, .. } in FAMILIES {
        // In this state the router asks by unicast, and only traffic would make it fall back to asking all.
        site.router.ip(&format!("neighbour change {floating} dev eth0 nud probe")).await?;
        eventually(&format!("{floating} to be confirmed"), async || {
            let entry = site.run(&site.router, &format!("ip neighbour show {floating}")).await?;
            ensure!(entry.contains("REACHABLE") && entry.contains(mac), "{entry}");
            Ok(())
        })
        .await?;
    }
    Ok(())
}

async fn nothing_else_reaches_the_host_or_returns_to_the_router(sandbox: Sandbox) -> Result<()> {
    let site = Site::new(&sandbox).await?;
    let agent = site.agent().await?;
    let ports = [("tcp", DAEMON), ("udp", DAEMON), ("tcp", NODE_PORT)];
    for Family { node, client, .. } in FAMILIES {
        for (protocol, port) in ports {
            assert_eq!(site.ask(&site.client, protocol, node, port).await?, client);
        }
    }
    for delivery in [Delivery::OnLink, Delivery::NextHop] {
        site.deliver(delivery).await?;
        site.wait_served().await?;
        site.ensure_closed(&ports).await?;
    }
    assert_mentions(&site.run(&site.router, "nft list counter inet router returned").await?, &["packets 0 "]);

    // The kernel makes an IPv6 address local when it is added, and the agent may die just then.
    agent.kill();
    site.node.ip(&format!("route add local {} dev veth-fip-ndp table local", V6.floating)).await?;
    site.ensure_closed(&ports[..2]).await
}

async fn the_address_is_not_the_nodes_own_and_never_a_source(sandbox: Sandbox) -> Result<()> {
    let site = Site::new(&sandbox).await?;
    site.agent().await?;
    let uplink = site.run(&site.node, "ip address show dev eth0").await?;
    let preferred = site.run(&site.node, "ip address show -deprecated").await?;
    let local = site.run(&site.node, "ip -4 route show table local").await?
        + &site.run(&site.node, "ip -6 route show table local").await?;
    for Family { floating, node, client, pod } in FAMILIES {
        for shown in [&uplink, &preferred, &local] {
            assert!(shown.contains(node) && !shown.contains(floating), "{shown}");
        }
        assert_eq!(site.ask(&site.node, "tcp", client, DAEMON).await?, node);
        for port in [TO_POD, TO_HOST] {
            assert_ne!(site.ask(&site.node, "tcp", floating, port).await?, floating);
        }
        assert_eq!(site.ask(&site.pod, "tcp", floating, TO_HOST).await?, pod);
    }
    Ok(())
}

async fn a_narrow_path_to_the_client_is_discovered(sandbox: Sandbox) -> Result<()> {
    let site = Site::new(&sandbox).await?;
    site.router.ip("link set lan mtu 1280").await?;
    site.agent().await?;
    site.wait_served().await?;
    for Family { client, .. } in FAMILIES {
        for backend in [&site.pod, &site.node] {
            assert_mentions(&site.run(backend, &format!("ip route get {client}")).await?, &["mtu 1280"]);
        }
    }
    Ok(())
}

async fn only_an_address_that_the_condition_names_is_taken(sandbox: Sandbox) -> Result<()> {
    let site = Site::new(&sandbox).await?;
    let annotated =
        service("annotated").annotation("load-balancer.hetzner.cloud/floating-ip", "203.0.113.20");
    site.cluster.add_service(annotated).await?;
    for (name, ingress, status, named) in [
        ("false", "203.0.113.21", "False", "203.0.113.21"),
        ("rival", "203.0.113.22", "True", "203.0.113.222"),
        ("link-local", "fe80::1", "True", "fe80::1"),
        ("multicast", "233.252.0.1", "True", "233.252.0.1"),
    ] {
        site.cluster.add_service(service(name)).await?;
        site.write_status(name, &[ingress], status, &[named]).await?;
    }
    site.agent().await?;
    site.wait_routed(&BOTH).await?;

    site.publish("shares", &[V4.floating, OTHER]).await?;
    site.wait_routed(&[V4.floating, OTHER, V6.floating]).await?;
    site.cluster.delete_service("web").await?;
    site.wait_routed(&[V4.floating, OTHER]).await?;
    site.write_status("shares", &[V4.floating, OTHER], "False", &[]).await?;
    site.wait_routed(&[]).await?;
    site.deliver(Delivery::OnLink).await?;
    site.ensure_closed(&[("tcp", TO_POD)]).await
}

async fn what_a_network_manager_removes_is_put_back(sandbox: Sandbox) -> Result<()> {
    let site = Site::new(&sandbox).await?;
    let agent = site.agent().await?;
    let changes = || agent.log().matches("done: ").count();
    let removals = [
        "ip route flush protocol 104",
        "ip -6 route flush table all protocol 104",
        "ip -6 rule del priority 104",
        "ip address flush dev veth-fip-ndp",
        "ip link set veth-fip-ndp down",
        "ip link del veth-fip",
        "ip link set eth0 address 02:00:00:00:00:07",
        "nft delete table netdev ccm-floating-ips",
        "nft flush chain ip6 ccm-floating-ips input",
    ];
    for removal in removals {
        let before = changes();
        site.run(&site.node, removal).await?;
        // Half the time between resyncs: these would not all be so lucky.
        eventually_within(Duration::from_secs(5), &format!("a repair after {removal}"), async || {
            ensure!(changes() > before, "there is none");
            Ok(())
        })
        .await?;
        site.deliver(Delivery::OnLink).await?;
        site.wait_served().await?;
    }
    // The kernel does not report this one.
    site.node.ip(&format!("neighbour del proxy {} dev eth0", V4.floating)).await?;
    site.deliver(Delivery::OnLink).await?;
    site.wait_served().await?;
    site.wait_routed(&BOTH).await?;
    site.ensure_closed(&[("tcp", DAEMON), ("tcp", NODE_PORT)]).await
}

async fn what_the_host_has_configured_is_left_alone(sandbox: Sandbox) -> Result<()> {
    let site = Site::new(&sandbox).await?;
    site.node.ip(&format!("address add {}/32 dev eth0", V4.floating)).await?;
    site.node.ip(&format!("address add {}/128 dev eth0 nodad", V6.floating)).await?;
    site.node.ip(&format!("neighbour add proxy {OTHER} dev eth0")).await?;
    site.node.ip(&format!("route add {OTHER} dev pod")).await?;
    site.publish("other", &[OTHER]).await?;
    let before = site.network().await?;

    let agent = site.agent().await?;
    agent.wait_log(&format!("{} is left alone", V6.floating)).await?;
    site.wait_routed(&[OTHER]).await?;
    site.wait_served().await?;
    site.cluster.delete_service("web").await?;
    site.cluster.delete_service("other").await?;
    site.wait_routed(&[]).await?;
    let after = site.network().await?;
    assert_mentions(&after, &Vec::from_iter(before.lines()));
    Ok(())
}

async fn a_restart_drops_no_packet_and_removes_what_was_withdrawn_meanwhile(sandbox: Sandbox) -> Result<()> {
    let site = Site::new(&sandbox).await?;
    site.publish("other", &[OTHER, "2001:db8:e::1"]).await?;
    let first = site.agent().await?;
    site.wait_served().await?;
    let mut streams = Vec::new();
    for ip in BOTH {
        let stream = site.packets(&site.client, &["stream", &endpoint(ip, TO_POD)?])?;
        stream.wait_log(doors::READY).await?;
        streams.push(stream);
    }

    first.terminate().await?.with_code(0)?;
    let second = site.agent().await?;
    assert!(!second.log().contains("done: "), "{}", second.log());
    second.kill();
    site.cluster.delete_service("other").await?;
    let third = site.agent().await?;
    let network = site.network().await?;
    assert!(!network.contains(OTHER) && !network.contains("2001:db8:e::1"), "{network}");
    for stream in streams {
        stream.terminate().await?.with_code(0)?;
    }

    third.terminate().await?.with_code(0)?;
    site.deliver(Delivery::OnLink).await?;
    site.wait_served().await
}

async fn without_the_api_server_it_is_not_ready_and_traffic_flows_on(sandbox: Sandbox) -> Result<()> {
    let site = Site::on(&sandbox, sandbox.own_cluster()).await?;
    let first = site.agent().await?;
    site.cluster.stop_api_server();
    wait_unready(&first, "a watch of Kubernetes").await?;
    site.node.ip("link del veth-fip").await?;
    site.wait_served().await?;

    first.terminate().await?.with_code(0)?;
    let second = site.start(site.account.kubeconfig(), &[]).await?;
    second.wait_log("cannot watch services").await?;
    wait_unready(&second, "the first list").await?;
    second.wait_ok("/healthz").await?;
    site.deliver(Delivery::OnLink).await?;
    site.wait_served().await?;
    site.cluster.start_api_server().await?;
    second.wait_ok("/readyz").await?;
    assert!(!second.log().contains("done: "), "{}", second.log());
    Ok(())
}

async fn it_is_not_ready_while_it_cannot_change_the_node(sandbox: Sandbox) -> Result<()> {
    let site = Site::new(&sandbox).await?;
    let kubeconfig = format!("--kubeconfig={}", site.account.kubeconfig().display());
    let powerless = site.spawn_agent("-all", &[&kubeconfig])?.exit().await?.with_code(1)?;
    assert_mentions(&powerless.stderr, &["NET_ADMIN"]);

    let misled = site.start(site.account.kubeconfig(), &["--interface=eth9"]).await?;
    misled.wait_log("this Node has no eth9").await?;
    wait_unready(&misled, "the Node's network").await?;
    misled.terminate().await?;

    site.node.ip("link add veth-fip type bridge").await?;
    let agent = site.start(site.account.kubeconfig(), &[]).await?;
    agent.wait_log("cannot create the interfaces veth-fip").await?;
    wait_unready(&agent, "the Node's network").await?;
    site.node.ip("link del veth-fip").await?;
    agent.wait_ok("/readyz").await?;
    site.wait_served().await?;

    // Taking the uplink down removes its routes and proxy entries.
    site.node.ip("link set eth0 down").await?;
    agent.wait_log("this Node has no default route").await?;
    wait_unready(&agent, "the Node's network").await?;
    site.node.ip("link set eth0 up").await?;
    site.node.ip("route add default via 192.0.2.1").await?;
    agent.wait_ok("/readyz").await?;
    assert_mentions(&site.run(&site.node, "ip neighbour show proxy dev eth0").await?, &[V4.floating]);
    Ok(())
}

async fn a_node_without_ipv6_still_serves_ipv4(sandbox: Sandbox) -> Result<()> {
    let site = Site::new(&sandbox).await?;
    site.set(&site.node, "ipv6/conf/all/disable_ipv6", 1).await?;
    let agent = site.agent().await?;
    agent.wait_log(&format!("{} is left out", V6.floating)).await?;
    let ask = async || site.ask(&site.client, "tcp", V4.floating, TO_POD).await;
    assert_eq!(eventually("IPv4 to be served", ask).await?, V4.client);
    Ok(())
}

async fn an_agent_that_lags_does_not_fight_another(sandbox: Sandbox) -> Result<()> {
    let site = Site::new(&sandbox).await?;
    let relay = Relay::start(&site.account).await?;
    site.node.lead_out(relay.address()).await?;
    let (slow, fast) = tokio::try_join!(site.start(relay.kubeconfig(), &[]), site.agent())?;
    slow.wait_ok("/readyz").await?;
    let hold = relay.hold(&["/services"]);
    site.publish("other", &[OTHER]).await?;
    site.wait_routed(&[V4.floating, OTHER, V6.floating]).await?;

    // A repair shows that the slow one has made a pass with the new address in sight.
    fast.freeze()?;
    site.node.ip(&format!("route del {}", V4.floating)).await?;
    site.wait_routed(&[V4.floating, OTHER, V6.floating]).await?;
    fast.thaw()?;
    hold.release();
    site.wait_served().await?;
    for agent in [slow, fast] {
        assert!(!agent.log().contains(&format!("remove the route of {OTHER}")), "{}", agent.log());
        agent.wait_ok("/readyz").await?;
    }
    Ok(())
}

async fn clean_up_leaves_the_node_as_it_was(sandbox: Sandbox) -> Result<()> {
    let site = Site::new(&sandbox).await?;
    let before = eventually("the Node's own addresses to settle", async || {
        ensure!(site.run(&site.node, "ip address show tentative").await?.is_empty(), "one is tentative");
        site.network().await
    })
    .await?;
    site.agent().await?.terminate().await?.with_code(0)?;
    assert_mentions(&site.network().await?, &BOTH);
    for _ in 0..2 {
        site.spawn_agent("-all,+net_admin", &["--clean-up"])?.exit().await?.with_code(0)?;
        assert_eq!(site.network().await?, before);
    }
    Ok(())
}
