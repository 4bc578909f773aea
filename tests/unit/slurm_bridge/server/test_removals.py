import time

import pytest

from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.protocol import wellknown
from slurm_bridge.server.nodes.removals import KEPT_SECONDS, Removals

OLD = pb.Cluster(known=True, nodes=[pb.Node(name=name, states=["IDLE"]) for name in "nm"])
EMPTY = pb.Cluster(known=True)


@pytest.fixture
def removals(tmp_path):
    Removals(tmp_path).add("n")
    return Removals(tmp_path)


def test_a_removed_node_that_is_there_again_has_been_brought_back(removals):
    assert removals.undone(EMPTY) == set()
    assert removals.undone(OLD) == removals.undone(OLD) == {"n"}


def test_one_that_registers_anew_has_not(removals):
    joining = pb.Node(name="n", states=["IDLE", "DRAIN"], reason=wellknown.JOINING)
    assert removals.undone(pb.Cluster(known=True, nodes=[joining])) == set()
    assert removals.undone(OLD) == set()


def test_a_removal_outlasts_any_outage_but_is_forgotten_once_slurm_has_saved_it(
    removals, monkeypatch
):
    later = time.time() + KEPT_SECONDS
    monkeypatch.setattr(time, "time", lambda: later)
    assert removals.undone(pb.Cluster(known=True, error="no answer")) == set()
    assert removals.undone(pb.Cluster()) == set()
    assert removals.undone(OLD) == {"n"}
    assert removals.undone(EMPTY) == set()
    assert removals.undone(OLD) == set()
