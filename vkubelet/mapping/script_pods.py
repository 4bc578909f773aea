"""What is particular to the job of a pod that runs a user's sbatch script."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence

from sluice.core import names
from sluice.core.resources.kinds import Json
from slurm_bridge.slurm.sbatch import checks, scripts
from slurm_bridge.slurm.sbatch.checks import BadOption
from vkubelet.mapping import gangs
from vkubelet.mapping.annotations import Setting
from vkubelet.translation import gpus, workloads

_SOURCE = "the script's folder"


def require_plain(pod: Json) -> None:
    """Slurm may run the job again, and Kubernetes lets no other container run twice."""
    spec = pod["spec"]
    containers = [*spec["containers"], *spec.get("initContainers", [])]
    if len(containers) > 1 or containers[0].get("command") or spec["restartPolicy"] != "Never":
        shape = "one container, with no command, and restartPolicy: Never"
        raise BadOption(f"A pod with {names.SCRIPT_ANNOTATION} needs {shape}.")
    if not workloads.script_of(pod).startswith("#!"):
        raise BadOption(f"{names.SCRIPT_ANNOTATION} must start with #! and an interpreter's path.")


def gpus_of(spec: Json, type_: str) -> list[Setting]:
    if not (wanted := gpus.wanted(spec)):
        return []
    gres = ":".join(filter(None, ["gpu", type_, str(wanted[1])]))
    return [Setting("gres", gres, f"resources: {wanted[0]}")]


def files(pod: Json, settings: Mapping[str, Setting]) -> Iterator[Setting]:
    """With whole paths, as the job itself works in its spool."""
    if workloads.modules_of(pod) is None:
        # Slurm opens them as the account, outside the container.
        for key in settings:
            if checks.component_of(key)[0] or key in scripts.FILES:
                raise BadOption(
                    f"A script in a container cannot have {key}. Remove it, or --image."
                )
        return
    folder = pod["spec"]["containers"][0].get("workingDir", "")
    if not folder.startswith("/"):
        raise BadOption("The script needs a workingDir, as an absolute path.")
    if "output" not in settings:
        name = "slurm-%A_%a.out" if "array" in settings else "slurm-%j.out"
        yield Setting("output", posixpath.join(folder.replace("%", "%%"), name), _SOURCE)
    for item in filter(None, map(settings.get, scripts.FILES)):
        path = item.value or ""
        yield item._replace(value=path if path.lower() == "none" else posixpath.join(folder, path))


def further_defaults(defaults: Sequence[Setting], settings: Mapping[str, Setting]) -> list[Setting]:
    """sbatch gives a further component only some options of the one before."""
    found, taken = [], set[str]()
    parts = [checks.component_of(key) for key, item in settings.items() if item not in defaults]
    for number in range(max((number for number, _ in parts), default=0) + 1):
        taken |= {rival for n, name in parts if n == number for rival in checks.displaced_by(name)}
        left = (item for item in defaults if number and item.name not in taken)
        found += [item._replace(name=f"{number}.{item.name}") for item in left]
    return found


def array_of(pod: Json, owners: Sequence[Json], options: Mapping[str, str]) -> gangs.Gang | None:
    """The pods that must all be there before the array is submitted."""
    if "array" not in options:
        return None
    size, spec = len(scripts.tasks(options["array"])), owners[0]["spec"] if owners else {}
    counts = (spec.get("completionMode"), spec.get("completions"), spec.get("parallelism"))
    if counts != ("Indexed", size, size):
        raise BadOption(f"The array needs an Indexed Job, with completions and parallelism {size}.")
    return gangs.of_job(pod, owners[0])
