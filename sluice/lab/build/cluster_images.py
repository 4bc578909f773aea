"""What kubeadm, clusterctl and kind would pull from the internet, made from source and packages."""

import pathlib
import re
import shutil
import tempfile

from sluice.core.resources.kinds import Json
from sluice.lab import commands, layout
from sluice.lab.build import debian, oci, programs
from sluice.lab.build.cache import cached

CLUSTER_API_VERSION = "v1.14.2"
# The last release whose programs are in its Go module.
CERT_MANAGER_VERSION = "v1.11.5"
_CLUSTER_API = "sigs.k8s.io/cluster-api"
_CERT_MANAGER = "github.com/cert-manager/cert-manager"
_CERT_MANAGERS = ("controller", "webhook", "cainjector")
# The releases of these three are those that kubeadm asks for.
_ETCD, _COREDNS, _PAUSE = "3.6.5", "v1.12.1", "3.10.1"
_KUBERNETES = f"v{programs.KUBERNETES_VERSION}"
_PATH = "PATH=/usr/sbin:/usr/bin"
_NODE = "systemd systemd-sysv dbus containerd containernetworking-plugins iptables conntrack"
_NODE += " iproute2 procps ca-certificates"

# Each provider's type, the word in its file's name, and its folder in Cluster API's source.
PROVIDERS = {
    "cluster-api": ("CoreProvider", "core", "core"),
    "bootstrap-kubeadm": ("BootstrapProvider", "bootstrap", "bootstrap/kubeadm"),
    "control-plane-kubeadm": ("ControlPlaneProvider", "control-plane", "controlplane/kubeadm"),
}


def images() -> pathlib.Path:
    """An OCI layout with the images of a kubeadm cluster, Cluster API and cert-manager."""
    found, script = _programs(), (layout.DATA / "kube-proxy.sh").read_text()

    def build(folder: pathlib.Path) -> None:
        base = _base(folder, script)
        manifests = [_image(folder, base, tag, *where) for tag, where in found.items()]
        idle = {"Env": [_PATH], "Cmd": ["sleep", "inf"]}
        oci.index(folder, [*manifests, oci.image(folder, f"pause:{_PAUSE}", [base], idle)])

    return cached("cluster.images", "Packing the control plane's images", [found, script], build)


def repository() -> pathlib.Path:
    """A clusterctl repository of Cluster API and cert-manager, which names those images."""
    source = programs.go_source(_CLUSTER_API, programs.cluster_api())
    kubectl = programs.kubernetes() / "kubectl"

    def build(folder: pathlib.Path) -> None:
        for name, (_, word, path) in PROVIDERS.items():
            target = folder / name / CLUSTER_API_VERSION
            target.mkdir(parents=True)
            shutil.copy(source / "metadata.yaml", target)
            text = commands.run(kubectl, "kustomize", source / path / "config/default")
            image = f"image: {layout.DOMAIN}/{name}:{CLUSTER_API_VERSION}"
            (target / f"{word}-components.yaml").write_text(re.sub(r"image: \S+:main", image, text))
        target = folder / "cert-manager" / CERT_MANAGER_VERSION
        target.mkdir(parents=True)
        (target / "cert-manager.yaml").write_text(_cert_manager_manifests())

    inputs: list[object] = [source, CERT_MANAGER_VERSION]
    return cached("cluster.repository", "Writing Cluster API's manifests", inputs, build)


def debian_base() -> pathlib.Path:
    """A tar file, in place of Debian's own slim image."""
    return _archive("slim", "apt", "")


def node_base() -> pathlib.Path:
    """A tar file with the packages of a node of kind."""
    return _archive("node", "minbase", _NODE)


def _archive(name: str, variant: str, packages: str) -> pathlib.Path:
    def build(folder: pathlib.Path) -> None:
        debian.mmdebstrap(folder / "root.tar", variant, packages)

    inputs: list[object] = [debian.SUITE, variant, packages]
    return cached(f"base.{name}", f"Building the {name} image's base", inputs, build) / "root.tar"


def _programs() -> dict[str, tuple[pathlib.Path, str]]:
    """For each image: the program, and its place in the image."""
    kubernetes, managers = programs.kubernetes(), programs.cluster_api() / "bin"
    etcd = programs.go_module("etcd", f"go.etcd.io/etcd/server/v3@v{_ETCD}", ".")
    coredns = programs.go_module("dns", f"github.com/coredns/coredns@{_COREDNS}", ".")
    found = {
        f"etcd:{_ETCD}-0": (etcd / "bin/server", "usr/bin/etcd"),
        f"coredns:{_COREDNS}": (coredns / "bin/coredns", "coredns"),
    }
    for name in ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy"):
        found[f"{name}:{_KUBERNETES}"] = kubernetes / name, f"usr/bin/{name}"
    built = (managers / "core", managers / "kubeadm", programs.kubeadm_control_plane())
    for name, program in zip(PROVIDERS, built, strict=True):
        found[f"{name}:{CLUSTER_API_VERSION}"] = program, "manager"
    for name in _CERT_MANAGERS:
        found[f"cert-manager-{name}:{CERT_MANAGER_VERSION}"] = _cert_manager() / "bin" / name, name
    return found


def _cert_manager() -> pathlib.Path:
    packages = (f"cmd/{name}" for name in _CERT_MANAGERS)
    return programs.go_module("cert-manager", f"{_CERT_MANAGER}@{CERT_MANAGER_VERSION}", *packages)


def _image(
    folder: pathlib.Path, base: oci.Layer, tag: str, program: pathlib.Path, place: str
) -> Json:
    with tempfile.TemporaryDirectory(dir=folder) as name:
        tree = pathlib.Path(name)
        (tree / place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(program, tree / place)
        commands.run("chmod", "-R", "a+rX", tree)
        layer = oci.layer(folder, tree, level=1)
    settings: Json = {"Entrypoint": [f"/{place}"], "Env": [_PATH]}
    if tag.startswith("cert-manager"):  # Its pods ask not to be root, and name no other user.
        settings["User"] = "1000"
    return oci.image(folder, tag, [base, layer], settings)


def _base(folder: pathlib.Path, script: str) -> oci.Layer:
    """The loader that Kubernetes' programs need, and all that kube-proxy calls."""
    tree = folder / "tree"
    debian.mmdebstrap(tree, "extract", "iptables conntrack busybox-static")
    for unneeded in ("usr/share", "var", "dev"):
        shutil.rmtree(tree / unneeded)
    links = {name: f"usr/{name}" for name in ("bin", "lib", "lib64")}
    links |= {f"usr/bin/{name}": "busybox" for name in ("sh", "sed", "sleep")}
    for name in ("iptables", "iptables-save", "iptables-restore"):
        links[f"usr/sbin/{name}"] = links[f"usr/sbin/ip6{name[2:]}"] = "xtables-nft-multi"
    for link, target in links.items():
        if not (tree / link).exists():
            (tree / link).symlink_to(target)
    starter = tree / "usr/local/bin/kube-proxy"
    starter.parent.mkdir(parents=True)
    starter.write_text(script)
    starter.chmod(0o755)
    layer = oci.layer(folder, tree, level=1)
    shutil.rmtree(tree)
    return layer


def _cert_manager_manifests() -> str:
    """Its source has the chart in pieces, which its release puts together."""
    source = programs.go_source(_CERT_MANAGER, _cert_manager()) / "deploy"
    values = ["startupapicheck.enabled=false"]
    for part, name in zip(("", "webhook.", "cainjector."), _CERT_MANAGERS, strict=True):
        values.append(f"{part}image.repository={layout.DOMAIN}/cert-manager-{name}")
        values.append(f"{part}image.tag={CERT_MANAGER_VERSION}")
    with tempfile.TemporaryDirectory() as spare:
        chart = shutil.copytree(source / "charts/cert-manager", pathlib.Path(spare, "chart"))
        shutil.copy(chart / "Chart.template.yaml", chart / "Chart.yaml")
        for definition in source.glob("crds/*.yaml"):
            shutil.copy(definition, chart / "templates")
        options = ("--namespace=cert-manager", f"--set={','.join(values)}")
        text = commands.run(programs.helm(), "template", "cert-manager", chart, *options)
    return "apiVersion: v1\nkind: Namespace\nmetadata: {name: cert-manager}\n" + text
