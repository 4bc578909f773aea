"""The options of a job that runs a user's own sbatch script.

Slurm judges their values, so the forms here only catch common slips early. An option of a
heterogeneous job's further component has that component's number before its name, as in 1.gres.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

from slurm_bridge.slurm.sbatch import checks, table, values
from slurm_bridge.slurm.sbatch.checks import BadOption

# Each is a pod, and all must be there before sbatch runs.
MAX_TASKS = 10_000
MAX_LENGTH = 16_384
# The paths of the files that Slurm opens for the script.
FILES = ("output", "error", "input")
# These ask for nothing that a pod's own fields could not, so they need no permission.
FREE = frozenset({*FILES, "open-mode", "job-name", "array", "no-requeue"})
# Those that only a script may have.
OWN = FREE | {
    *("requeue", "signal", "propagate", "distribution", "mem-bind", "gpu-bind", "tres-bind"),
    *("spread-job", "use-min-nodes", "wait-all-nodes", "no-kill", "segment", "batch"),
    *("ntasks-per-tres", "oom-kill-step", "resv-ports", "stepmgr"),
}
# On a command line, unlike in a script, sbatch gives these to all the components if any has them.
_SHARED = {
    *FREE,
    *("account", "acctg-freq", "batch", "begin", "comment", "deadline", "delay-boot", "dependency"),
    *("exclude", "extra", "hold", "kill-on-invalid-dep", "mcs-label", "mem", "nice", "no-kill"),
    *("oom-kill-step", "prefer", "priority", "profile", "propagate", "qos", "reboot", "requeue"),
    *("reservation", "signal", "time", "time-min", "wckey"),
}
# Not an option, but kept with them: sbatch takes it from a variable, for the job and its files.
UMASK = "umask"
# For these, sbatch prints a list and submits nothing.
_LISTS = ("gres", "hint", "distribution", "mem-bind", "gpu-bind", "tres-bind", "gpu-freq")
# How the bridge names the jobs that it finds by name.
_RESERVED = re.compile(r"(pods?|gang|pull)-[-0-9a-f]{8,}|sluice-trial")
_RANGE = re.compile(r" *([0-9]{1,9})(?:-([0-9]{1,9})(?::(0*[1-9][0-9]{0,8}))?)?")
_LINE = values.Form(r"[^\x00\n]*", "one line of text")
_LOOSER = {
    values.COUNT: r"\s*\+?[0-9]+",
    values.NUMBER: r"\s*[-+]?[0-9]+",
    values.SIZE: r"\s*[-+]?[0-9]+([kmgt]b?)?",
    values.TIME: "[-0-9:]+|infinite|unlimited",
    values.HOSTS: r"[^/\x00\n]*",
    values.SWITCH: "",
}
_NODES = values.Form(r"[-+0-9,:km\s]+", "a number of nodes, or a range such as 2-4")


def check(key: str, value: str) -> table.Option:
    option = checks.look_up(checks.component_of(key)[1])
    name = option.name
    if option.objection and name not in OWN:
        raise BadOption(f"A script's Job cannot have --{name}: {option.objection}.")
    if len(value) > MAX_LENGTH:
        raise BadOption(f"The value of --{name} exceeds {MAX_LENGTH} characters. Cut it.")
    form = _form_of(option)
    listing = name in _LISTS and re.search(r"(^|,)(help|list)(,|$)", value, re.IGNORECASE)
    if listing or not re.fullmatch(form.pattern, value, re.IGNORECASE | re.ASCII):
        raise BadOption(f"--{name} cannot be {value[:64]!r}. Give {form.advice}.")
    if name == "job-name" and _RESERVED.fullmatch(value):
        raise BadOption(f"{value[:64]!r} is like the name of a pod's job. Give another.")
    if name == "array":
        tasks(value)
    return option


def checked(options: Mapping[str, str]) -> checks.Options:
    for key, value in options.items():
        check(key, value)
        require_separable(key, options)
    checks.require_no_rivals(options)
    # That option sets three others, which are to win over it.
    return dict(sorted(options.items(), key=lambda x: (not x[0].endswith("extra-node-info"), x)))


def require_separable(key: str, options: Mapping[str, str]) -> None:
    """That an option of a later component stays with that component."""
    name = checks.component_of(key)[1]
    if name in _SHARED and not any(x in options for x in checks.displaced_by(name)):
        raise BadOption(f"A later component has --{name}, and the first has none. Give it one.")
    if name in ("hint", "signal") and options.get(name, options[key]) != options[key]:
        raise BadOption(f"A later component has another --{name}, which sbatch mixes up. Use one.")


def tasks(array: str) -> list[int]:
    """The ids of an array, in order."""
    spelling, percent, limit = array.partition("%")
    found = [_RANGE.fullmatch(word) for word in spelling.strip("[]").split(",") if word]
    ranges = [range(int(m[1]), int(m[2] or m[1]) + 1, int(m[3] or 1)) for m in found if m]
    readable = 0 < len(ranges) == len(found) and all(ranges)
    if not readable or (percent and not values.NUMBER.fits(limit or "0")):
        raise BadOption(
            f"--array cannot be {array[:64]!r}. Give ids such as 0-15, 1,3,7 or 0-99%4."
        )
    if sum(map(len, ranges)) > MAX_TASKS:
        raise BadOption(f"An array may have {MAX_TASKS} tasks, as each is a pod. Split it.")
    return sorted({task for part in ranges for task in part})


def _form_of(option: table.Option) -> values.Form:
    if option.name == "nodes":
        return _NODES
    if option.form in _LOOSER:
        return option.form._replace(pattern=_LOOSER[option.form])
    return values.Form("", "no value") if option.argument is table.Argument.NONE else _LINE
