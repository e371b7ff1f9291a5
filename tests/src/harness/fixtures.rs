//! Nodes and Services for tests, and short ways to read them.

use k8s_openapi::api::core::v1::{
    Node, NodeAddress, NodeCondition, NodeSpec, Service, ServicePort, ServiceSpec, Taint,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

/// The taint of a Node that waits for its cloud controller.
pub const UNINITIALIZED_TAINT: &str = "node.cloudprovider.kubernetes.io/uninitialized";
/// The taint of a Node whose server is powered off.
pub const SHUTDOWN_TAINT: &str = "node.cloudprovider.kubernetes.io/shutdown";

/// A Ready Node with no provider ID, taint or address.
pub fn node(name: &str) -> NodeFixture {
    let mut node = Node::default();
    node.metadata.name = Some(name.into());
    NodeFixture(node).ready(true)
}

/// A Service of type LoadBalancer with TCP port 80, named `name` or `namespace/name`.
pub fn service(name: &str) -> ServiceFixture {
    let (namespace, name) = split_name(name);
    let mut service = Service::default();
    service.metadata.namespace = Some(namespace.into());
    service.metadata.name = Some(name.into());
    ServiceFixture(service).spec(|spec| spec.type_ = Some("LoadBalancer".into())).ports([80])
}

/// A Node in the making.
#[derive(Clone, Debug)]
#[must_use]
pub struct NodeFixture(Node);

impl NodeFixture {
    /// Sets `spec.providerID`.
    pub fn provider_id(self, id: impl Into<String>) -> Self {
        self.spec(|spec| spec.provider_id = Some(id.into()))
    }

    /// As a kubelet with `--cloud-provider=external` registers it.
    pub fn uninitialized(self) -> Self {
        self.taint(UNINITIALIZED_TAINT)
    }

    /// Adds a `NoSchedule` taint.
    pub fn taint(self, key: &str) -> Self {
        let taint = Taint {
            key: key.into(),
            value: Some("true".into()),
            effect: "NoSchedule".into(),
            time_added: None,
        };
        self.spec(|spec| spec.taints.get_or_insert_default().push(taint))
    }

    /// Sets the `Ready` condition.
    pub fn ready(mut self, ready: bool) -> Self {
        self.0.status.get_or_insert_default().conditions = Some(vec![ready_condition(ready)]);
        self
    }

    /// Adds an address of a type such as `InternalIP`.
    pub fn address(mut self, kind: &str, address: impl Into<String>) -> Self {
        let address = NodeAddress { type_: kind.into(), address: address.into() };
        self.0.status.get_or_insert_default().addresses.get_or_insert_default().push(address);
        self
    }

    /// Adds a label.
    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.0.labels_mut().insert(key.into(), value.into());
        self
    }

    /// Adds an annotation.
    pub fn annotation(mut self, key: &str, value: &str) -> Self {
        self.0.annotations_mut().insert(key.into(), value.into());
        self
    }

    /// Changes anything else in the spec.
    pub fn spec(mut self, edit: impl FnOnce(&mut NodeSpec)) -> Self {
        edit(self.0.spec.get_or_insert_default());
        self
    }
}

impl From<NodeFixture> for Node {
    fn from(fixture: NodeFixture) -> Self {
        fixture.0
    }
}

/// A Service in the making.
#[derive(Clone, Debug)]
#[must_use]
pub struct ServiceFixture(Service);

impl ServiceFixture {
    /// Replaces the ports with these TCP ports. The API server picks the node ports.
    pub fn ports(self, ports: impl IntoIterator<Item = u16>) -> Self {
        ports.into_iter().fold(self.spec(|spec| spec.ports = None), |service, port| service.port("TCP", port))
    }

    /// Adds a port, named like `udp-53`.
    pub fn port(self, protocol: &str, port: u16) -> Self {
        let port = ServicePort {
            name: Some(format!("{}-{port}", protocol.to_lowercase())),
            protocol: Some(protocol.into()),
            port: port.into(),
            ..ServicePort::default()
        };
        self.spec(|spec| spec.ports.get_or_insert_default().push(port))
    }

    /// Adds an annotation.
    pub fn annotation(mut self, key: &str, value: &str) -> Self {
        self.0.annotations_mut().insert(key.into(), value.into());
        self
    }

    /// Adds a label.
    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.0.labels_mut().insert(key.into(), value.into());
        self
    }

    /// Adds a finalizer.
    pub fn finalizer(mut self, name: &str) -> Self {
        self.0.finalizers_mut().push(name.into());
        self
    }

    /// Sets `spec.loadBalancerClass`.
    pub fn class(self, class: &str) -> Self {
        self.spec(|spec| spec.load_balancer_class = Some(class.into()))
    }

    /// Changes anything else in the spec.
    pub fn spec(mut self, edit: impl FnOnce(&mut ServiceSpec)) -> Self {
        edit(self.0.spec.get_or_insert_default());
        self
    }
}

impl From<ServiceFixture> for Service {
    fn from(fixture: ServiceFixture) -> Self {
        fixture.0
    }
}

/// What tests ask of a Node.
pub trait NodeFacts {
    /// `spec.providerID`.
    fn provider_id(&self) -> Option<&str>;
    /// The keys of its taints, in order.
    fn taint_keys(&self) -> Vec<&str>;
    /// Its addresses in order, each as type and address.
    fn addresses(&self) -> Vec<(&str, &str)>;
    /// The value of a label.
    fn label(&self, key: &str) -> Option<&str>;

    /// Whether it has a taint with this key.
    fn has_taint(&self, key: &str) -> bool {
        self.taint_keys().contains(&key)
    }
}

impl NodeFacts for Node {
    fn provider_id(&self) -> Option<&str> {
        self.spec.as_ref()?.provider_id.as_deref()
    }

    fn taint_keys(&self) -> Vec<&str> {
        self.spec.iter().flat_map(|spec| &spec.taints).flatten().map(|taint| taint.key.as_str()).collect()
    }

    fn addresses(&self) -> Vec<(&str, &str)> {
        let addresses = self.status.iter().flat_map(|status| &status.addresses).flatten();
        addresses.map(|address| (address.type_.as_str(), address.address.as_str())).collect()
    }

    fn label(&self, key: &str) -> Option<&str> {
        self.labels().get(key).map(String::as_str)
    }
}

/// What tests ask of a Service.
pub trait ServiceFacts {
    /// The IPs and host names in its status, in order.
    fn ingress(&self) -> Vec<&str>;
    /// Its condition of this type.
    fn condition(&self, type_: &str) -> Option<&Condition>;
    /// Its `LoadBalancerReady` condition.
    fn ready_condition(&self) -> Option<&Condition> {
        self.condition("LoadBalancerReady")
    }
    /// The node port of one of its ports.
    fn node_port(&self, port: u16) -> Option<u16>;
}

impl ServiceFacts for Service {
    fn ingress(&self) -> Vec<&str> {
        let ingress = self.status.as_ref().and_then(|status| status.load_balancer.as_ref()?.ingress.as_ref());
        ingress.into_iter().flatten().filter_map(|it| it.ip.as_deref().or(it.hostname.as_deref())).collect()
    }

    fn condition(&self, type_: &str) -> Option<&Condition> {
        self.status.as_ref()?.conditions.as_ref()?.iter().find(|it| it.type_ == type_)
    }

    fn node_port(&self, port: u16) -> Option<u16> {
        let found = self.spec.as_ref()?.ports.as_ref()?.iter().find(|it| it.port == i32::from(port))?;
        found.node_port?.try_into().ok()
    }
}

pub(super) fn ready_condition(ready: bool) -> NodeCondition {
    NodeCondition {
        type_: "Ready".into(),
        status: if ready { "True" } else { "False" }.into(),
        last_heartbeat_time: Some(Time(Timestamp::now())),
        ..NodeCondition::default()
    }
}

pub(super) fn split_name(name: &str) -> (&str, &str) {
    name.split_once('/').unwrap_or(("default", name))
}
