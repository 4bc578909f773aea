"""Every option of sbatch 24.11, and whether a pod may have it."""

from __future__ import annotations

import enum
from typing import NamedTuple

from slurm_bridge.slurm.sbatch import values as v


class Argument(enum.Enum):
    REQUIRED = enum.auto()
    OPTIONAL = enum.auto()
    NONE = enum.auto()


class Access(enum.Enum):
    # Shapes only the pod's own job, within the limits that Slurm sets for its account.
    STANDARD = enum.auto()
    # Spends a budget, or reaches other jobs, nodes or people, so the admin must allow it.
    GUARDED = enum.auto()
    # Has no use for a pod, and nothing is lost by leaving it out.
    NEEDLESS = enum.auto()
    # Would break a promise of the bridge.
    NEVER = enum.auto()


class Option(NamedTuple):
    name: str
    letter: str
    argument: Argument
    access: Access
    form: v.Form = v.TEXT
    # Why no pod may have it. Empty if one may.
    objection: str = ""


def _spelt(spelling: str) -> tuple[str, str, Argument]:
    """As in `t,time=`, `nice?` and `H,hold`."""
    letter, _, name = spelling.rpartition(",")
    argument = {"=": Argument.REQUIRED, "?": Argument.OPTIONAL}.get(name[-1], Argument.NONE)
    return name.rstrip("=?"), letter, argument


def _usable(access: Access, forms: dict[str, v.Form]) -> list[Option]:
    return [
        Option(*_spelt(spelling), access, form)
        for spellings, form in forms.items()
        for spelling in spellings.split()
    ]


def _unusable(access: Access, objections: dict[str, str]) -> list[Option]:
    return [
        Option(*_spelt(spelling), access, objection=objection)
        for spellings, objection in objections.items()
        for spelling in spellings.split()
    ]


_STANDARD = {
    "p,partition=": v.NAMES,
    "t,time= time-min=": v.TIME,
    "b,begin= deadline=": v.MOMENT,
    "mem= mem-per-cpu= mem-per-gpu= tmp=": v.SIZE,
    "c,cpus-per-task= cpus-per-gpu= mincpus= n,ntasks= ntasks-per-node=": v.COUNT,
    "ntasks-per-core= ntasks-per-socket= ntasks-per-gpu=": v.COUNT,
    "sockets-per-node= cores-per-socket= threads-per-core=": v.COUNT,
    "B,extra-node-info=": v.Form(r"[0-9*]+(:[0-9*]+){0,2}", "SOCKETS[:CORES[:THREADS]]"),
    "hint=": v.list_of("compute_bound", "memory_bound", "multithread", "nomultithread"),
    "N,nodes=": v.ONE_NODE,
    "C,constraint= prefer=": v.FEATURES,
    "x,exclude=": v.HOSTS,
    "gres=": v.RESOURCES,
    "gres-flags=": v.list_of(
        *("enforce-binding", "disable-binding"),
        *("one-task-per-sharing", "multiple-tasks-per-sharing"),
    ),
    "G,gpus= gpus-per-node= gpus-per-socket= gpus-per-task=": v.GPUS,
    "nice?": v.NICE,
    "H,hold contiguous": v.SWITCH,
}
_GUARDED = {
    "A,account= q,qos= wckey= mcs-label=": v.NAME,
    "reservation=": v.NAMES,
    "L,licenses= d,dependency= mail-user= network= tres-per-task= switches=": v.WORD,
    "acctg-freq= cpu-freq= gpu-freq=": v.WORD,
    "kill-on-invalid-dep=": v.one_of("yes", "no"),
    "priority=": v.Form(f"top|{v.NUMBER.pattern}", "a whole number, or TOP"),
    "exclusive?": v.Form("|true|false|user|mcs|topo", "true, false, user, mcs or topo"),
    "s,oversubscribe O,overcommit reboot": v.SWITCH,
    "w,nodelist=": v.HOSTS,
    "S,core-spec= thread-spec=": v.NUMBER,
    "delay-boot=": v.TIME,
    "mail-type=": v.list_of(
        *("NONE", "BEGIN", "END", "FAIL", "REQUEUE", "ALL", "INVALID_DEPEND", "STAGE_OUT"),
        *("TIME_LIMIT", "TIME_LIMIT_90", "TIME_LIMIT_80", "TIME_LIMIT_50", "ARRAY_TASKS"),
    ),
    "profile=": v.list_of("all", "none", "energy", "task", "lustre", "network"),
    "comment= extra=": v.TEXT,
}
_NEEDLESS = {
    "J,job-name=": "Sluice finds a pod's job by its name, pod-UID",
    "o,output= e,error= open-mode=": "output goes to the pod's log; use kubectl logs",
    "no-requeue": "a pod's job is never requeued",
    "parsable Q,quiet v,verbose ignore-pbs": "it only changes how sbatch itself behaves",
    "spread-job use-min-nodes wait-all-nodes= k,no-kill? segment= batch=": "Sluice picks the nodes",
    "m,distribution= mem-bind= gpu-bind= tres-bind= ntasks-per-tres=": (
        "it is for job steps; give it to srun"
    ),
    "oom-kill-step? resv-ports? stepmgr": "it is for job steps; give it to srun",
}
_NEVER = {
    "uid= gid=": "the admin chooses the account that a namespace runs as",
    "wrap=": "the job must run Sluice's runner; use the container's command",
    "export= export-file= get-user-env? propagate?": (
        "the runner needs its own environment; use the container's env"
    ),
    "D,chdir=": "the job starts in its spool; use the container's workingDir",
    "i,input=": "a job reads no input; redirect it in the container's command",
    "requeue": "a second run would break the pod's status; use a Job's backoffLimit",
    "a,array=": "use an Indexed Job, whose pods go in as an array",
    "signal=": "it would end the runner; use activeDeadlineSeconds and a preStop hook",
    "M,clusters= cluster-constraint=": "a bridge follows one cluster; select its Node",
    "container= container-id=": "the runner starts the containers; use the container's image",
    "F,nodefile= bb= bbf= context=": "it has Slurm read files or run directives outside the pod",
    "W,wait test-only h,help usage V,version autocomplete=": "sbatch must submit and return",
}

OPTIONS = {
    option.name: option
    for option in sorted(
        _usable(Access.STANDARD, _STANDARD)
        + _usable(Access.GUARDED, _GUARDED)
        + _unusable(Access.NEEDLESS, _NEEDLESS)
        + _unusable(Access.NEVER, _NEVER),
        key=lambda option: option.name,
    )
}
ALIASES = {"tasks-per-node": "ntasks-per-node", "cluster": "clusters"}
# sbatch takes only one of each group.
RIVALS = (
    ("mem", "mem-per-cpu", "mem-per-gpu"),
    ("cpus-per-task", "cpus-per-gpu"),
    ("exclusive", "oversubscribe"),
    ("core-spec", "thread-spec"),
)
# Each of these implies a number of tasks.
TASK_COUNTS = ("ntasks", "ntasks-per-node", "ntasks-per-gpu")
