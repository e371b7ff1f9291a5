//! Restarts kube-proxy in a mode.

use std::fmt;

use anyhow::{Context, Result, ensure};
use ccm_tests::harness::eventually;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::PostParams;

use crate::kind::Machine;
use crate::scenarios::World;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ProxyMode {
    Iptables,
    Nftables,
}

impl fmt::Display for ProxyMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Iptables { "iptables" } else { "nftables" })
    }
}

/// Returns once every Node has the rules of this mode, and none of the other's.
pub(super) async fn restart(world: &World<'_>, mode: ProxyMode) -> Result<()> {
    let api = Api::<ConfigMap>::namespaced(world.admin.client(), "kube-system");
    let mut map = api.get("kube-proxy").await?;
    let text = map.data.as_mut().and_then(|data| data.get_mut("config.conf")).context("no config.conf")?;
    let mut config: serde_yaml::Value = serde_yaml::from_str(text)?;
    config["mode"] = mode.to_string().into();
    *text = serde_yaml::to_string(&config)?;
    api.replace("kube-proxy", &PostParams::default(), &map).await?;

    // With no request, it lags by minutes on two cores where pods start.
    world
        .shell
        .run("kubectl set resources --namespace=kube-system daemonset/kube-proxy --requests=cpu=500m")
        .await?;
    world
        .shell
        .run("kubectl delete pods --ignore-not-found --namespace=kube-system --selector=k8s-app=kube-proxy")
        .await?;
    for Machine { name, .. } in &world.machines {
        let on_node = async |line: &str| world.shell.run(&format!("docker exec {name} {line}")).await;
        eventually(&format!("kube-proxy on {name} to use {mode}"), async || {
            let health = "curl --silent --show-error --fail --noproxy * http://127.0.0.1:10256/healthz";
            on_node(health).await?;
            for (family, iptables) in [("ip", "iptables"), ("ip6", "ip6tables")] {
                let nftables = on_node(&format!("nft list chain {family} kube-proxy services")).await.is_ok();
                let iptables =
                    on_node(&format!("{iptables} -t nat -S PREROUTING")).await?.contains("KUBE-SERVICES");
                ensure!(
                    (nftables, iptables) == (mode == ProxyMode::Nftables, mode == ProxyMode::Iptables),
                    "for {family}, nftables has rules: {nftables}, and iptables: {iptables}"
                );
            }
            Ok(())
        })
        .await?;
    }
    Ok(())
}
