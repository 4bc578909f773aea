import contextlib
import dataclasses
import json
import math
import pathlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from balancer import saving
from balancer.deciding import decide
from balancer.model import Group, Host, Running, Side, Size, Snapshot, State, Work
from sluice.core.errors import SluiceError
from tests.unit.balancer import sited, strategies

SITED = st.integers(0, 999).map(lambda seed: sited.case(seed)[0])
ANYWHERE = {"web": frozenset({"a", "b"})}
SMALL = Snapshot(
    strategies.NOW,
    [Group("web", Side.KUBERNETES, dict.fromkeys("ab", Size(4000, 4096, 0, 110)), 0, 2, spare=1)],
    [
        Host("a", State.SERVING, "web", used=Size(4000), jobs=1, labels={"rack": "7"}),
        Host("b", State.FREE, facts={"site": "Infinity", "gpus": 2.0, "cores": "8"}),
    ],
    [Work(f"pod {n}", Side.KUBERNETES, Size(1000), dict(ANYWHERE), tasks=2) for n in "xy"],
    {"a": [Running("pod z", Size(4000), where=ANYWHERE)]},
)


@settings(max_examples=20)
@given(strategies.snapshots() | SITED, st.sampled_from(["", '"\\\n\0', "é😀"]))
def test_a_snapshot_comes_back_as_it_was(snapshot, text):
    hosts = [dataclasses.replace(host, labels={text: text}) for host in snapshot.hosts]
    snapshot = dataclasses.replace(snapshot, hosts=hosts, standstill=text)
    assert saving.load(saving.dump(snapshot)) == snapshot


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_like_work_shares_one_where_however_the_file_was_saved(encoding, tmp_path):
    text = saving.dump(SMALL)
    (tmp_path / "file").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    loaded = saving.read(tmp_path / "file")
    assert loaded == SMALL
    assert loaded.waiting[0].where is loaded.waiting[1].where
    assert "Infinity," not in text


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ('"version": 2', '"version": 3', "has version 3, and this Sluice reads 2"),
        ('"version": 2,', "", "has no version"),
        ('"state": "free"', '"state": "gone"', "snapshot.hosts.1.state"),
        ('"jobs"', '"jbos"', "snapshot.hosts.0.jbos"),
        ('"name": "b"', '"name": "a"', "'a' stands twice"),
        ('"where": 0', '"where": 1', "'pod x' is not in `wheres`"),
        ("1800000000.0", "1800000000000", "not a Unix time"),
        ("4096", "NaN", "NaN is no amount"),
        ('"wheres": ', '"wheres": ' + "[" * 100_000, "not a snapshot's JSON"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_file_is_refused_with_the_cause(old, new, expected):
    with pytest.raises(SluiceError, match=expected):
        saving.load(saving.dump(SMALL).replace(old, new))


def test_a_snapshot_of_the_released_format_opens():
    loaded = saving.read(pathlib.Path(__file__).parent / "snapshot-2.json")
    assert loaded == SMALL


def test_size_is_limited(monkeypatch):
    monkeypatch.setattr(saving, "MAX_BYTES", 100)
    with pytest.raises(SluiceError, match="exceeds"):
        saving.load(saving.dump(SMALL))


def test_no_edit_of_one_value_gives_a_traceback():
    def edits(value):
        yield from (None, -1, 0, 10**400, math.inf, "b", [], {})
        if isinstance(value, dict):
            for key, item in value.items():
                yield {other: value[other] for other in value if other != key}
                yield from (value | {key: edit} for edit in edits(item))
        elif isinstance(value, list):
            for index, item in enumerate(value):
                yield from ([*value[:index], edit, *value[index + 1 :]] for edit in edits(item))

    decisions = []
    for edit in edits(json.loads(saving.dump(SMALL))):
        with contextlib.suppress(SluiceError):
            decisions.append(decide(saving.load(json.dumps(edit))))
    assert len(decisions) > 100
