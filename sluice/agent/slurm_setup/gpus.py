"""The GPUs that a node offers when its template declares none."""

from __future__ import annotations

import collections
import contextlib
import pathlib
import re
import shutil
import xml.etree.ElementTree as ET
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sluice.agent.slurm_setup import orders
from sluice.agent.slurm_setup.orders import Refusal

_PCI, _CPUS = "sys/bus/pci/devices", "sys/devices/system/cpu"
_AMD = 0x1002


class Gpu(NamedTuple):
    vendor: str
    type: str
    # On the PCI bus.
    address: str
    files: list[str]


def type_of(vendor: str, model: str) -> str:
    """As Slurm's own detection spells it. A Host's profile gives the same model."""
    words = re.sub(r"[^-a-z0-9.]+", "_", model.lower()).strip("_")
    return words if words.startswith(vendor) else f"{vendor}_{words}"


def gres(types: Iterable[str]) -> str:
    """For a node's line."""
    return ",".join(f"gpu:{name}:{count}" for name, count in collections.Counter(types).items())


def find(*, confined: bool, root: pathlib.Path = pathlib.Path("/")) -> list[Gpu]:
    found = []
    for gpu in (*_nvidia(root), *_amd(root)):
        # Without NVML, Slurm cannot name a slice to a job. It can only hide the others.
        if len(gpu.files) > 1 and not confined:
            print(f"A slice {gpu.type} is left out, as jobs are not confined with cgroups.")
        # slurmd would not start with a file that is missing.
        elif all((root / file.lstrip("/")).exists() for file in gpu.files):
            found.append(gpu)
    return found


def configuration(gpus: list[Gpu], shape: str, root: pathlib.Path = pathlib.Path("/")) -> str:
    """The text of gres.conf. `shape` is what `slurmd -C` says of the machine, if that holds."""
    lines = []
    for gpu in gpus:
        files = f"{'File' if len(gpu.files) == 1 else 'MultipleFiles'}={','.join(gpu.files)}"
        words = ["Name=gpu", f"Type={gpu.type}", files, f"Flags={gpu.vendor}_gpu_env"]
        lines.append(" ".join([*words, *_cores(gpu, shape, root)]) + "\n")
    return "".join(lines)


def _cores(gpu: Gpu, shape: str, root: pathlib.Path) -> list[str]:
    """Slurm takes only whole sockets, and numbers the cores socket by socket."""
    with contextlib.suppress(OSError, KeyError, ValueError):
        sizes = {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)\b", shape)}
        files = (root / _CPUS).glob("cpu[0-9]*/topology/physical_package_id")
        sockets = {int(file.parts[-3][3:]): int(file.read_text()) for file in files}
        near = (root / _PCI / gpu.address / "local_cpulist").read_text()
        numbers = sorted(set(sockets.values()))
        # Of a range, either end will do.
        (own,) = {numbers.index(sockets[int(cpu)]) for cpu in re.findall(r"\d+", near)}
        if 1 < len(numbers) == sizes["Boards"] * sizes["SocketsPerBoard"]:
            each = sizes["CoresPerSocket"]
            return [f"Cores={own * each}-{(own + 1) * each - 1}"]
    return []


def _nvidia(root: pathlib.Path) -> list[Gpu]:
    """nvidia-smi also makes the device files, which a machine lacks after a boot."""
    if not shutil.which("nvidia-smi"):
        return []
    try:
        cards = ET.fromstring(orders.run("nvidia-smi", "-q", "-x")).findall("gpu")
        listings = re.split(r"^GPU ", orders.run("nvidia-smi", "-L"), flags=re.MULTILINE)
        cards.sort(key=lambda card: int(card.findtext("minor_number", "")))
        return [gpu for card in cards for gpu in _of_card(card, listings, root)]
    except (Refusal, ET.ParseError, OSError, LookupError, ValueError) as error:
        print(f"This node offers no NVIDIA GPU, as nvidia-smi does not list them: {error}")
        return []


def _of_card(card: ET.Element, listings: list[str], root: pathlib.Path) -> Iterator[Gpu]:
    minor, address = card.findtext("minor_number"), card.attrib["id"].lower()[-12:]
    whole = Gpu("nvidia", type_of("nvidia", card.findtext("product_name", "")), address, [])
    if card.findtext("mig_mode/current_mig") != "Enabled":
        yield whole._replace(files=[f"/dev/nvidia{minor}"])
        return
    (listing,) = (text for text in listings if f"{card.findtext('uuid')})" in text)
    profiles = {index: name for name, index in re.findall(r"MIG +(\S+) +Device +(\d+)", listing)}
    table = (root / "proc/driver/nvidia-caps/mig-minors").read_text()
    numbers = dict(line.split() for line in table.splitlines())
    for part in card.findall("mig_devices/mig_device"):
        instance = f"gpu{minor}/gi{part.findtext('gpu_instance_id')}"
        rights = (instance, f"{instance}/ci{part.findtext('compute_instance_id')}")
        files = [f"/dev/nvidia-caps/nvidia-cap{numbers[f'{right}/access']}" for right in rights]
        type_ = type_of("nvidia", f"{whole.type} {profiles[part.findtext('index', '')]}")
        yield whole._replace(type=type_, files=[f"/dev/nvidia{minor}", *files])


def _amd(root: pathlib.Path) -> Iterator[Gpu]:
    nodes = (root / _PCI).glob("*/drm/renderD*") if (root / "dev/kfd").exists() else ()
    for node in sorted(nodes, key=lambda path: path.name):
        card = node.parents[1]
        vendor, device = (int((card / name).read_text(), 16) for name in ("vendor", "device"))
        model = ""
        with contextlib.suppress(OSError):
            model = (card / "product_name").read_text().strip()[:64]
        if vendor == _AMD:
            type_ = type_of("amd", model or f"{vendor:04x}:{device:04x}")
            yield Gpu("amd", type_, card.name, [f"/dev/dri/{node.name}"])
