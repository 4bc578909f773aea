"""Every setting, with its type and default. Most are the HYPER-AI simulator's."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import pydantic
from pydantic import BeforeValidator, Field

from simulator import model
from simulator.hosts import Delays, Verb
from simulator.inputs import text, values
from simulator.inputs.distributions import Amount, Distribution, Share

CLASSES = ("cloud", "edge", "iot")
# The HYPER-AI names of the first four resources.
RESOURCES = ("cpu", "mem", "stg", "bdw")
FEATURES = (*RESOURCES, "cost", "load")
REWARDS = (
    *("Cluster_LB_reward", "Node_LB_reward", "Coop_LB_reward", "Indiv_LB_reward"),
    *("Fragmentation_reward", "Bandwidth_reward", "CostEfficiencyReward"),
)


def _one_of(*names: str) -> Any:
    def match(given: object) -> str:
        for name in names:
            if text.plain(name) == text.plain(str(given)):
                return name
        raise ValueError(f"{text.quote(given)} is not known. {text.suggest(str(given), names)}")

    return Annotated[str, BeforeValidator(match)]


def _cell(type_: Any, parse: Callable[[str], Any]) -> Any:
    def read(given: object) -> Any:
        try:
            return parse(str(given))
        except ValueError as error:
            raise ValueError(f"{text.quote(given)} is not {error}") from None

    return Annotated[type_, BeforeValidator(read)]


def _several(type_: Any, separator: str = "\0") -> Any:
    def listed(given: object) -> object:
        return (
            [word.strip() for word in given.split(separator)] if isinstance(given, str) else given
        )

    return Annotated[Sequence[type_], BeforeValidator(listed)]


def _whole(least: int, most: int) -> Any:
    return Annotated[int, Field(ge=least, le=most)]


def _normal(mean: float, least: float, most: float, digits: int) -> Distribution:
    return Distribution(type="normal", mean=mean, stdev=mean / 3, min=least, max=most, round=digits)


def _fixed(value: float) -> Distribution:
    return Distribution(type="fixed", value=value)


_Seconds: Any = _cell(Annotated[float, Field(le=model.MAX_SECONDS)], values.seconds)
_Side: Any = _cell(model.Side, values.side)
_Verb: Any = _one_of(*Verb)
_Positive = Annotated[float, Field(ge=1e-9, le=model.MAX_AMOUNT)]


class HostEvent(pydantic.BaseModel, extra="forbid", frozen=True):
    at: _Seconds
    action: _Verb
    hosts: str
    """A name, or a pattern such as edge-*."""
    to: _Side | None = None
    seconds: _Seconds | None = None


def _class(name: str, size: float, pods: int, watts: float, price: float) -> dict[str, Any]:
    """`size` is a share of a cloud node's."""
    means = dict(zip(RESOURCES, (16000, 32000, 2000, 10000), strict=True))
    own = {
        f"{resource}_dist": (
            Distribution,
            _normal(mean * size, mean * size / 2, mean * size * 2, -1),
        )
        for resource, mean in means.items()
    } | {
        "max_pods": (_whole(0, 10**6), pods),
        "gpus": (_whole(0, model.MAX_GPUS), 0),
        "idle_watts": (Amount, watts / 4),
        "busy_watts": (Amount, watts),
        "gpu_watts": (Amount, 250),
        "price": (Amount, price),
        "side": (_Side | None, None),
    }
    return {f"cluster_node_{name}_{key}": entry for key, entry in own.items()} | {
        f"cluster_nodes_{name}": (_whole(0, model.MAX_NODES), 0),
        f"simulation_node_aware_{name}_factor": (_Positive, 2 ** CLASSES.index(name)),
        f"training_{name}_nodes_per_episode_min": (_whole(0, 256) | None, None),
        f"training_{name}_nodes_per_episode_max": (_whole(0, 256) | None, None),
    }


KEYS: dict[str, tuple[Any, Any]] = {
    "logging_output": (_whole(1, 3), 1),
    "logging_level": (_one_of("CRITICAL", "ERROR", "WARNING", "INFO", "DEBUG"), "INFO"),
    "cluster_type": (_one_of("Python", "KWOK", "K8s"), "Python"),
    "cluster_reset": (bool, True),
    "cluster_files": (_several(str), ()),
    "cluster_slurm_conf": (_several(str), ()),
    "cluster_sacctmgr": (_several(str), ()),
    "cluster_slurm_nodes": (_whole(0, model.MAX_NODES) | None, None),
    "cluster_energy_price": (Amount, 0),
    **_class("cloud", 1, 110, 240, 0.6),
    **_class("edge", 1 / 4, 50, 48, 0.1),
    **_class("iot", 1 / 16, 30, 8, 0.01),
    "hosts_events": (Sequence[HostEvent], ()),
    "hosts_mean_time_to_failure": (_Seconds | None, None),
    **{f"hosts_{f.name}_seconds": (_Seconds, f.default) for f in dataclasses.fields(Delays)},
    "workload_traces": (_several(str), ()),
    "workload_columns": (dict[str, str], {}),
    "workload_inflate": (Annotated[float, Field(gt=0, le=100)] | None, None),
    "workload_tasks": (_whole(0, model.MAX_JOBS), 0),
    "workload_side": (_one_of("kubernetes", "slurm"), "kubernetes"),
    "workload_day_to_night_ratio": (Annotated[float, Field(ge=1, le=1000)], 1),
    "workload_pods_number_dist": (Distribution, _fixed(1)),
    "workload_pods_cpu_dist": (Distribution, _normal(1000, 100, 4000, -2)),
    "workload_pods_mem_dist": (Distribution, _normal(2000, 100, 8000, -2)),
    "workload_pods_stg_dist": (Distribution, _fixed(0)),
    "workload_pods_bdw_dist": (Distribution, _fixed(0)),
    "workload_pods_gpu_dist": (Distribution, _fixed(0)),
    "workload_pods_nodes_dist": (Distribution, _fixed(1)),
    "workload_pods_interarrival_dist": (Distribution, Distribution(type="poisson", mean=5)),
    "workload_pods_duration_dist": (Distribution, Distribution(type="poisson", mean=60)),
    "workload_pods_require_bdw_prob": (Share | None, None),
    "workload_pods_max_restarts": (_whole(0, 1000), 5),
    "workload_warm_up_duration": (Distribution, _fixed(0)),
    "workload_warm_up_spike_factor": (Distribution, _fixed(0)),
    "workload_smoothing_alpha": (Distribution, _fixed(0)),
    "simulation_speedup": (Amount, 0),
    "simulation_seed": (_whole(0, 2**62) | None, 0),
    "simulation_save_trace": (bool | None, None),
    "simulation_save_basic_stats": (bool | None, None),
    "simulation_save_detail_stats": (bool | None, None),
    "simulation_save_node_utilization": (bool, False),
    "simulation_node_utilization_interval": (_Positive, 1),
    "simulation_node_aware_execution": (bool, False),
    "simulation_node_aware_execution_mode": (_one_of("node_type", "cpu_based"), "node_type"),
    "simulation_node_aware_reference_cpu": (_Positive, 8000),
    "scheduler_type": (str, "default"),
    "scheduler_reward_type": (_one_of(*REWARDS, "CompositeReward"), "Coop_LB_reward"),
    "scheduler_composite_reward_parts": (_several(_one_of(*REWARDS), ","), ()),
    "scheduler_composite_reward_weights": (Sequence[pydantic.FiniteFloat] | None, None),
    "scheduler_save_rewards": (bool, False),
    "scheduler_daro_features": (
        Annotated[_several(_one_of(*FEATURES), ","), Field(min_length=1)],
        RESOURCES,
    ),
    "scheduler_daro_num_bids": (_whole(2, 1000), 10),
    "scheduler_daro_infer_path": (str, "model.safetensors"),
    "scheduler_daro_infer_epsilon": (Share, 0),
    "scheduler_daro_max_agents": (_whole(-1, 1000), -1),
    "scheduler_daro_hidden_dims": (_whole(1, 2048), 64),
    "scheduler_daro_LearningRate": (Annotated[float, Field(gt=0, le=1)], 0.001),
    "scheduler_daro_GAMMA": (Share, 0.5),
    "scheduler_daro_Update_target_every": (_whole(1, 10**9), 200),
    "scheduler_daro_DoubleQ": (bool, True),
    "scheduler_daro_Epsilon": (Share, 0.1),
    "scheduler_daro_Replay_buffer_size": (_whole(1, 10**6), 50_000),
    "scheduler_daro_BatchSize": (_whole(1, 8192), 128),
    "scheduler_daro_Mixing_embed_dim": (_whole(1, 512), 32),
    "scheduler_daro_Hypernet_layers": (_whole(1, 2), 2),
    "scheduler_daro_Hypernet_embed": (_whole(1, 2048), 64),
    "scheduler_daro_bypass_action": (bool, False),
    "training_episodes": (_whole(1, 10**9) | None, None),
    "training_tasks_per_episode_min": (_whole(1, 10**5) | None, None),
    "training_tasks_per_episode_max": (_whole(1, 10**5) | None, None),
}
