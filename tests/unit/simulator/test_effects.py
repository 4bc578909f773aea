import dataclasses
import re

import pytest

import simulator as sim
from simulator import effects
from simulator.inputs import keys
from simulator.inputs.distributions import Distribution
from sluice.core.errors import SluiceError
from tests.unit.simulator.commands import CONTINUUM, EXAMPLES, sluice_sim
from tests.unit.simulator.traces import SWF


@pytest.fixture
def log(tmp_path):
    (path := tmp_path / "log.swf").write_text(SWF)
    return path


@pytest.mark.parametrize(
    ("words", "why"),
    [
        ("sweep --nodes count=1,cpu=8 --vary cluster_nodes_cloud=1,2", "the nodes are given"),
        ("sweep --vary workload_pods_cpu_dist.mean=900,1000", "for generated work"),
        ("sweep --vary hosts_boot_seconds=1,900", "no host boots"),
        ("sweep --vary logging_level=INFO,DEBUG", "HYPER-AI"),
        ("run --set cluster_energy_price=0.3", "no node has watts"),
        ("run --set workload_side=slurm --set workload_tasks=9", "would have no effect"),
        ("run --set training_episodes=9", "sim train"),
        ("run --policy best-fit", "for pods, and there are none"),
        ("compare --policy easy,best-fit+easy", "for pods, and there are none"),
    ],
)
def test_what_could_not_change_a_logs_replay_is_refused(log, words, why):
    with pytest.raises(SluiceError, match=why):
        sluice_sim(*words.split(), "--trace", log)


@pytest.mark.parametrize(
    ("policy", "why"),
    [("easy", "batch jobs"), ("fgd", "GPUs"), ("energy", "watts"), ("cost", "a price")],
)
def test_a_policy_with_nothing_to_go_by_is_refused(policy, why):
    with pytest.raises(SluiceError, match=why):
        sluice_sim("run", CONTINUUM, "--nodes", "count=9,cpu=8", "--policy", policy)


def test_limits_that_the_policy_would_set_aside_are_refused(log, tmp_path):
    (conf := tmp_path / "slurm.conf").write_text("NodeName=n CPUs=64")
    (qos := tmp_path / "qos").write_text("Name|Priority\nnormal|1\n")
    with pytest.raises(SluiceError, match="only the policy slurm"):
        sluice_sim(
            "run", "--trace", log, "--slurm-conf", conf, "--sacctmgr", qos, "--policy", "sjf"
        )


def test_a_files_idle_settings_get_a_note():
    said = sluice_sim("run", CONTINUUM, "--nodes", "count=9,cpu=8", "--policy", "best-fit+easy")
    assert said.startswith("cluster_nodes_cloud, with 2 more, has no effect")
    assert "no effect" not in sluice_sim("run", EXAMPLES / "pool.yaml")


def test_a_setting_needs_an_effect_in_only_one_variant():
    words = ("--set", "cluster_node_iot_price=9", "--vary", "cluster_nodes_iot=1,0")
    assert "no effect" not in sluice_sim("sweep", CONTINUUM, *words, "--workers", 1)


def test_values_that_all_give_the_same_figures_are_pointed_out(log):
    said = sluice_sim("sweep", "--trace", log, "--vary", "simulation_seed=1,2", "--workers", 1)
    assert "Every value of simulation_seed gave the same figures." in said


def another(value):
    if isinstance(value, Distribution):
        return 3
    return not value if isinstance(value, bool) else value * 2 + 1


@pytest.mark.parametrize(
    "base", [{"cluster_nodes_cloud": 2, "workload_tasks": 40}, {"cluster_files": "count=2,cpu=4"}]
)
def test_each_number_either_changes_the_scenario_or_is_refused(base, log):
    def built(settings):
        scenario = sim.build(settings)
        work = scenario.workload
        rest = dataclasses.replace(scenario, workload=None, delays=None, max_restarts=0)
        return repr(rest), work.jobs.tolist().__repr__(), work.needs.tolist()

    settings = sim.Settings().updated({"workload_traces": str(log)} if len(base) == 1 else {})
    settings = settings.updated(base)
    before, silent = built(settings), []
    for key, (_, usual) in keys.KEYS.items():
        numeric = isinstance(usual, Distribution | int | float)
        if not numeric or re.match("logging|simulation_save|.*(reset|agents|action|rewards)$", key):
            continue
        try:
            changed = settings.updated({key: another(settings[key])})
            effects.check([(changed, sim.build(changed))], "virtual")
        except SluiceError:
            continue
        silent += [key] * (built(changed) == before)
    assert silent == []
