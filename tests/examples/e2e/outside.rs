//! A container beside the nodes, for the client and the simulated cloud.
//!
//! A client inside the cluster would prove nothing, since kube-proxy takes it past the load balancer. The cloud's
//! public addresses exist in this container alone, so the host's network is left as it is.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use ccm_tests::harness::eventually;

use crate::Provider;
use crate::cloud::{self, Credential};
use crate::kind::{Kind, Machine};
use crate::shell::Shell;

/// Enough to meet each backend several times.
const REQUESTS: usize = 6;

pub(crate) struct Outside<'a> {
    shell: &'a Shell,
    name: String,
}

impl<'a> Outside<'a> {
    /// Runs the image of `node`, which has curl, ip and kubectl.
    pub(crate) async fn start(kind: &'a Kind, node: &Machine) -> Result<Self> {
        let (shell, name) = (&kind.shell, kind.outside());
        let like_node = kind.inspect(&node.name, "--network={{.HostConfig.NetworkMode}} {{.Image}}").await?;
        shell.run(&format!("docker run --detach --name={name} --cap-add=NET_ADMIN --entrypoint=sleep {like_node} infinity")).await?;
        Ok(Self { shell, name })
    }

    /// The simulated cloud's URL, by a name that the daemon has to resolve.
    pub(crate) fn cloud_url(&self) -> String {
        format!("http://{}:{}", self.name, cloud::PORT)
    }

    /// Starts a cloud that has a server for each of `machines`.
    pub(crate) async fn simulate(&self, provider: Provider, machines: &[Machine]) -> Result<Credential> {
        for range in cloud::PUBLIC_RANGES {
            self.run(&format!("ip route add local {range} dev lo")).await?;
        }
        let program = self.bring_this_program().await?;
        let servers = machines.iter().map(|it| format!(" {}={}", it.name, it.ip)).collect::<String>();
        let start = format!(
            "exec {program} cloud {} {}{servers} >/cloud.log 2>&1",
            provider.name(),
            self.cloud_url()
        );
        self.shell.run_with(&format!("docker exec --detach {} sh -c", self.name), &[&start]).await?;
        eventually("the simulated cloud", async || {
            let log = self.run("cat /cloud.log").await?;
            serde_json::from_str(&log).with_context(|| format!("it says {log:?}"))
        })
        .await
    }

    /// With its own libraries, since the image's may be older. Returns the command that runs it.
    async fn bring_this_program(&self) -> Result<String> {
        let program = std::env::current_exe()?;
        let program = program.to_str().context("this program's path is not UTF-8")?;
        let linked = self.shell.run_with("ldd", &[program]).await?;
        let libraries: Vec<_> = linked.split_whitespace().filter(|word| word.starts_with('/')).collect();
        let loader = libraries.iter().rfind(|path| path.contains("/ld-")).context("ldd names no loader")?;
        let copy_of = |path: &str| {
            Path::new("/e2e").join(path.rsplit('/').next().unwrap_or(path)).display().to_string()
        };

        self.run("mkdir /e2e").await?;
        for file in libraries.iter().chain([&program]) {
            self.shell
                .run_with("docker cp --follow-link", &[file, &format!("{}:{}", self.name, copy_of(file))])
                .await?;
        }
        Ok(format!("{} --library-path /e2e {}", copy_of(loader), copy_of(program)))
    }

    /// Waits until `answer` is the reply to each of several connections to `address`.
    pub(crate) async fn reach(&self, address: &str, port: u16, answer: &str) -> Result<()> {
        eventually(&format!("{address}:{port} to answer {answer:?}"), async || {
            let replies = self.request(address, port).await?;
            ensure!(replies.lines().eq([answer; REQUESTS]), "the replies are {replies:?}");
            Ok(())
        })
        .await
    }

    /// Waits until `address` refuses connections.
    pub(crate) async fn refused(&self, address: &str, port: u16) -> Result<()> {
        eventually(&format!("{address}:{port} to refuse"), async || {
            let outcome = self.request(address, port).await;
            ensure!(
                outcome.as_ref().is_err_and(|it| it.to_string().contains("curl: (7)")),
                "it gives {outcome:?}"
            );
            Ok(())
        })
        .await
    }

    async fn request(&self, address: &str, port: u16) -> Result<String> {
        let curl = "curl --silent --show-error --fail --fail-early --noproxy * --max-time 3 --http1.0";
        self.run(&format!("{curl} http://{address}:{port}/?[1-{REQUESTS}]")).await
    }

    /// Runs kubectl as the cluster's administrator, through another address than the kubeconfig's.
    pub(crate) async fn kubectl(&self, address: &str, args: &str) -> Result<String> {
        self.shell.run(&format!("docker cp kubeconfig {}:/kubeconfig", self.name)).await?;
        // The certificate was issued before the address existed.
        let server = format!("--server=https://{address}:6443 --tls-server-name=kubernetes");
        self.run(&format!(
            "env NO_PROXY=* kubectl --kubeconfig=/kubeconfig {server} --request-timeout=10s {args}"
        ))
        .await
    }

    async fn run(&self, line: &str) -> Result<String> {
        self.shell.run(&format!("docker exec {} {line}", self.name)).await
    }
}
