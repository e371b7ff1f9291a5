//! The life of one kind cluster.

use std::net::Ipv4Addr;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::json;

use crate::shell::Shell;
use crate::{Options, Provider};

const LOG_TAIL_LINES: usize = 60;

/// A cluster that may not exist yet. Its name is new, so no other cluster is ever touched.
pub(crate) struct Kind {
    pub(crate) shell: Shell,
    provider: Provider,
    name: String,
}

/// A node's container. Its Node has the same name.
#[derive(Clone)]
pub(crate) struct Machine {
    pub(crate) name: String,
    pub(crate) ip: Ipv4Addr,
}

impl Kind {
    pub(crate) fn named(provider: Provider, output: &Path) -> Result<Self> {
        let name = format!("{}-{:.6}", provider.daemon(), uuid::Uuid::new_v4().to_string());
        Ok(Self { shell: Shell::new(output.join(&name))?, provider, name })
    }

    /// The name of the container that holds the client and the simulated cloud.
    pub(crate) fn outside(&self) -> String {
        format!("{}-outside", self.name)
    }

    /// The name of a further network, which a scenario may create.
    pub(crate) fn second_network(&self) -> String {
        format!("{}-second", self.name)
    }

    /// Returns the control plane, and then the workers.
    pub(crate) async fn create(&self, options: &Options) -> Result<Vec<Machine>> {
        // MicroShift is one node, and has no cloud provider.
        let external = self.provider != Provider::Microshift;
        let nodes = match self.provider {
            Provider::Microshift => &["control-plane"][..],
            Provider::Openstack | Provider::Servicelb => &["control-plane", "worker"],
            // Two scenarios each kill one.
            Provider::Hcloud => &["control-plane", "worker", "worker2"],
        };
        // Without the empty provider ID, kind sets its own.
        let registration = json!({"kubeletExtraArgs": {"cloud-provider": "external", "provider-id": ""}});
        let patches = [
            json!({"kind": "InitConfiguration", "nodeRegistration": registration}),
            json!({"kind": "JoinConfiguration", "nodeRegistration": registration}),
            json!({
                "kind": "KubeletConfiguration",
                "allowedUnsafeSysctls": ["net.ipv4.ip_forward", "net.ipv6.conf.all.forwarding"],
            }),
        ];
        let networking = match self.provider {
            Provider::Servicelb => json!({"ipFamily": "dual", "kubeProxyMode": "nftables"}),
            // Release 0.1.0 cannot be told that a server has kind's IPv6 address.
            Provider::Hcloud if options.earlier.is_none() => json!({"ipFamily": "dual"}),
            _ => json!({}),
        };
        let config = json!({
            "apiVersion": "kind.x-k8s.io/v1alpha4",
            "kind": "Cluster",
            "networking": networking,
            "nodes": Vec::from_iter(nodes.iter().map(|node| json!({"role": node.trim_end_matches(char::is_numeric)}))),
            "kubeadmConfigPatches": Vec::from_iter(patches.iter().filter(|_| external).map(ToString::to_string)),
        });
        self.shell.write("kind.yaml", config.to_string())?;
        let image = options.node_image.as_ref().map(|image| format!("--image={image}")).unwrap_or_default();
        self.kind(&format!("create cluster --config=kind.yaml --retain {image}")).await?;
        self.shell.run("kubectl wait nodes --all --for=condition=Ready --timeout=5m").await?;

        let mut machines = Vec::new();
        for name in nodes.iter().map(|node| format!("{}-{node}", self.name)) {
            let ip = self.inspect(&name, "{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}").await?;
            machines
                .push(Machine { ip: ip.parse().with_context(|| format!("the address of {name}"))?, name });
        }
        Ok(machines)
    }

    pub(crate) async fn inspect(&self, container: &str, template: &str) -> Result<String> {
        self.shell.run_with(&format!("docker container inspect {container} --format"), &[template]).await
    }

    /// A field of the container's place in a network, whose name is given as an expression of Docker's templates.
    pub(crate) async fn inspect_network(
        &self,
        container: &str,
        network: &str,
        field: &str,
    ) -> Result<String> {
        self.inspect(container, &format!("{{{{(index .NetworkSettings.Networks {network}).{field}}}}}")).await
    }

    pub(crate) async fn load(&self, image: &str) -> Result<()> {
        self.kind(&format!("load docker-image {image}")).await.map(drop)
    }

    /// Saves what can be had of a cluster in any state, and prints the end of the daemon's logs.
    pub(crate) async fn save_logs(&self) {
        let _ = self.kind("export logs nodes").await;
        let _ = self.shell.run(&format!("docker cp {}:/cloud.log .", self.outside())).await;
        let get = "kubectl get --request-timeout=20s --all-namespaces";
        let objects = self.shell.run(&format!("{get} nodes,services,pods,leases,events --output=yaml")).await;
        let _ = objects.and_then(|text| self.shell.write("objects.yaml", text));

        let logs = format!(
            "kubectl logs --request-timeout=20s --namespace=kube-system --prefix --tail={LOG_TAIL_LINES} \
             --selector=app.kubernetes.io/name={}",
            self.provider.daemon()
        );
        for line in [
            format!("{get} pods,services --output=wide"),
            format!("{get} events --field-selector=type=Warning"),
            logs,
        ] {
            if let Ok(text) = self.shell.run(&line).await {
                println!("\n{text}");
            }
        }
        println!("\nThe logs are in {}", self.shell.dir().display());
    }

    pub(crate) fn explain(&self) {
        let (name, outside) = (&self.name, self.outside());
        println!(
            "\nThe cluster keeps running. To look around, to send a request from outside it, and to delete it:"
        );
        println!("  export KUBECONFIG='{}'", self.shell.kubeconfig().display());
        println!("  kubectl get nodes,services,pods --all-namespaces");
        println!("  docker exec {outside} curl --silent ADDRESS:PORT");
        println!("  docker rm --force --volumes {outside}; kind delete cluster --name {name}");
        if self.provider == Provider::Servicelb {
            println!("  docker network rm {}", self.second_network());
        }
    }

    /// Succeeds too when it was never made, or only in part.
    pub(crate) async fn delete(&self) -> Result<()> {
        let nodes = self.kind("delete cluster").await;
        let left =
            self.shell.run(&format!("docker ps --all --quiet --filter=name=^/?{}-", self.name)).await?;
        if !left.is_empty() {
            self.shell.run(&format!("docker rm --force --volumes {left}")).await?;
        }
        let left =
            self.shell.run(&format!("docker network ls --quiet --filter=name=^{}-", self.name)).await?;
        if !left.is_empty() {
            self.shell.run(&format!("docker network rm {left}")).await?;
        }
        nodes.map(drop)
    }

    async fn kind(&self, args: &str) -> Result<String> {
        self.shell.run(&format!("kind {args} --name={}", self.name)).await
    }
}
