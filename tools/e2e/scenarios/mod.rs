//! What the four daemons' scenarios share.

mod backends;
mod clients;
mod floating_ips;
mod hcloud;
mod hcloud_groups;
mod microshift;
mod openstack;
mod servicelb;
mod upgrade;

use anyhow::{Context, Result, ensure};
use ccm_tests::harness::{Admin, NodeFacts, ServiceFacts, ServiceFixture, UNINITIALIZED_TAINT, eventually};
use k8s_openapi::api::core::v1::{Node, Service};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;
use kube::api::DeleteParams;
use serde_json::{Value, json};

use self::backends::Backends;
use crate::kind::{Kind, Machine};
use crate::outside::Outside;
use crate::prometheus::Prometheus;
use crate::release::Release;
use crate::shell::Shell;
use crate::{Options, Provider, step};

const POD_PORT: i32 = 8080;
/// kubeadm puts it on the control plane.
const EXCLUDED: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

struct World<'a> {
    options: &'a Options,
    kind: &'a Kind,
    shell: &'a Shell,
    admin: Admin,
    /// The control plane comes first.
    machines: Vec<Machine>,
    outside: Outside<'a>,
    release: Release<'a>,
    prometheus: Prometheus,
    image: String,
}

pub(crate) async fn play(provider: Provider, kind: &Kind, options: &Options) -> Result<()> {
    let (shell, image) = (&kind.shell, format!("{}:{}", provider.daemon(), options.tag));
    shell.run(&format!("docker image inspect --format={{{{.Id}}}} {image}")).await?;
    let machines = step("A kind cluster is up", kind.create(options)).await?;
    let world = step(&format!("It has the image {image}"), async {
        let (outside, ()) = tokio::try_join!(Outside::start(kind, &machines[0]), kind.load(&image))?;
        let admin = Admin::connect(&shell.kubeconfig()).await?;
        let release = Release::package(shell, admin.clone(), provider, &options.tag).await?;
        let prometheus = Prometheus::start(shell, &release.selector()).await?;
        Ok(World {
            options,
            kind,
            shell,
            admin,
            machines,
            outside,
            release,
            prometheus,
            image: image.clone(),
        })
    })
    .await?;
    match (&options.earlier, provider) {
        (Some(earlier), _) => upgrade::play(&world, provider, earlier).await,
        (None, Provider::Hcloud) => hcloud::play(&world).await,
        (None, Provider::Openstack) => openstack::play(&world).await,
        (None, Provider::Servicelb) => servicelb::play(&world).await,
        (None, Provider::Microshift) => microshift::play(&world).await,
    }?;
    world.release.ensure_no_restart().await
}

impl World<'_> {
    /// Adds a pod that answers with its name. It is scheduled only once its Node is initialised.
    async fn add_pod(&self, name: &str, machine: &Machine, host_port: Option<u16>) -> Result<()> {
        let serve = format!("echo {name} >/tmp/index.html; exec httpd -f -p {POD_PORT} -h /tmp");
        let pod = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name, "namespace": "default", "labels": {"app": name}},
            "spec": {
                "nodeSelector": {"kubernetes.io/hostname": machine.name},
                "tolerations": [{"key": "node-role.kubernetes.io/control-plane", "operator": "Exists"}],
                "containers": [{
                    "name": "httpd",
                    "image": self.options.busybox_image,
                    "command": ["sh", "-c", serve],
                    "ports": [{"containerPort": POD_PORT, "hostPort": host_port.unwrap_or_default()}],
                }],
            },
        });
        // A new cluster refuses pods until it has made the default ServiceAccount.
        eventually(&format!("Pod {name} to be accepted"), async || self.admin.apply(&pod).await).await
    }

    /// Adds a Service that leads to the pod of this name.
    async fn expose(&self, service: ServiceFixture, pod: &str) -> Result<Service> {
        let service = service.spec(|spec| {
            spec.selector = Some([("app".into(), pod.into())].into());
            spec.ports
                .iter_mut()
                .flatten()
                .for_each(|port| port.target_port = Some(IntOrString::Int(POD_PORT)));
        });
        self.admin.add_service(service).await
    }

    /// Waits until the Service is ready with `count` addresses, and each leads to `pod`. Returns them in order.
    async fn reach(&self, service: &str, count: usize, pod: &str) -> Result<Vec<String>> {
        self.shell.run(&format!("kubectl wait pod/{pod} --for=condition=Ready --timeout=3m")).await?;
        self.admin.wait_ready(service).await?;
        let what = format!("{count} addresses");
        let service = self.admin.wait_service(service, &what, |it| it.ingress().len() == count).await?;
        let port = service.spec.iter().flat_map(|spec| &spec.ports).flatten().next().context("no port")?.port;
        let mut addresses: Vec<_> = service.ingress().into_iter().map(String::from).collect();
        for address in &addresses {
            self.outside.reach(address, port.try_into()?, pod).await?;
        }
        addresses.sort();
        Ok(addresses)
    }

    /// [`Self::expose`] and [`Self::reach`] for a Service with one address.
    async fn serve(&self, service: ServiceFixture, pod: &str) -> Result<Vec<String>> {
        self.reach(&self.expose(service, pod).await?.name_any(), 1, pod).await
    }

    async fn add_secret(&self, name: &str, data: Value) -> Result<()> {
        let metadata = json!({"name": name, "namespace": "kube-system"});
        self.admin
            .apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}))
            .await
    }

    /// Installs the chart, and returns the Nodes once it has initialised them.
    async fn install_and_initialise(&self, values: &Value, scheme: &str) -> Result<Vec<Node>> {
        for Machine { name, .. } in &self.machines {
            ensure!(
                self.admin.node(name).await?.has_taint(UNINITIALIZED_TAINT),
                "{name} waits for no controller"
            );
        }
        step(
            "helm installs the packaged chart on Nodes that are tainted uninitialized",
            self.release.install(values),
        )
        .await?;
        step("The taints go, and the Nodes get provider IDs", async {
            let mut nodes = Vec::new();
            for Machine { name, ip } in &self.machines {
                let node = self.admin.wait_initialized(name).await?;
                let (id, addresses) = (node.provider_id().unwrap_or_default(), node.addresses());
                ensure!(id.starts_with(scheme), "{name} has the provider ID {id:?}");
                ensure!(addresses.contains(&("InternalIP", &ip.to_string())), "{name} has {addresses:?}");
                nodes.push(node);
            }
            Ok(nodes)
        })
        .await
    }

    async fn scrape(&self, replicas: usize, service: &str) -> Result<()> {
        step("Prometheus scrapes every replica, and sees the Service ready", async {
            self.prometheus.wait("ccm_build_info and on (instance) up == 1", replicas).await?;
            self.prometheus.wait(&format!("ccm_service_ready{{service={service:?}}} == 1"), 1).await
        })
        .await
        .map(drop)
    }

    /// Stops the pod of a Service that serves, and starts it again. `verdict` is the condition in between.
    async fn stop_and_start(&self, service: &str, pod: &str, machine: &Machine, verdict: &str) -> Result<()> {
        step("The pod stops, and LoadBalancerHealthy turns False with the cause", async {
            self.admin.wait_health(service, "True Healthy", &[]).await?;
            // kube-proxy goes on using a pod while it terminates.
            self.shell.run(&format!("kubectl delete pod {pod} --grace-period=1")).await?;
            self.admin.wait_health(service, verdict, &["0 of", "no ready endpoint"]).await?;
            let failure =
                self.release.exec("status").await.err().context("status says that all is well")?.to_string();
            ensure!(failure.contains("exit status: 2") && failure.contains("no ready endpoint"), "{failure}");
            Ok(())
        })
        .await?;
        step("It starts, and the condition turns True", async {
            self.add_pod(pod, machine, None).await?;
            self.admin.wait_health(service, "True Healthy", &[]).await.map(drop)
        })
        .await?;
        self.exec_status(service, "Healthy").await
    }

    async fn exec_status(&self, service: &str, state: &str) -> Result<()> {
        step("kubectl exec runs status and plan with the daemon's own flags", async {
            let status = self.release.exec(&format!("status --service=default/{service}")).await?;
            ensure!(status.lines().nth(1).is_some_and(|row| row.ends_with(state)), "it says:\n{status}");
            let plan = self.release.exec(&format!("plan --service=default/{service}")).await?;
            ensure!(plan.contains("Nothing to change"), "it says:\n{plan}");
            Ok(())
        })
        .await
    }

    /// Deletes the leader's pod, and has the other one do `work`.
    async fn fail_over<T>(&self, lease: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
        step("The leader's pod is deleted, and the other serves a new Service", async {
            self.release.ensure_no_restart().await?;
            let leader = eventually("a leader", async || self.release.leader(lease).await).await?;
            let pods: Vec<_> = self.release.pods().await?.iter().map(ResourceExt::name_any).collect();
            let other = pods.iter().find(|pod| **pod != leader).context("there is no second replica")?;

            // Otherwise the deleted pod's successor might win.
            self.cordon(true).await?;
            self.release.api().delete(&leader, &DeleteParams::default()).await?;
            eventually(&format!("{other} to lead"), async || {
                let now = self.release.leader(lease).await?;
                ensure!(now == *other, "{now} leads");
                Ok(())
            })
            .await?;
            self.cordon(false).await?;
            let done = work.await?;
            self.prometheus
                .wait(&format!("leader_election_master_status{{instance={other:?}}} == 1"), 1)
                .await?;
            Ok(done)
        })
        .await
    }

    async fn cordon(&self, on: bool) -> Result<()> {
        for Machine { name, .. } in &self.machines {
            self.admin.patch_node(name, json!({"spec": {"unschedulable": on}})).await?;
        }
        Ok(())
    }

    /// Replaces the chart by the manifest of a Go controller, in which `IMAGE` stands for ours.
    async fn swap_into(&self, manifest: &str, workload: &str) -> Result<()> {
        self.release.uninstall().await?;
        self.shell.write("swap.yaml", manifest.replace("IMAGE", &self.image))?;
        self.shell.run("kubectl apply --filename=swap.yaml").await?;
        self.release.rolled_out(workload).await
    }
}

fn local(service: ServiceFixture) -> ServiceFixture {
    service.spec(|spec| spec.external_traffic_policy = Some("Local".into()))
}
