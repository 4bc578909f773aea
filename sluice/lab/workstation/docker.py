"""kind on the machine's own Docker, with the stock images. Its node gets a port in the lab."""

import os
import subprocess

import yaml

from sluice.lab import cgroups, commands, layout, network
from sluice.lab.workstation import places

_NODE, _ADDRESS = "kind-control-plane", "10.77.0.2"
# It has the address that Docker publishes on the machine's loopback.
_OUTSIDE_KUBECONFIG = places.FOLDER / "outside.kubeconfig"


def install() -> None:
    names = {"certSANs": ["localhost", "127.0.0.1", _ADDRESS]}
    patch = yaml.safe_dump({"kind": "ClusterConfiguration", "apiServer": names})
    config = {"apiVersion": "kind.x-k8s.io/v1alpha4", "kind": "Cluster"}
    places.KIND_CONFIG.write_text(yaml.safe_dump(config | {"kubeadmConfigPatches": [patch]}))


def create_cluster(argv: list[str]) -> None:
    if status := subprocess.run(argv, check=False).returncode:
        raise SystemExit(status)
    _OUTSIDE_KUBECONFIG.write_text(commands.run("kind", "get", "kubeconfig"))
    pid = commands.run("docker", "inspect", "--format={{.State.Pid}}", _NODE).strip()
    pair = f"link add kind type veth peer name lab netns {pid}"
    network.configure(layout.NAME, pair, "link set kind master br0 up")
    steps = "\n".join([*network.raised("lab", _ADDRESS), ""])
    commands.run("nsenter", f"--target={pid}", "--net", "ip", "-batch", "-", stdin=steps)
    server = f"--server=https://{_ADDRESS}:{layout.API_PORT}"
    commands.run("kubectl", "config", "set-cluster", "kind-kind", server)


def with_internet(argv: list[str]) -> list[str]:
    """These fetch a base image, Cluster API or cert-manager, which the lab's network cannot."""
    if argv[1:2] not in (["build"], ["init"], ["upgrade"]):
        return argv
    os.environ["KUBECONFIG"] = str(_OUTSIDE_KUBECONFIG)
    return ["nsenter", f"--target={cgroups.processes(places.HOLDER)[0]}", "--net", *argv]
