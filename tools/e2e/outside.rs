//! A container beside the nodes, for the client and the simulated cloud.
//!
//! A client inside the cluster would prove nothing, since kube-proxy takes it past the load balancer. The cloud's
//! public addresses exist in this container alone, so the host's network is left as it is.

use anyhow::{Context, Result, ensure};
use ccm_tests::harness::eventually;
use tokio::sync::OnceCell;

use crate::cloud::{self, Credential};
use crate::kind::{Kind, Machine};
use crate::shell::Shell;
use crate::traffic::{Client, client};
use crate::{Provider, program};

/// Enough to meet each backend several times.
const REQUESTS: usize = 6;

pub(crate) struct Outside<'a> {
    shell: &'a Shell,
    name: String,
    /// The command that runs this program here, once it is copied.
    program: OnceCell<String>,
}

impl<'a> Outside<'a> {
    /// Runs the image of `node`, which has curl, ip and kubectl.
    pub(crate) async fn start(kind: &'a Kind, node: &Machine) -> Result<Self> {
        let (shell, name) = (&kind.shell, kind.outside());
        let like_node = kind.inspect(&node.name, "--network={{.HostConfig.NetworkMode}} {{.Image}}").await?;
        let flags = format!("--name={name} --cap-add=NET_ADMIN --publish=127.0.0.1::{}", client::PORT);
        shell.run(&format!("docker run --detach {flags} --entrypoint=sleep {like_node} infinity")).await?;
        Ok(Self { shell, name, program: OnceCell::new() })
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
        let servers = machines.iter().map(|it| format!(" {}={}", it.name, it.ip)).collect::<String>();
        self.start_role("cloud", &format!("{provider} {}{servers}", self.cloud_url())).await?;
        eventually("the simulated cloud", async || {
            let log = self.run("cat /cloud.log").await?;
            serde_json::from_str(&log).with_context(|| format!("it says {log:?}"))
        })
        .await
    }

    /// Starts the client that sends steady requests.
    pub(crate) async fn client(&self) -> Result<Client> {
        self.start_role("client", "").await?;
        let address = self.shell.run(&format!("docker port {} {}", self.name, client::PORT)).await?;
        Client::connect(address.parse().with_context(|| format!("the client listens on {address:?}"))?).await
    }

    /// Runs this program here. What it prints goes to `/ROLE.log`.
    async fn start_role(&self, role: &str, args: &str) -> Result<()> {
        let program = self.program.get_or_try_init(|| program::copy_to(self.shell, &self.name)).await?;
        let start = format!("exec {program} {role} {args} >/{role}.log 2>&1");
        self.shell.run_with(&format!("docker exec --detach {} sh -c", self.name), &[&start]).await.map(drop)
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

    pub(crate) async fn run(&self, line: &str) -> Result<String> {
        self.shell.run(&format!("docker exec {} {line}", self.name)).await
    }
}
