"""Where the workstation keeps its files."""

from sluice.lab import layout

FOLDER = layout.STATE / "workstation"
HOME = FOLDER / "home"
# Links to the real programs. Those in BIN adapt their arguments to the lab, and then call these.
REAL, BIN = FOLDER / "real", FOLDER / "bin"
PODMAN = FOLDER / "podman"
CLUSTERCTL_CONFIG = FOLDER / "clusterctl.yaml"
KIND_CONFIG = FOLDER / "kind.yaml"
# The one process of this part holds Podman's mounts, and is on the machine's own network.
HOLDER = "workstation"
NODE_IMAGE = "localhost/kind-node:lab"
