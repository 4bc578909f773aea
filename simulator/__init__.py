"""Replays pods and batch jobs on one pool of hosts, in virtual time. See docs/simulator.md."""

from sluice.core import extras

extras.require("sim", "numpy", "numba")

from simulator.hosts import Action, Delays, Phase, Verb
from simulator.inputs.pools import read as read_nodes
from simulator.inputs.settings import Settings
from simulator.inputs.traces import read as read_trace
from simulator.model import Node, Side, Workload
from simulator.outputs.statistics import summarise
from simulator.policies import Policy
from simulator.results import Result
from simulator.scenarios import build
from simulator.simulation import Scenario, simulate
from simulator.steering import Snapshot, Steering

__all__ = [
    "Action",
    "Delays",
    "Node",
    "Phase",
    "Policy",
    "Result",
    "Scenario",
    "Settings",
    "Side",
    "Snapshot",
    "Steering",
    "Verb",
    "Workload",
    "build",
    "read_nodes",
    "read_trace",
    "simulate",
    "summarise",
]
