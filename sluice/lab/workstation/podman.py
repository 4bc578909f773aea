"""Podman with no daemon, whose files, mounts, cgroups and networks all end with the lab."""

import json
import os
import pathlib
import resource
import shutil
import ssl

import yaml

from sluice.lab import certificates, cgroups, commands, hosts, layout, network
from sluice.lab.build import cluster_images, debian, programs
from sluice.lab.workstation import places

_PODS, _NODES = "10.244.0.0/24", "10.79.0.0/24"
_NO_MODULES = places.PODMAN / "modules"
_CONTAINERS_CONF = """\
[containers]
default_ulimits = ["nofile={files}:{files}", "nproc={processes}:{processes}"]
log_driver = "k8s-file"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "none"
lock_type = "file"
runtime = "{programs}/bin/runc"
conmon_path = ["{programs}/bin/conmon"]
helper_binaries_dir = ["{programs}/lib/podman"]
tmp_dir = "{folder}/tmp"
image_copy_tmp_dir = "{folder}"
[network]
firewall_driver = "iptables"
network_config_dir = "{folder}/networks"
"""
_NODE_CONTAINERFILE = """\
FROM localhost/node-base
COPY root /
ENV PATH=/opt/kubernetes:/usr/local/sbin:/usr/sbin:/usr/bin
RUN systemctl enable kubelet containerd && systemctl mask {masked} && rm -f /etc/machine-id
STOPSIGNAL SIGRTMIN+3
ENTRYPOINT ["sh", "/kind/boot"]
"""
_COVER = """
top=$1 && shift && cd "$top" && mount -t tmpfs tmpfs "$top"
for kept; do mkdir -p "$top/$kept" && mount --no-canonicalize --rbind "$kept" "$top/$kept"; done
"""
_FROM_A_HOST = (
    "etc/containerd/lab.toml",
    "usr/local/sbin/with-cgroups",
    "usr/local/lib/systemd/system/kubelet.service",
    "usr/local/lib/systemd/system/containerd.service.d",
)


def command(*words: commands.Word) -> list[str]:
    """Only a build is on the machine's network, where it finds Debian's and Python's packages."""
    verb, *rest = map(str, words or ["--help"])
    holder = f"--target={cgroups.processes(places.HOLDER)[0]}"
    net = "--net" if verb == "build" else f"--net={network.path()}"
    # runc takes this from the top in version 2, and from its own cgroup in version 1.
    cgroup = f"--cgroup-parent={layout.NAME}/podman-{verb}"
    if verb == "build":
        rest = ["--network=host", cgroup, *_trust_for_pip(), *rest]
    elif verb == "run":
        # With no modules, a node cannot load one into the machine's kernel.
        rest = [word.replace("/lib/modules:", f"{_NO_MODULES}:", 1) for word in rest]
        names = f"--dns={layout.ADDRESS}", f"--add-host={layout.DOMAIN}:{layout.ADDRESS}"
        rest = [*names, "--cgroups=no-conmon", cgroup, *rest]
    settings = [f"CONTAINERS_CONF={places.PODMAN}/containers.conf"]
    settings += [f"HOME={places.PODMAN}", "PODMAN_IGNORE_CGROUPSV1_WARNING=1"]
    settings.append(f"PATH={places.PODMAN}/bin:{os.environ['PATH']}")
    store = f"--root={places.PODMAN}/store", f"--runroot={layout.STATE}/podman"
    inside = ["nsenter", holder, "--mount", net, f"--wdns={pathlib.Path.cwd()}", "env", *settings]
    return cgroups.joining("podman", [*inside, str(places.REAL / "podman"), *store, verb, *rest])


def install() -> None:
    node, base = cluster_images.node_base(), cluster_images.debian_base()
    _NO_MODULES.mkdir(parents=True)
    # Podman would ask for more than a machine without CAP_SYS_RESOURCE can give.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    _, processes = resource.getrlimit(resource.RLIMIT_NPROC)
    settings = _CONTAINERS_CONF.format(
        programs=programs.kind(), folder=places.PODMAN, files=most_files, processes=processes
    )
    bundle = ssl.get_default_verify_paths().cafile
    firewall = debian.trees().prepared
    files = {"containers.conf": settings, "pip.conf": "[global]\ncert = /run/machine.crt\n"}
    files[".config/containers/policy.json"] = '{"default": [{"type": "insecureAcceptAnything"}]}'
    for name in ("iptables", "ip6tables"):
        files[f"bin/{name}"] = f'#!/bin/sh\nexec chroot {firewall} {name} "$@"\n'
    hosts.write(places.PODMAN, files)
    commands.run("chmod", "-R", "+x", places.PODMAN / "bin")
    shutil.copy(bundle or os.devnull, places.PODMAN / "machine.crt")
    with commands.step("Building the image of kind's node"):
        _hide_own_files()
        commands.run(*command("import", base, f"debian:{debian.SUITE}-slim"))
        commands.run(*command("import", node, "node-base"))
        commands.run(*command("build", "--tag", places.NODE_IMAGE, _node_context()))
        commands.run(*command("network", "create", "--disable-dns", f"--subnet={_NODES}", "kind"))
    patch = {"kind": "ClusterConfiguration", "imageRepository": layout.DOMAIN}
    config = {
        "apiVersion": "kind.x-k8s.io/v1alpha4",
        "kind": "Cluster",
        "nodes": [{"role": "control-plane", "image": places.NODE_IMAGE}],
        "networking": {"disableDefaultCNI": True, "serviceSubnet": "10.97.0.0/16"},
        "kubeadmConfigPatches": [yaml.safe_dump(patch)],
    }
    places.KIND_CONFIG.write_text(yaml.safe_dump(config))


def _hide_own_files() -> None:
    """Podman has no setting for some of its places. Over those, only it sees a folder in memory."""
    inside = ["nsenter", f"--target={cgroups.processes(places.HOLDER)[0]}", "--mount"]
    kept = [layout.STATE, pathlib.Path("/etc/resolv.conf").resolve().parent]
    for folder in ("/run", "/var/lib"):
        below = [path.relative_to(folder) for path in kept if path.is_relative_to(folder)]
        commands.run(*inside, "sh", "-ec", _COVER, "sh", folder, *below)


def _trust_for_pip() -> list[str]:
    """pip has its own list of authorities, and would not know a site's mirror."""
    places_ = {"pip.conf": "/etc/pip.conf", "machine.crt": "/run/machine.crt"}
    return [f"--volume={places.PODMAN / name}:{place}:ro" for name, place in places_.items()]


def _node_context() -> pathlib.Path:
    folder = places.PODMAN / "node"
    root = folder / "root"
    root.mkdir(parents=True)
    commands.run("cp", "--recursive", "--parents", *_FROM_A_HOST, root, cwd=layout.DATA / "host")
    shutil.copytree(layout.DATA / "bare/etc/lab", root / "etc/lab")
    (root / "opt/kubernetes").mkdir(parents=True)
    for name in ("kubeadm", "kubelet", "kubectl"):
        shutil.copy(programs.kubernetes() / name, root / "opt/kubernetes")
    hosts.use_overlays(root)
    bridge = {"type": "bridge", "isDefaultGateway": True, "ipMasq": True, "hairpinMode": True}
    plugins = [bridge | {"ipam": {"type": "host-local", "subnet": _PODS}}]
    files = {
        "kind/version": f"v{programs.KUBERNETES_VERSION}",
        "kind/boot": (layout.DATA / "kind-node.sh").read_text(),
        "etc/ssl/certs/lab.pem": certificates.CA.read_text(),
        "etc/cni/net.d/lab.conflist": json.dumps(
            {"cniVersion": "1.0.0", "name": "lab", "plugins": plugins}
        ),
    }
    hosts.write(root, files)
    commands.run("chmod", "-R", "a+rX,go-w", root)
    (root / "usr/local/sbin/with-cgroups").chmod(0o755)
    masked = " ".join([*hosts.MASKED, "getty@.service", "getty-static.service"])
    (folder / "Containerfile").write_text(_NODE_CONTAINERFILE.format(masked=masked))
    return folder
