"""Turns what sbatch would submit into a Job that does the same."""

import re

from sluice.core import names
from sluice.core.resources.kinds import Json
from slurm_bridge.slurm.sbatch import checks, scripts, table, values
from vkubelet.mapping import permissions
from vkubelet.mapping.directives import BadLine, Remark
from vkubelet.mapping.submissions import Submission
from vkubelet.translation import gpus, sizes

_NEEDS_THE_NODE = re.compile(r"(?:^|[;&|(`])\s*(srun|sbatch|scontrol|squeue|scancel|module)\s")
_GPUS = re.compile(r"gpu(?::([A-Za-z][^:,]*))?(?::([1-9][0-9]{0,3}))?")
# With one of these, a job may have more than one task, or one node.
_SPREADING = (*table.TASK_COUNTS, "nodes", "nodelist", "gpus", "extra-node-info")
_IN_IMAGE = (
    "In an image, the script sees {folder} and none of the node's other files, it has no Slurm "
    "commands and no login's variables, and its output goes to `kubectl logs` and to no file."
)


def convert(
    submission: Submission, image: str | None, *, with_fields: bool = True
) -> tuple[Json, list[Remark]]:
    """With no image, the script runs straight on the node. May raise BadLine.

    `with_fields` gives options as the pod's own limits and selectors, where those mean the same.
    """
    options = {key: item.value for key, item in submission.options.items()}
    remarks = [*submission.remarks, *(_fit_to_image(submission, options) if image else ())]
    container: Json = {"name": "main", "image": image or "none", "workingDir": submission.folder}
    container |= {"args": list(map(_literal, submission.args))} if submission.args else {}
    container["env"] = [{"name": k, "value": _literal(v)} for k, v in submission.variables.items()]
    selector, limits = _fields(options) if with_fields else ({}, {})
    container |= {"resources": {"limits": limits}} if limits else {}
    selector |= _cluster(submission.unsent.get("clusters", ""))
    spec = {
        "runtimeClassName": names.RUNTIME_CLASS,
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        **({"nodeSelector": selector} if selector else {}),
        "containers": [container],
    }
    if image:
        container["volumeMounts"] = [{"name": "folder", "mountPath": submission.folder}]
        source = {"path": submission.folder, "type": "Directory"}
        spec["volumes"] = [{"name": "folder", "hostPath": source}]
    notes = {} if image else {names.MODULES_ANNOTATION: ""}
    for key, value in options.items():
        line, name, _ = submission.options[key]
        switch = not value and table.OPTIONS[name].argument is not table.Argument.REQUIRED
        notes[names.SBATCH_PREFIX + key] = "true" if switch else value
        if permissions.is_guarded(key, value):
            remarks.append(Remark(line, f"--{name} is carried, but the admin must allow it."))
    notes[names.UMASK_ANNOTATION] = f"{submission.umask:03o}"
    notes[names.SCRIPT_ANNOTATION] = submission.script
    template = {"metadata": {"annotations": notes}, "spec": spec}
    job = {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": _name(options["job-name"])},
        "spec": _counts(options.get("array")) | {"template": template},
    }
    return job, sorted(remarks)


def _fit_to_image(submission: Submission, options: dict[str, str]) -> list[Remark]:
    remarks = [Remark(0, _IN_IMAGE.format(folder=submission.folder))]
    for key, (line, name, value) in submission.options.items():
        several = checks.component_of(key)[0] or (
            name == "nodes" and not values.ONE_NODE.fits(value)
        )
        if several or name == "input":
            cause = "reads no input" if name == "input" else "has no srun to reach other nodes"
            raise BadLine(line, f"In an image, the script {cause}. Convert it without --image.")
        if name in (*scripts.FILES, "open-mode"):
            del options[key]
    for number, text in enumerate(submission.script.split("\n"), 1):
        if not text.lstrip().startswith("#") and (found := _NEEDS_THE_NODE.search(text)):
            advice = "Change the line, or convert without --image."
            remarks.append(Remark(number, f"A container has no {found[1]}. {advice}"))
    return remarks


def _fields(options: dict[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """Take out the options that become a selector or a limit, which quotas can count."""
    selector, limits = {}, {}
    if names.is_label_text(options.get("partition", "")):
        selector[names.PARTITION_LABEL] = options.pop("partition")
    counts = (options.get(name, "1") for name in _SPREADING)
    if not all(map(values.ONE_NODE.fits, counts)) or any(
        checks.component_of(x)[0] for x in options
    ):
        return selector, {}
    if values.COUNT.fits(options.get("cpus-per-task", "")):
        limits["cpu"] = str(int(options.pop("cpus-per-task")))
    memory = options.get("mem", "")
    if values.SIZE.fits(memory) and (size := values.mebibytes(memory)) >= sizes.LEAST_MEMORY_MIB:
        limits["memory"] = f"{size}Mi" if size % 1024 else f"{size >> 10}Gi"
        del options["mem"]
    gpu = _GPUS.fullmatch(options.get("gres", ""))
    if gpu and (not gpu[1] or names.is_label_text(gpu[1])):
        limits[gpus.RESOURCES[gpus.vendor_of(gpu[1] or "", {})]] = gpu[2] or "1"
        selector |= {names.GPU_TYPE_LABEL_PREFIX + gpu[1]: "true"} if gpu[1] else {}
        del options["gres"]
    return selector, limits


def _cluster(name: str) -> dict[str, str]:
    """`sluice attach` names a SlurmBridge for its cluster."""
    if name and (not names.is_label_text(name) or name.lower() == "all"):
        raise BadLine(0, f"--clusters cannot be {name[:64]!r}. Give the name of one SlurmBridge.")
    return {names.BRIDGE_LABEL: name} if name else {}


def _literal(text: str) -> str:
    """Kubernetes would expand $(NAME), and halve $$."""
    return re.sub(r"\$(?=[$(])", "$$", text)


def _name(job_name: str) -> str:
    stem = re.sub(r"\.(sbatch|slurm|sh|job)$", "", job_name.lower())
    return re.sub("[^a-z0-9]+", "-", stem).strip("-")[:52].rstrip("-") or "job"


def _counts(array: str | None) -> Json:
    """sbatch runs a failing script once, and an array's other tasks go on."""
    if array is None:
        return {"backoffLimit": 0}
    counts = dict.fromkeys(("completions", "parallelism"), len(scripts.tasks(array)))
    return {"completionMode": "Indexed", **counts, "backoffLimitPerIndex": 0}
