"""Finds settings and policies that could not change a run."""

import fnmatch
from collections.abc import Callable, Iterable, Iterator, Sequence

from simulator import policies, scenarios
from simulator.hosts import Verb
from simulator.inputs import keys, text
from simulator.inputs.settings import Settings
from simulator.model import Node, Side
from simulator.simulation import Scenario
from simulator.studies import Trial

# Patterns of keys, whether they are idle, and why.
_Cause = tuple[str, object, str]
_Causes = Iterator[_Cause]

_SAMPLED = 16
_GENERATED_NODES = "cluster_node* simulation_node_aware_*"
_GENERATED_WORK = "workload_side workload_day_* workload_pods_*_dist *_bdw_prob"
_USAGE = "*_utilization_interval workload_warm_up_* workload_smoothing_alpha"
_BIDDING = "scheduler_daro_features scheduler_daro_num_bids"


def check(
    runs: Iterable[tuple[Settings, Scenario]], command: str, *, steered: bool = False
) -> list[str]:
    """Refuses what was typed on the command line and could change none of the runs. A file serves
    several commands and flags override it, so its idle settings only get the notes returned.

    `command` is study, train, or the back end of one run."""
    idle: dict[str, tuple[Settings, str]] = {}
    useful: set[str] = set()
    for settings, scenario in runs:
        shared = [*_of_nodes(settings, scenario), *_of_work(settings, scenario)]
        shared += _of_hosts(scenario, steered)
        for key, source in settings.sources().items():
            own = _of_command(settings, command) if isinstance(source, str) else ()
            inert = _of_other_simulator() if source == "--vary" else ()
            if why := _cause(key, [*shared, *own, *inert]):
                idle.setdefault(key, (settings, why))
            else:
                useful.add(key)
        if idle.keys() <= useful:
            return []
    filed: dict[str, list[str]] = {}
    for key, (settings, why) in idle.items():
        if key not in useful and isinstance(settings.sources()[key], str):
            raise settings.fault(key, f"it would have no effect, as {why}. Leave it out.")
        if key not in useful:
            filed.setdefault(why, []).append(key)
    return [
        f"{first}{f', with {len(more)} more,' * bool(more)} has no effect, as {why}."
        for why, (first, *more) in filed.items()
    ]


def check_study(trials: Sequence[Trial], *, steered: bool = False) -> list[str]:
    """As `check`, on a sample of a study's variants. Each of its policies must have an effect."""

    def built(among: Sequence[Trial]) -> Iterator[tuple[Settings, Scenario]]:
        sample = [among[-1], *among[:: len(among) // _SAMPLED + 1]]
        return ((t.settings, scenarios.build(t.settings, t.seed)) for t in sample)

    for words in dict.fromkeys(trial.settings["scheduler_type"] for trial in trials):
        check_policy(built([t for t in trials if t.settings["scheduler_type"] == words]))
    return check(built(trials), "study", steered=steered)


def check_policy(runs: Iterable[tuple[Settings, Scenario]]) -> None:
    """Refuses a policy that has nothing to decide in any of the runs."""
    for settings, scenario in runs:
        if not (why := _idle_policy(words := settings["scheduler_type"], scenario)):
            return
    raise settings.fault("scheduler_type", f"{words} would have no effect, as {why}.")


def _idle_policy(words: str, scenario: Scenario) -> str | None:
    """Beside a policy that has an effect, the other side's default may be spelt out."""
    named, usual = [text.plain(word) for word in words.split("+")], policies.Policy()
    chosen, sides = scenario.policy, scenario.workload.jobs["side"]
    if chosen.pods != usual.pods and not (sides == Side.KUBERNETES).any():
        return "it is for pods, and there are none"
    batch = chosen.batch not in (None, "easy") or named == ["easy"]
    if batch and not (sides == Side.SLURM).any():
        return "it is for batch jobs, and there are none"
    goes_by: dict[object, tuple[str, Callable[[Node], float]]] = {
        "fgd": ("GPUs", lambda node: node.gpus),
        "energy": ("watts", lambda node: node.busy_watts + node.gpu_watts),
        "cost": ("a price", lambda node: node.price),
    }
    if chosen.pods in goes_by and not any(map(goes_by[chosen.pods][1], scenario.nodes)):
        return f"no node has {goes_by[chosen.pods][0]}"
    return None


def _cause(key: str, causes: Iterable[_Cause]) -> str | None:
    for patterns, idle, why in causes:
        if idle and any(fnmatch.fnmatchcase(key, pattern) for pattern in patterns.split()):
            return why
    return None


def _of_nodes(settings: Settings, scenario: Scenario) -> _Causes:
    given = settings["cluster_files"] or settings["cluster_slurm_conf"]
    yield _GENERATED_NODES, given, "it is for generated nodes, and the nodes are given"
    aware = settings["simulation_node_aware_execution"]
    by_cpu = settings["simulation_node_aware_execution_mode"] == "cpu_based"
    speeds = "*_execution_mode *_reference_cpu simulation_node_aware_*_factor"
    yield speeds, not aware, "simulation_node_aware_execution is off"
    yield "simulation_node_aware_*_factor", by_cpu, "speeds are cpu_based"
    yield "*_reference_cpu", not by_cpu, "speeds are by node_type"
    unchanged = aware and all(node.speed == 1 for node in scenario.nodes)
    yield "simulation_node_aware_execution", unchanged, "every node would still have a speed of 1"
    for kind in keys.CLASSES:
        trained = settings[f"training_{kind}_nodes_per_episode_max"]
        none = not settings[f"cluster_nodes_{kind}"] and not trained
        yield f"cluster_node_{kind}_* *_{kind}_factor", none, f"cluster_nodes_{kind} is 0"
        no_gpus = not settings[f"cluster_node_{kind}_gpus"]
        yield f"cluster_node_{kind}_gpu_watts", no_gpus, f"cluster_node_{kind}_gpus is 0"
    split = settings["cluster_slurm_nodes"] is not None
    yield "cluster_node_*_side", split, "--slurm-nodes gives every node its side"
    watts = any(node.busy_watts or node.gpu_watts for node in scenario.nodes)
    yield "cluster_energy_price", not watts, "no node has watts"


def _of_work(settings: Settings, scenario: Scenario) -> _Causes:
    jobs, traces = scenario.workload.jobs, settings["workload_traces"]
    generated = jobs["group"].any()
    traced = f"a trace has work for {settings['workload_side']}, so none is generated"
    side = Side[settings["workload_side"].upper()]
    yield "workload_tasks", ((jobs["side"] == side) & (jobs["group"] == 0)).any(), traced
    yield _GENERATED_WORK, not generated, "it is for generated work, and there is none"
    pods = settings["workload_side"] != "slurm"
    yield "workload_pods_nodes_dist", pods, "a pod has one node, and workload_side is not slurm"
    times = "*_interarrival_dist *_duration_dist workload_day_*"
    yield times, settings["workload_inflate"], "inflated pods arrive each second, and never end"
    yield "cluster_sacctmgr", not jobs["side"].any(), "there are no batch jobs"
    yield "cluster_sacctmgr", not scenario.site, "only the policy slurm has priorities and limits"
    yield "workload_columns", not traces, "there is no trace"
    yield "cluster_node_*_max_pods", jobs["side"].all(), "there are no pods"


def _of_hosts(scenario: Scenario, steered: bool) -> _Causes:
    verbs = {action.verb for _, action in scenario.script}
    goals = {action.to for _, action in scenario.script}
    fail = scenario.mean_time_to_failure or Verb.FAIL in verbs
    yield "hosts_repair_seconds workload_pods_max_restarts", not fail, "no host fails"
    if not steered:
        for side in Side:
            yield f"hosts_to_{side}_seconds", side not in goals, f"no host moves to {side}"
        yield "hosts_power_off_seconds", Verb.POWER_OFF not in verbs, "no host is switched off"
        yield "hosts_boot_seconds", not fail and Verb.POWER_ON not in verbs, "no host boots"


def _of_other_simulator() -> _Causes:
    inert = "logging_* cluster_reset scheduler_daro_max_agents scheduler_daro_bypass_action"
    yield inert, True, "it is accepted only so that the HYPER-AI simulator's files run"
    yield "cluster_type", True, "only --backend chooses a cluster"


def _of_command(settings: Settings, command: str) -> _Causes:
    yield "simulation_speedup", command != "live", "it is for --backend live"
    tables = command not in ("study", "train")
    yield "simulation_save_*", not tables, "only `sluice sim run` writes those tables"
    used = tables and settings["simulation_save_node_utilization"]
    yield _USAGE, not used, "it is for the table of simulation_save_node_utilization"
    composite = settings["scheduler_reward_type"] == "CompositeReward"
    yield "scheduler_composite_*", not composite, "scheduler_reward_type is not CompositeReward"
    policy = settings["scheduler_type"]
    named_model = text.plain(policy).startswith("daro")
    yield "scheduler_daro_infer_path", not named_model, "the policy is not DAROINFER"
    model = named_model or policies.MODEL_SUFFIX in policy
    yield "scheduler_daro_infer_epsilon", not model, "the policy is not a trained model"
    if command == "train":
        yield "scheduler_type scheduler_save_rewards", True, "training has its own policy"
        return
    rewarded = settings["scheduler_save_rewards"]
    yield "scheduler_*reward_*", not rewarded, "scheduler_save_rewards is off"
    learning = "training_* scheduler_daro_[A-Z]* scheduler_daro_hidden_dims"
    yield f"{learning} {_BIDDING}", True, "it is for `sluice sim train`"
