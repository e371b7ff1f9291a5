//! Where the agent's tests take place: a client, a router, a Node and a pod, each a network namespace.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use anyhow::{Result, ensure};
use ccm_tests::harness::{Account, Cluster, Daemon, Process, Sandbox, eventually, programs, service};
use ccm_tests::microshift::{Namespace, doors, system_program};
use serde_json::json;

/// The addresses of one family.
pub(super) struct Family {
    pub(super) floating: &'static str,
    pub(super) client: &'static str,
    pub(super) node: &'static str,
    pub(super) pod: &'static str,
}

pub(super) const V4: Family =
    Family { floating: "203.0.113.5", client: "198.51.100.2", node: "192.0.2.10", pod: "10.244.0.2" };
pub(super) const V6: Family =
    Family { floating: "2001:db8:f::1", client: "2001:db8:c::2", node: "2001:db8:a::10", pod: "fd00::2" };
pub(super) const FAMILIES: [Family; 2] = [V4, V6];

/// The Service's ports: one leads to the pod, and one to a backend on the host's network.
pub(super) const TO_POD: u16 = 80;
pub(super) const TO_HOST: u16 = 81;
/// A daemon of the host listens here on every address, as the pod does.
pub(super) const DAEMON: u16 = 2222;
pub(super) const NODE_PORT: u16 = 30080;

/// What kube-proxy would make of the Service, under policy Local.
const KUBE_PROXY: &str = "
table inet proxy {
    chain services {
        ip daddr 203.0.113.5 meta l4proto { tcp, udp } th dport 80 dnat ip to 10.244.0.2:2222
        ip6 daddr 2001:db8:f::1 meta l4proto { tcp, udp } th dport 80 dnat ip6 to [fd00::2]:2222
        ip daddr 203.0.113.5 meta l4proto { tcp, udp } th dport 81 dnat ip to 192.0.2.10:2222
        ip6 daddr 2001:db8:f::1 meta l4proto { tcp, udp } th dport 81 dnat ip6 to [2001:db8:a::10]:2222
        meta nfproto ipv4 fib daddr type local tcp dport 30080 dnat ip to 10.244.0.2:2222
        meta nfproto ipv6 fib daddr type local tcp dport 30080 dnat ip6 to [fd00::2]:2222
    }
    chain prerouting { type nat hook prerouting priority -100; jump services; }
    chain output { type nat hook output priority -100; jump services; }
}";

/// Counts the packets for a Floating IP that the Node sends back.
const ROUTER: &str = "
table inet router {
    counter returned { }
    chain prerouting {
        type filter hook prerouting priority 0;
        iifname eth0 ip daddr 203.0.113.5 counter name returned
        iifname eth0 ip6 daddr 2001:db8:f::1 counter name returned
    }
}";

/// How the router delivers a Floating IP.
#[derive(Clone, Copy, Debug)]
pub(super) enum Delivery {
    /// To the Node's own address.
    NextHop,
    /// To whoever answers ARP or NDP for it.
    OnLink,
}

pub(super) struct Site {
    pub(super) cluster: Cluster,
    pub(super) account: Account,
    pub(super) client: Namespace,
    pub(super) router: Namespace,
    pub(super) node: Namespace,
    pub(super) pod: Namespace,
    sandbox: Sandbox,
}

impl Site {
    pub(super) async fn new(sandbox: &Sandbox) -> Result<Self> {
        Self::on(sandbox, sandbox.cluster()).await
    }

    /// The router delivers on-link, and the Service `web` has published both Floating IPs.
    pub(super) async fn on(
        sandbox: &Sandbox,
        cluster: impl Future<Output = Result<Cluster>>,
    ) -> Result<Self> {
        let node = Namespace::new(sandbox).await?;
        let (router, pod) = (node.add_neighbour("eth0").await?, node.add_neighbour("pod").await?);
        let client = router.add_neighbour("lan").await?;
        let cluster = cluster.await?;
        node.lead_out(cluster.url().trim_start_matches("https://").parse()?).await?;
        let rules = json!([{"apiGroups": [""], "resources": ["services"], "verbs": ["list", "watch"]}]);
        let account = cluster.account_with(serde_json::from_value(rules)?).await?;
        let site = Self { cluster, account, client, router, node, pod, sandbox: sandbox.clone() };
        site.wire().await?;
        site.publish("web", &[V4.floating, V6.floating]).await?;
        Ok(site)
    }

    async fn wire(&self) -> Result<()> {
        let Self { client, router, node, pod, .. } = self;
        for (host, link, v4, v6) in [
            (client, "eth0", V4.client, V6.client),
            (router, "lan", "198.51.100.1", "2001:db8:c::1"),
            (router, "eth0", "192.0.2.1", "2001:db8:a::2"),
            (node, "eth0", V4.node, V6.node),
            (node, "pod", "10.244.0.1", "fd00::1"),
            (pod, "eth0", V4.pod, V6.pod),
        ] {
            host.ip(&format!("address add {v4}/24 dev {link}")).await?;
            host.ip(&format!("address add {v6}/64 dev {link} nodad")).await?;
        }
        for (host, gateways) in [
            (client, ["198.51.100.1", "2001:db8:c::1"]),
            (node, ["192.0.2.1", "2001:db8:a::2"]),
            (pod, ["10.244.0.1", "fd00::1"]),
        ] {
            for gateway in gateways {
                host.ip(&format!("route add default via {gateway}")).await?;
            }
        }
        for (host, rules) in [(router, ROUTER), (node, KUBE_PROXY)] {
            host.forward_with(rules).await?;
            self.set(host, "ipv6/conf/all/forwarding", 1).await?;
        }
        self.set(node, "ipv4/conf/all/rp_filter", 1).await?;
        self.deliver(Delivery::OnLink).await?;
        for host in [client, node, pod] {
            self.packets(host, &["serve", &DAEMON.to_string()])?.wait_log(doors::READY).await?;
        }
        // A router solicits from its link-local address, which is tentative at first.
        eventually("IPv6 to reach the pod", async || self.ask(client, "tcp", V6.node, NODE_PORT).await)
            .await
            .map(drop)
    }

    /// Writes a setting below `/proc/sys/net`.
    pub(super) async fn set(&self, host: &Namespace, setting: &str, value: u32) -> Result<()> {
        let script = format!("echo {value} >/proc/sys/net/{setting}");
        self.sandbox
            .spawn(host.command("/bin/sh")?.args(["-c", &script]))?
            .exit()
            .await?
            .with_code(0)
            .map(drop)
    }

    /// The router also forgets who has answered.
    pub(super) async fn deliver(&self, delivery: Delivery) -> Result<()> {
        for (range, node) in [(V4.floating, V4.node), ("2001:db8:f::/64", V6.node)] {
            let via = match delivery {
                Delivery::NextHop => format!("via {node}"),
                Delivery::OnLink => "dev eth0".into(),
            };
            self.router.ip(&format!("route replace {range} {via}")).await?;
        }
        self.router.ip("neighbour flush dev eth0").await
    }

    /// Creates a Service with the status that the daemon would write.
    pub(super) async fn publish(&self, name: &str, addresses: &[&str]) -> Result<()> {
        self.cluster.add_service(service(name)).await?;
        self.write_status(name, addresses, "True", addresses).await
    }

    /// Writes the published addresses, and the condition `FloatingIP` with the addresses that it names.
    pub(super) async fn write_status(
        &self,
        name: &str,
        ingress: &[&str],
        status: &str,
        named: &[&str],
    ) -> Result<()> {
        let message = Vec::from_iter(named.iter().map(|ip| format!("{ip} is on Node a"))).join(", ");
        let condition = json!({
            "type": "FloatingIP",
            "status": status,
            "reason": "Assigned",
            "message": message,
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        });
        let ingress = Vec::from_iter(ingress.iter().map(|ip| json!({"ip": ip})));
        let patch = json!({"status": {"loadBalancer": {"ingress": ingress}, "conditions": [condition]}});
        self.cluster.patch_service_status(name, patch).await.map(drop)
    }

    /// Starts an agent, and waits until it is ready.
    pub(super) async fn agent(&self) -> Result<Daemon> {
        let agent = self.start(self.account.kubeconfig(), &[]).await?;
        agent.wait_ok("/readyz").await?;
        Ok(agent)
    }

    pub(super) async fn start(&self, kubeconfig: &Path, args: &[&str]) -> Result<Daemon> {
        let probes = self.sandbox.port()?.to_string();
        let outside = self.node.lead_in(&probes).await?;
        let own = [&*format!("--kubeconfig={}", kubeconfig.display()), "--health-address", &probes]
            .map(String::from);
        let args = Vec::from_iter(own.iter().map(String::as_str).chain(args.iter().copied()));
        Daemon::serving_at(self.spawn_agent("-all,+net_admin", &args)?, outside)
    }

    /// Runs `ccm-hcloud agent` on the Node with these capabilities, as `setpriv` spells them.
    pub(super) fn spawn_agent(&self, capabilities: &str, args: &[&str]) -> Result<Process> {
        let mut command = self.node.command(system_program("setpriv", "util-linux")?)?;
        command.args(["--inh-caps=-all", &format!("--bounding-set={capabilities}")]);
        self.sandbox.spawn(command.arg(programs::built("ccm-hcloud")?).arg("agent").args(args))
    }

    pub(super) fn packets(&self, host: &Namespace, args: &[&str]) -> Result<Process> {
        self.sandbox.spawn(host.command(programs::built("packets")?)?.args(args))
    }

    /// The address from which the server has seen `from` come, over `tcp` or `udp`.
    pub(super) async fn ask(&self, from: &Namespace, protocol: &str, ip: &str, port: u16) -> Result<String> {
        let exit = self.packets(from, &[protocol, &endpoint(ip, port)?])?.exit().await?;
        Ok(exit.with_code(0)?.stdout.trim().into())
    }

    /// Waits until the client reaches both of the Service's backends in every way, under its own address.
    pub(super) async fn wait_served(&self) -> Result<()> {
        for Family { floating, client, .. } in FAMILIES {
            for (protocol, port) in [("tcp", TO_POD), ("udp", TO_POD), ("tcp", TO_HOST), ("udp", TO_HOST)] {
                let ask = async || self.ask(&self.client, protocol, floating, port).await;
                assert_eq!(eventually(&format!("{protocol} to {floating} port {port}"), ask).await?, client);
            }
        }
        Ok(())
    }

    /// Fails if the client gets an answer from one of these ports on a Floating IP.
    pub(super) async fn ensure_closed(&self, ports: &[(&str, u16)]) -> Result<()> {
        let mut asking = Vec::new();
        for Family { floating, .. } in FAMILIES {
            for (protocol, port) in ports {
                let server = endpoint(floating, *port)?;
                asking.push((self.packets(&self.client, &[protocol, &server])?, protocol, server));
            }
        }
        for (process, protocol, server) in asking {
            ensure!(process.exit().await?.code == Some(1), "{server} answers over {protocol}");
        }
        Ok(())
    }

    /// What `ip` or `nft` prints, as in `run(&site.node, "ip route")`.
    pub(super) async fn run(&self, host: &Namespace, line: &str) -> Result<String> {
        let (program, args) = line.split_once(' ').unwrap_or((line, ""));
        let mut command = host.command(system_program(program, "iproute2 or nftables")?)?;
        let exit = self.sandbox.spawn(command.args(args.split(' ')))?.exit().await?;
        Ok(exit.with_code(0)?.stdout)
    }

    /// The Node's addresses, routes, rules and proxy entries, and its nftables.
    pub(super) async fn network(&self) -> Result<String> {
        let mut all = String::new();
        for line in ["ip -br address", "ip route show table all", "ip -6 rule", "ip neighbour show proxy"] {
            all += &self.run(&self.node, line).await?;
        }
        Ok(all + &self.run(&self.node, "nft list ruleset").await?)
    }

    /// Waits until the agent has routes for exactly these addresses.
    pub(super) async fn wait_routed(&self, addresses: &[&str]) -> Result<()> {
        eventually(&format!("routes for {addresses:?} alone"), async || {
            let routes = self.run(&self.node, "ip route show table all dev veth-fip protocol 104").await?;
            let routed = Vec::from_iter(routes.lines().filter_map(|line| line.split(' ').next()));
            ensure!(routed == addresses, "they are for {routed:?}");
            Ok(())
        })
        .await
    }
}

pub(super) fn endpoint(ip: &str, port: u16) -> Result<String> {
    Ok(SocketAddr::new(ip.parse::<IpAddr>()?, port).to_string())
}
