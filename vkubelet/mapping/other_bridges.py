"""Reads interLink's and Slinky's annotations as sbatch options."""

import math
import re
import shlex
from collections.abc import Iterator

from sluice.core import names
from slurm_bridge.slurm.sbatch import table, values
from slurm_bridge.slurm.sbatch.checks import BadOption
from vkubelet.mapping import directives
from vkubelet.translation import sizes

SLINKY_OPTIONS = {
    **{name: name for name in ("account", "exclusive", "gres", "job-name", "licenses")},
    **{name: name for name in ("partition", "priority", "qos", "reservation", "wckey")},
    "constraints": "constraint",
    "cpu-per-task": "cpus-per-task",
    "mem-per-node": "mem",
    "min-nodes": "nodes",
    "max-nodes": "nodes",
    "timelimit": "time",
    "user-id": "uid",
    "group-id": "gid",
}
_QUANTITY = values.Form(
    r"[0-9]{1,18}(\.[0-9]{1,9})?(?-i:[mkMGT]|[KMGT]i)?", "a quantity, such as 2 or 4Gi"
)
ANYTHING = values.Form(r"[^\x00]*", f"text of at most {values.MAX_LENGTH} characters")
# Where Slinky's spelling of a value is not sbatch's.
SLINKY_FORMS = {
    "cpu-per-task": _QUANTITY,
    "mem-per-node": _QUANTITY,
    "timelimit": values.Form(values.NUMBER.pattern, "whole minutes"),
    "gres": values.Form(values.WORD.pattern, "gres/NAME[:TYPE]=COUNT"),
    "exclusive": ANYTHING,
}
INTERLINK_READ = {"flags": ANYTHING, "flavor": values.NAME}
INTERLINK_IGNORED = {
    **dict.fromkeys(
        ("singularity-options", "singularity-commands", "enroot-options"),
        "Sluice sets up the container from the pod's spec, GPUs included",
    ),
    "mpi-flags": "start mpiexec in the container's command",
}
INTERLINK_REFUSED = {
    "pre-exec": f"use an init container, or the annotation {names.MODULES_ANNOTATION}",
    "image-root": "give each image's full name, or the absolute path of its SIF file",
    **dict.fromkeys(("singularity-mounts", "enroot-mounts"), "use a hostPath volume"),
}


def from_slinky(suffix: str, text: str) -> tuple[str, str]:
    form = SLINKY_FORMS.get(suffix)
    if form and not form.fits(text):
        raise BadOption(f"It cannot be {text[:64]!r}. Give {form.advice}.")
    if suffix == "cpu-per-task":
        text = str(math.ceil(sizes.quantity(text)))
    elif suffix == "mem-per-node":
        text = f"{math.ceil(sizes.quantity(text) / 2**20)}M"
    elif suffix == "gres":
        text = re.sub("gres[/:]", "", text).replace("=", ":")
    elif suffix == "exclusive":
        text = "false" if text.lower() == "false" else "true"
    return SLINKY_OPTIONS[suffix], text


def from_flags(text: str) -> Iterator[tuple[str, str]]:
    if not ANYTHING.fits(text):
        raise BadOption(f"Give {ANYTHING.advice}.")
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise BadOption(f"{error}. Quote it as for a shell.") from None
    for item in directives.parse(directives.Word(0, word) for word in words):
        yield item.name, item.value


def is_needless(name: str) -> bool:
    return table.OPTIONS[name].access is table.Access.NEEDLESS
