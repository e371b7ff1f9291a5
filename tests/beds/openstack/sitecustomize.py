"""The bed's changes to Octavia's code. Octavia's processes load this at start."""

from functools import partial

from octavia.controller.worker.v2.controller_worker import ControllerWorker
from octavia.controller.worker.v2.flows.load_balancer_flows import LoadBalancerFlows
from octavia.controller.worker.v2.tasks.network_tasks import GetAmphoraeNetworkConfigs
from octavia_lib.api.drivers.driver_lib import DriverLibrary

# The OVN provider has no setting for these sockets and looks in /var/run/octavia.
DriverLibrary.__init__.__defaults__ = tuple(f"$DIR/run/{name}.sock" for name in ("status", "stats", "get"))

# Octavia 11.0.0 cannot finish a one-call load balancer: the worker drops the listeners
# when it builds the flow, and the listener steps lack one of their inputs.
stock_run_flow = ControllerWorker.run_flow
stock_listener_steps = LoadBalancerFlows._create_listeners_flow


def run_flow(self, flow, *args, store, **options):
    stock_run_flow(self, partial(flow, **options), *args, store=store)


def listener_steps(self):
    steps = stock_listener_steps(self)
    # After the member networks are plugged, before the amphorae are told about them.
    steps.insert(3, GetAmphoraeNetworkConfigs(provides="amphorae_network_config"))
    return steps


ControllerWorker.run_flow = run_flow
LoadBalancerFlows._create_listeners_flow = listener_steps
