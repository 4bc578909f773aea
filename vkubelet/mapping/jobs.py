"""Works out the sbatch options of a pod's job, and where each comes from."""

import dataclasses
import math
from collections.abc import Callable, Collection, Iterator, Sequence

from sluice.core import names
from sluice.core.resources.kinds import Json
from sluice.core.resources.pods import PodPolicy, SbatchRules
from slurm_bridge.slurm.sbatch import checks, scripts, values
from slurm_bridge.slurm.sbatch.checks import BadOption
from vkubelet.mapping import annotations, gangs, permissions, script_pods, selections, time_limits
from vkubelet.mapping.annotations import Setting
from vkubelet.translation import gpus, sizes, workloads
from vkubelet.translation.inputs import Refusal

# For the runner to start, and to report, so that its own deadline comes before Slurm's.
_SPARE_SECONDS = 60
_MAX_NICE = 10000
_NODE, _DEADLINE = "the pod's Node", "activeDeadlineSeconds"
_GRACE = "terminationGracePeriodSeconds"
_GPU_OPTIONS = ("gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task")


@dataclasses.dataclass(frozen=True)
class Place:
    """Where the scheduler has put the pod. Offline, none of it is known."""

    node: Json | None = None
    partition: str = ""
    gpu_types: Collection[str] = ()
    # The nodes of some partitions that are none of some machines.
    unfit: Callable[[str, tuple[str, ...]], str] | None = None


@dataclasses.dataclass
class Job:
    settings: dict[str, Setting] = dataclasses.field(default_factory=dict)
    warnings: list[str] = dataclasses.field(default_factory=list)
    # What annotations ask for that no ResourceQuota counts.
    uncounted: list[Setting] = dataclasses.field(default_factory=list)
    # With a gang, the options are for each of its nodes.
    gang: gangs.Gang | None = None
    mpi: str = ""
    machines: tuple[str, ...] = ()
    # It runs a user's sbatch script, perhaps as an array of these pods.
    script: bool = False
    array: gangs.Gang | None = None

    @property
    def options(self) -> checks.Options:
        return {name: item.value or "" for name, item in self.settings.items()}

    def complete(self) -> checks.Options:
        """With what the bridge adds."""
        if self.script:
            return scripts.checked(self.options)
        if self.gang:
            return checks.complete_gang({}, self.options, self.gang.size)
        return checks.complete({}, self.options)

    def as_member(self, spec: Json) -> gangs.MemberOptions:
        """As one of a group, whose pods must agree."""
        placed = "affinity" in spec or names.PARTITION_LABEL in spec.get("nodeSelector", {})
        sources, firm = (_DEADLINE,) if placed else (_DEADLINE, _NODE), self.options
        loose = {k: firm.pop(k) for k, item in self.settings.items() if item.source in sources}
        return gangs.MemberOptions(firm, loose)

    def overlay(self, layer: Sequence[Setting]) -> None:
        checks.require_no_rivals(item.name for item in layer if item.value is not None)
        for item in layer:
            for name in (item.name,) if item.value is None else checks.displaced_by(item.name):
                self.settings.pop(name, None)
            if item.value is not None:
                self.settings[item.name] = item


def plan(pod: Json, owners: Sequence[Json], policy: PodPolicy, place: Place) -> Job:
    """`owners` are the pod's workloads, the nearest first."""
    spec, namespace = pod["spec"], pod["metadata"]["namespace"]
    rules, selection = policy.sbatch_of(namespace), selections.read(spec, place.node)
    script = bool(workloads.script_of(pod))
    annotated = [
        annotations.read(body["metadata"].get("annotations", {}), of_script=script)
        for body in (*reversed(owners), pod)
    ]
    asked = [
        setting for item in annotated for setting in (*item.interlink, *item.slinky, *item.own)
    ]
    permissions.require_allowed(asked, rules, namespace)
    job = Job(warnings=[warning for item in annotated for warning in item.warnings], script=script)
    job.uncounted = permissions.uncounted(asked, rules)
    job.gang, job.mpi = gangs.of(pod, owners), gangs.mpi_of(pod, owners)
    if job.mpi and not job.gang:
        job.warnings.append(f"Annotation {names.MPI_ANNOTATION} is ignored: the pod has no gang.")
    wanted = gpus.wanted(spec)
    selected = spec.get("nodeSelector", {}).get(names.PARTITION_LABEL)
    # For a script that names none, the choice is Slurm's.
    chosen = (selected or not script) and (place.partition or selected)
    partition = [Setting("partition", chosen, _NODE)] if chosen else []
    sized = list(_sizes(spec, rules))
    sized += script_pods.gpus_of(spec, selection.gpu_type) if script else []
    defaults = permissions.preset(rules.defaults, "defaults")
    # From the weakest to the strongest. Each other bridge's keep the rank that they have there.
    layers = [
        partition,
        defaults,
        partition if selection.steers or wanted else [],
        _flavor([item.flavor for item in annotated], rules),
        _priority(spec, rules),
        _time_limit(spec, owners),
        *(item.interlink for item in annotated),
        sized,
        *(item.slinky for item in reversed(annotated)),
        *(item.own for item in annotated),
    ]
    try:
        for layer in layers:
            job.overlay(layer)
        neighbours = checks.pods_per_node(job.options, job.gang.size) if job.gang else 1
        if job.gang:
            _size_for_nodes(job, sized, neighbours)
        else:
            _share_cpus(job, sized)
        _add_features(job, selection)
        _keep_to_machines(job, selection.machines, place)
        if script:
            _fit_to_script(job, pod, owners, defaults)
            return job
        _make_room_to_stop(job, spec.get("terminationGracePeriodSeconds", 30))
        if wanted and _gives_whole_nodes(job, policy):
            job.overlay([Setting("exclusive", "", "wholeNodeGPUs")])
        elif wanted:
            _add_gpus(job, wanted[0], wanted[1] * neighbours, selection.gpu_type, policy, place)
        elif selection.gpu_type:
            job.warnings.append("The pod selects a GPU type, but no container asks for a GPU.")
        job.complete()
    except BadOption as error:
        raise Refusal("InvalidOption", str(error)) from None
    return job


def _fit_to_script(job: Job, pod: Json, owners: Sequence[Json], defaults: list[Setting]) -> None:
    script_pods.require_plain(pod)
    if job.gang:
        raise BadOption("A script's job has all its nodes, so its pod cannot be in a gang.")
    if job.options.get("job-name") is None:
        job.overlay([Setting("job-name", "sbatch", "Sluice")])
    job.overlay(list(script_pods.files(pod, job.settings)))
    job.overlay(script_pods.further_defaults(defaults, job.settings))
    job.array = script_pods.array_of(pod, owners, job.complete())


def _sizes(spec: Json, rules: SbatchRules) -> Iterator[Setting]:
    if cpus := sizes.cpus(spec):
        yield Setting("cpus-per-task", str(cpus), "resources: cpu")
    if memory := sizes.memory_mib(spec):
        yield Setting("mem", f"{memory}M", "resources: memory")
    if rules.request_tmp and (disk := sizes.amount(spec, "ephemeral-storage")):
        yield Setting("tmp", f"{math.ceil(disk / 2**20)}M", "resources: ephemeral-storage")


def _share_cpus(job: Job, sized: list[Setting]) -> None:
    """A pod's CPUs are for all its tasks together."""
    cpus = job.settings.get("cpus-per-task")
    tasks = job.options.get("ntasks") or job.options.get("ntasks-per-node")
    if cpus and cpus in sized and tasks:
        job.overlay([cpus._replace(value=str(math.ceil(int(cpus.value or 1) / int(tasks))))])


def _size_for_nodes(job: Job, sized: list[Setting], pods: int) -> None:
    """Memory and disk are asked for by the node."""
    for item in sized:
        if item.name in ("mem", "tmp") and job.settings.get(item.name) == item:
            job.overlay([item._replace(value=f"{values.mebibytes(item.value or '0') * pods}M")])


def _flavor(asked: list[str], rules: SbatchRules) -> list[Setting]:
    name = next(filter(None, reversed(asked)), None)
    if name is None:
        return []
    if name not in rules.flavors:
        known = f"Use one of {', '.join(rules.flavors)}" if rules.flavors else "Remove it"
        remedy = f"{known}, or ask the admin to add it to flavors in spec.pods.sbatch."
        raise Refusal("InvalidOption", f"There is no flavor {name[:64]!r}. {remedy}")
    return permissions.preset(rules.flavors[name], f"flavors.{name}")


def _priority(spec: Json, rules: SbatchRules) -> list[Setting]:
    name = spec.get("priorityClassName", "")
    if name in rules.priority_classes:
        return permissions.preset(rules.priority_classes[name], f"priorityClasses.{name}")
    # Slurm lets an ordinary account lower a job's priority, but not raise it.
    if (priority := spec.get("priority", 0)) < 0:
        return [Setting("nice", str(min(-priority, _MAX_NICE)), "priority")]
    return []


def _time_limit(spec: Json, owners: Sequence[Json]) -> list[Setting]:
    specs = [spec, *(owner["spec"] for owner in owners if owner["kind"] == "Job")]
    deadlines = [item["activeDeadlineSeconds"] for item in specs if "activeDeadlineSeconds" in item]
    if not deadlines:
        return []
    seconds = min(deadlines) + spec.get("terminationGracePeriodSeconds", 30) + _SPARE_SECONDS
    minutes = min(math.ceil(seconds / 60), time_limits.MAX_MINUTES)
    return [Setting("time", str(minutes), _DEADLINE)]


def _make_room_to_stop(job: Job, grace: int) -> None:
    """A gang's limit is lengthened once its pods' options have been merged."""
    asked = job.settings.get("time")
    if asked and asked.source != _DEADLINE and not job.gang:
        source = f"{asked.source}, and {_GRACE}"
        longer = time_limits.room_to_stop(job.options, grace)
        job.overlay([Setting(name, value, source) for name, value in longer.items()])


def _add_features(job: Job, selection: selections.Selection) -> None:
    if selection.alternatives:
        other = job.settings.get("constraint")
        text = selections.constraint(selection.alternatives, job.options.get("constraint", ""))
        source = "the selected features" + (f", and {other.source}" if other else "")
        job.overlay([Setting("constraint", text, source)])


def _keep_to_machines(job: Job, machines: tuple[str, ...], place: Place) -> None:
    job.machines, options = machines, job.options
    if machines and place.unfit and (nodes := place.unfit(options.get("partition", ""), machines)):
        text = ",".join(filter(None, [options.get("exclude"), nodes]))
        if len(text) > values.MAX_LENGTH:
            advice = "Select a feature that the right nodes have, in place of the architecture."
            raise BadOption(f"The partition has too many other nodes to leave out. {advice}")
        job.overlay([Setting("exclude", text, "the selected architecture")])


def _gives_whole_nodes(job: Job, policy: PodPolicy) -> bool:
    return set(job.options.get("partition", "").split(",")) <= set(policy.whole_node_gpus or ())


def _add_gpus(
    job: Job, resource: str, count: int, type_: str, policy: PodPolicy, place: Place
) -> None:
    others = [item for item in job.options.get("gres", "").split(",") if item not in ("", "none")]
    named = {item.removeprefix("gres/").removeprefix("gres:").split(":")[0] for item in others}
    # An option that asks for GPUs outright decides, unless it is only a default.
    rivals = [name for name in _GPU_OPTIONS if name in job.settings]
    rivals += ["gres"] if "gpu" in named else []
    if any(job.settings[name].source != permissions.source_of("defaults") for name in rivals):
        return
    for name in rivals:
        del job.settings[name]
    others = [] if "gres" in rivals else others
    type_ = _gpu_type(job, resource, type_, policy, place)
    gres = ":".join(filter(None, ["gpu", type_, str(count)]))
    job.overlay([Setting("gres", ",".join([gres, *others]), f"resources: {resource}")])


def _gpu_type(job: Job, resource: str, selected: str, policy: PodPolicy, place: Place) -> str:
    """The one that the job names. Empty means any."""
    sliced = resource not in gpus.RESOURCES.values()
    if selected:
        if sliced and gpus.slice_of(selected) != resource:
            raise BadOption(f"The pod asks for {resource}, but selects the GPU type {selected}.")
        return selected
    if sliced and not place.gpu_types:  # Offline, only the slice's own name is known.
        return resource.partition("mig-")[2]
    fitting = gpus.fitting(place.gpu_types, resource, policy.gpu_vendors)
    if not sliced and len(fitting) == len(place.gpu_types):
        return ""
    if len(fitting) == 1 and fitting[0]:
        return fitting[0]
    advice = f"Select a label {names.GPU_TYPE_LABEL_PREFIX}TYPE."
    if not fitting or len({gpus.vendor_of(x, policy.gpu_vendors) for x in place.gpu_types}) > 1:
        raise BadOption(f"The partition has other vendors' GPUs too. {advice}")
    chosen = max(fitting)
    job.warnings.append(
        f"Several types of GPU fit, and the job asks for {chosen or 'any'}. {advice}"
    )
    return chosen
