"""Turns an sbatch script into a Job that asks Slurm for the same."""

import dataclasses
import math
import posixpath
import re

from sluice.core import names
from sluice.core.errors import SluiceError
from sluice.core.resources.kinds import Json
from slurm_bridge.slurm.sbatch import checks, table, values
from slurm_bridge.slurm.sbatch.checks import BadOption
from vkubelet.mapping import directives, multiples
from vkubelet.mapping.directives import BadLine, Directive, Remark
from vkubelet.translation import gpus, sizes

# The script becomes one argument, and Linux allows 128 KiB for that.
MAX_BYTES = 120 << 10
_TAKES_A_COMMAND = re.compile(r"(ba|da|z|k|a)?sh|python[0-9.]*")
# With no container, the termination log is in a folder that goes with the pod.
_THROUGH_A_FILE = (
    'f=$(mktemp "${SLUICE_TERMINATION_LOG:-/tmp/script}.XXXXXX") && '
    'printf %s "$0" >"$f" && exec "$@" "$f"'
)
_NEEDS_THE_NODE = re.compile(r"^\s*(srun|sbatch|module)\s|\$\{?(SLURM_\w+)")
_LAUNCHER = re.compile(r"(?<![-\w.])(srun|mpirun|mpiexec)\s")
_SUBMIT_FOLDER = re.compile(r"\$\{?SLURM_SUBMIT_DIR")
_MANY_NODES = re.compile(r"[0-9][-0-9,:k]*", re.IGNORECASE)


@dataclasses.dataclass
class _Draft:
    name: str
    container: Json
    annotations: dict[str, str] = dataclasses.field(default_factory=dict)
    selector: dict[str, str] = dataclasses.field(default_factory=dict)
    limits: dict[str, str] = dataclasses.field(default_factory=dict)
    remarks: list[Remark] = dataclasses.field(default_factory=list)
    array: multiples.Array | None = None
    # For a gang: its nodes, and the pods on each.
    ranks: tuple[int, int] | None = None


def convert(data: bytes, name: str, image: str | None) -> tuple[Json, list[Remark]]:
    """With no image, the script runs straight on the node. May raise BadLine."""
    script = _text(data)
    found, remarks = directives.read(script)
    draft = _Draft(name, {"name": "main", "image": image or "none"}, remarks=remarks)
    # As in sbatch, the last of a repeated option counts.
    last = {item.name: item for item in found}
    if "array" not in last:
        draft.ranks = multiples.ranks({name: item.value for name, item in last.items()})
    several_tasks = not draft.ranks and any(name in last for name in table.TASK_COUNTS)
    for item in last.values():
        try:
            if not _carry_otherwise(draft, item):
                checks.check(item.name, item.value)
                checks.require_no_rivals(n for n in last if last[n].line <= item.line)
                _carry(draft, item, several_tasks=several_tasks)
        except BadOption as error:
            raise BadLine(item.line, error) from None
    tasks = last.get("ntasks")
    if draft.ranks:
        _make_gang(draft, last.get("nodes") or last["ntasks"])
    elif tasks and (each := last.get("ntasks-per-node")) and int(tasks.value) > int(each.value):
        cause = "These tasks need several nodes, which only a gang can have."
        raise BadLine(tasks.line, f"{cause} Give each node as many, and use no --array.")
    elif tasks and "nodes" not in last and int(tasks.value) > 1:
        text = "All tasks will share one node. Add --nodes=1 if that is what you want."
        draft.remarks.append(Remark(tasks.line, text))
    command = [*(draft.array.wrapper if draft.array else []), *_command(draft, script)]
    draft.container["command"] = [_literal(word) for word in command]
    _review_commands(draft, script, contained=bool(image))
    if not image:
        draft.annotations[names.MODULES_ANNOTATION] = ""
    return _manifest(draft), sorted(draft.remarks)


def _text(data: bytes) -> str:
    if len(data) > MAX_BYTES:
        advice = "Move its body to a file on the shared file system, and call that."
        raise SluiceError(f"The script exceeds {MAX_BYTES >> 10} KiB. {advice}")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadLine(line, "This is not UTF-8 text. Save the script as UTF-8.") from None
    if "\0" in text:
        raise SluiceError("The script has NUL bytes. Save it as UTF-8 text.")
    if not text.strip():
        raise SluiceError("The script is empty. Give the file that you would give to sbatch.")
    return re.sub("\r\n?", "\n", text)


def _carry_otherwise(draft: _Draft, item: Directive) -> bool:
    """Deal with an option that cannot become an annotation, and say whether it was one."""
    line, name, value = item
    objection = table.OPTIONS[name].objection
    if name == "job-name":
        draft.name = value
    elif name == "chdir" and value.startswith("/"):
        draft.container["workingDir"] = value
    elif name == "export":
        _export(draft, item)
    elif name == "array":
        draft.array = multiples.array(value)
        variables = [{"name": k, "value": str(v)} for k, v in draft.array.variables.items()]
        draft.container.setdefault("env", []).extend(variables)
    elif name == "nodes" and _MANY_NODES.fullmatch(value) and not values.ONE_NODE.fits(value):
        if not draft.ranks:
            cause = "a gang has as many tasks on each node, up to 1024 in all, and is no array"
            draft.remarks.append(Remark(line, f"--nodes={value} is left out: {cause}."))
    elif objection and name != "no-requeue":
        draft.remarks.append(Remark(line, f"--{name} is left out: {objection}."))
    else:
        return bool(objection)
    return True


def _make_gang(draft: _Draft, item: Directive) -> None:
    nodes, each = draft.ranks or (1, 1)
    draft.annotations[names.GANG_ANNOTATION] = "true"
    draft.annotations.pop(f"{names.SBATCH_PREFIX}ntasks", None)
    if each > 1:
        draft.annotations[f"{names.SBATCH_PREFIX}ntasks-per-node"] = str(each)
    text = f"The whole script will run once for each of {nodes * each} tasks, on {nodes} nodes."
    draft.remarks.append(Remark(item.line, f"{text} RANK tells them apart."))


def _export(draft: _Draft, item: Directive) -> None:
    for entry in item.value.split(","):
        variable, equals, text = entry.partition("=")
        if equals and variable:
            draft.container.setdefault("env", []).append(
                {"name": variable, "value": _literal(text)}
            )
        elif entry.upper() not in ("NONE", "NIL"):
            advice = "a pod inherits nothing from your shell; add what it needs to env"
            draft.remarks.append(Remark(item.line, f"--export={entry} is left out: {advice}."))


def _carry(draft: _Draft, item: Directive, *, several_tasks: bool) -> None:
    """As a field of the pod where that means exactly the same, and otherwise as an annotation."""
    line, name, value = item
    gpu = re.fullmatch(r"gpu(?::([A-Za-z][^:,]*))?(?::([1-9][0-9]{0,3}))?", value)
    # These are asked for by the node, and a pod's resources are its own.
    if name in ("mem", "gres") and draft.ranks and draft.ranks[1] > 1:
        draft.annotations[names.SBATCH_PREFIX + name] = value
    elif name == "cpus-per-task" and not several_tasks:
        draft.limits["cpu"] = str(int(value))
    elif name == "mem" and (mebibytes := values.mebibytes(value)) >= sizes.LEAST_MEMORY_MIB:
        draft.limits["memory"] = f"{mebibytes}Mi" if mebibytes % 1024 else f"{mebibytes >> 10}Gi"
    elif name == "partition" and names.is_label_text(value):
        draft.selector[names.PARTITION_LABEL] = value
    elif name == "gres" and gpu and (not gpu[1] or names.is_label_text(gpu[1])):
        draft.limits[gpus.RESOURCES[gpus.vendor_of(gpu[1] or "", {})]] = gpu[2] or "1"
        draft.selector |= {names.GPU_TYPE_LABEL_PREFIX + gpu[1]: "true"} if gpu[1] else {}
    elif name != "nodes":
        draft.annotations[names.SBATCH_PREFIX + name] = value or "true"
        if table.OPTIONS[name].access is table.Access.GUARDED:
            draft.remarks.append(Remark(line, f"--{name} is carried, but the admin must allow it."))


def _command(draft: _Draft, script: str) -> list[str]:
    script = script.lstrip()
    first = script.partition("\n")[0]
    interpreter = first[2:].split() if first.startswith("#!") else []
    if not interpreter:
        draft.remarks.append(Remark(1, "There is no #! line, so the script runs in /bin/sh."))
        interpreter = ["/bin/sh"]
    programs = [posixpath.basename(word) for word in interpreter if not word.startswith("-")]
    ends_options = interpreter[-1] in ("-", "--")
    if programs and _TAKES_A_COMMAND.fullmatch(programs[-1]) and not ends_options:
        return [*interpreter, "-c", script]
    return ["/bin/sh", "-c", _THROUGH_A_FILE, script, *interpreter]


def _review_commands(draft: _Draft, script: str, *, contained: bool) -> None:
    for number, line in enumerate(script.split("\n"), 1):
        if line.lstrip().startswith("#"):
            continue
        line = re.sub("SLURM_ARRAY_TASK_(ID|COUNT|MIN|MAX)", "", line) if draft.array else line
        if draft.ranks and (found := _LAUNCHER.search(line)):
            advice = f"For MPI, set the annotation {names.MPI_ANNOTATION} to pmi2 or pmix."
            text = f"Each pod is a task already. Remove {found[1]}, and keep its program. {advice}"
            draft.remarks.append(Remark(number, text))
        elif contained and (found := _NEEDS_THE_NODE.search(line)):
            advice = "Change the line, or convert without --image."
            draft.remarks.append(
                Remark(number, f"A container has no {found[1] or found[2]}. {advice}")
            )
        elif _SUBMIT_FOLDER.search(line):
            text = "SLURM_SUBMIT_DIR will not be your folder. Use #SBATCH --chdir=/FOLDER."
            draft.remarks.append(Remark(number, text))


def _literal(text: str) -> str:
    """Kubernetes would expand $(NAME), and halve $$."""
    return re.sub(r"\$(?=[$(])", "$$", text)


def _manifest(draft: _Draft) -> Json:
    name = re.sub("[^a-z0-9]+", "-", draft.name.lower()).strip("-")[:52].rstrip("-") or "job"
    resources = {"resources": {"limits": draft.limits}} if draft.limits else {}
    command = {"command": draft.container.pop("command")}
    spec = {
        "runtimeClassName": names.RUNTIME_CLASS,
        "restartPolicy": "Never",
        **({"nodeSelector": draft.selector} if draft.selector else {}),
        "containers": [draft.container | resources | command],
    }
    metadata = {"metadata": {"annotations": draft.annotations}} if draft.annotations else {}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name},
        "spec": _counts(draft) | {"template": metadata | {"spec": spec}},
    }


def _counts(draft: _Draft) -> Json:
    """sbatch runs a failing script once, and an array's other tasks go on."""
    if draft.array:
        counts = {"completions": draft.array.size, "parallelism": draft.array.at_once}
        return {"completionMode": "Indexed", **counts, "backoffLimitPerIndex": 0}
    if draft.ranks:
        counts = dict.fromkeys(("completions", "parallelism"), math.prod(draft.ranks))
        return {"completionMode": "Indexed", **counts, "backoffLimit": 0}
    return {"backoffLimit": 0}
