"""Fills a new testbed. `bed up` runs it in DIR, with ports and password in the environment."""

import subprocess
import sys
import time
from os import environ
from pathlib import Path
from string import Template

import openstack
import yaml

PASSWORD = environ["PASSWORD"]


def url(service, path=""):
    return f"http://127.0.0.1:{environ[service]}{path}"


def cloud(auth_type, **auth):
    auth["auth_url"] = url("KEYSTONE", "/v3")
    return {"auth_type": auth_type, "auth": auth, "region_name": "RegionOne"}


def login(name):
    return cloud(
        "v3password",
        username=name,
        password=PASSWORD,
        project_name=name,
        user_domain_name="Default",
        project_domain_name="Default",
    )


def connect(name):
    return openstack.connect(load_yaml_config=False, load_envvars=False, **login(name))


def wait(what, ready):
    deadline = time.monotonic() + 300
    while not ready():
        if time.monotonic() > deadline:
            sys.exit(f"openstack: timed out waiting for {what}")
        time.sleep(1)


def identity():
    keystone = connect("admin").identity
    for name, kind, path in [
        ("neutron", "network", ""),
        ("octavia", "load-balancer", ""),
        ("nova", "compute", "/v2.1"),
        ("glance", "image", ""),
        ("placement", "placement", ""),
    ]:
        service = keystone.create_service(name=name, type=kind)
        for interface in ("public", "internal"):
            keystone.create_endpoint(
                service_id=service.id, interface=interface, region_id="RegionOne", url=url(name.upper(), path)
            )
    project = keystone.create_project(name="testbed", domain_id="default")
    user = keystone.create_user(name="testbed", domain_id="default", password=PASSWORD)
    for role in (keystone.find_role("member"), keystone.create_role(name="load-balancer_member")):
        keystone.assign_project_role_to_user(project, user, role)


def network(owner, name, cidr, **attributes):
    net = owner.network.create_network(name=name, **attributes)
    return owner.network.create_subnet(name=name, network_id=net.id, cidr=cidr, ip_version=4)


def resources():
    admin, tenant = connect("admin"), connect("testbed")

    # Amphorae, their ports and their security groups count against the admin project.
    admin.network.update_quota(
        admin.current_project_id, ports=-1, security_groups=-1, security_group_rules=-1
    )
    management = network(admin, "lb-management", "198.51.100.0/24")
    with open("etc/octavia.conf", "a") as conf:
        print("amp_boot_network_list =", management.network_id, file=conf)

    public = network(
        admin,
        "public",
        "203.0.113.0/24",
        is_router_external=True,
        provider_network_type="flat",
        provider_physical_network="public",
    )
    nodes = network(tenant, "nodes", "10.0.0.0/24")
    router = tenant.network.create_router(
        name="router", external_gateway_info={"network_id": public.network_id}
    )
    tenant.network.add_interface_to_router(router, subnet_id=nodes.id)

    image = admin.image.create_image(
        "blank",
        data=bytes(1024),
        disk_format="raw",
        container_format="bare",
        visibility="public",
        tags=["amphora"],
    )
    admin.compute.create_flavor(id="small", name="small", vcpus=1, ram=512, disk=1)
    wait(
        "nova-compute",
        lambda: (
            list(admin.compute.hypervisors())
            and admin.placement.get("/allocation_candidates?resources=VCPU:1", microversion="1.10").json()[
                "allocation_requests"
            ]
        ),
    )
    servers = [
        tenant.compute.create_server(
            name=f"node-{n}",
            image_id=image.id,
            flavor_id="small",
            networks=[{"uuid": nodes.network_id, "fixed_ip": f"10.0.0.1{n}"}],
        )
        for n in (1, 2, 3)
    ]
    for server in servers:
        tenant.compute.wait_for_server(server, interval=1, wait=300)
        # No ovn-controller runs here to report the port as plugged in.
        (port,) = tenant.network.ports(device_id=server.id)
        subprocess.run(["ovn-sbctl", "lsp-bind", port.id, "testbed"], check=True)
        wait(f"port {port.id}", lambda port=port: tenant.network.get_port(port.id).status == "ACTIVE")

    credential = tenant.identity.create_application_credential(
        tenant.current_user_id, "testbed", secret=PASSWORD
    )
    Path("clouds.yaml").write_text(
        yaml.safe_dump(
            {
                "clouds": {
                    "testbed": login("testbed"),
                    "testbed-admin": login("admin"),
                    "testbed-credential": cloud(
                        "v3applicationcredential",
                        application_credential_id=credential.id,
                        application_credential_secret=PASSWORD,
                    ),
                }
            }
        )
    )
    Path("cloud.conf").write_text(
        Template(Path(__file__).with_name("cloud.conf").read_text()).substitute(
            environ,
            CREDENTIAL_ID=credential.id,
            SUBNET_ID=nodes.id,
            PUBLIC_ID=public.network_id,
            ROUTER_ID=router.id,
        )
    )


{"identity": identity, "resources": resources}[sys.argv[1]]()
