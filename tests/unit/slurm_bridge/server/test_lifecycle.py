"""The table of a job's stages, and how the ledger stores them."""

import dataclasses
import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_bridge.server.state import lifecycle
from slurm_bridge.server.state.feed import Feed
from slurm_bridge.server.state.ledger import Ledger, Record
from slurm_bridge.server.state.lifecycle import Stage
from slurm_bridge.server.state.records import Records

MOVES = set(lifecycle.Event.__subclasses__()) - {lifecycle.Note}
KINDS = sorted([*MOVES, *lifecycle.Note.__subclasses__()], key=lambda kind: kind.__name__)
EVENTS = st.one_of(*map(st.builds, KINDS))
# As commit 961c537 stored it.
FIRST_RECORD = """{"version": 1, "uid": "0123-4567", "namespace": "default", "name": "p",
"owner": "us", "account": "ada", "folder": "/home/ada/.sluice/pods/0123-4567", "token": "5e",
"options": {"job-name": "pod-0123-4567"}, "job_id": "7", "state": "RUNNING", "ended": false,
"reason": "None", "node": "n1", "output": "", "report": "", "address": "10.0.0.1", "starts_at": 0,
"fate": "", "cancel_at": 0, "staged": false, "group": "", "index": 0}"""
LATER_FIELDS = """{"if_queued": false, "alias": "", "cluster": "", "submitted_at": 0, "unrun": "",
"former": [], "gang_options": {}, "gang_script": ""}"""


@pytest.mark.parametrize(
    ("fields", "stage"),
    [
        ({"job_id": "", "state": "", "staged": True}, Stage.STAGED),
        ({"job_id": "", "state": ""}, Stage.SUBMITTING),
        ({}, Stage.SUBMITTED),
        ({"state": "UNRUN", "unrun": "NODE_FAIL", "former": ["7"]}, Stage.UNRUN),
        ({"state": "UNRUN", "unrun": ""}, Stage.SUBMITTED),
        ({"state": "COMPLETED", "ended": True, "report": "{}"}, Stage.ENDED),
    ],
)
def test_a_stored_record_gives_its_stage_and_is_saved_as_it_was(tmp_path, fields, stage):
    stored, path = json.loads(FIRST_RECORD) | fields, tmp_path / "0123-4567.json"
    path.write_text(json.dumps(stored))
    (record,) = Ledger(tmp_path).load().values()
    assert record.stage is stage
    Ledger(tmp_path).save(record)
    assert json.loads(path.read_text()) == json.loads(LATER_FIELDS) | stored


@pytest.mark.parametrize(
    ("fields", "stage"),
    [
        ({"state": "GONE", "ended": True}, Stage.ENDED),
        ({"state": "GONE"}, Stage.SUBMITTED),
        ({"state": "UNRUN", "unrun": "GONE"}, Stage.UNRUN),
    ],
)
def test_a_record_that_still_says_staged_goes_by_its_job(tmp_path, fields, stage):
    stored = json.loads(FIRST_RECORD) | fields | {"staged": True}
    (tmp_path / "0123-4567.json").write_text(json.dumps(stored))
    assert Ledger(tmp_path).load()["0123-4567"].stage is stage


def test_the_table_has_every_stage_and_event():
    assert set(lifecycle.TRANSITIONS) == set(Stage)
    assert {kind for row in lifecycle.TRANSITIONS.values() for kind in row} == MOVES


@pytest.mark.parametrize("kind", KINDS)
def test_an_event_has_only_fields_of_a_record_and_never_the_stage(kind):
    known = {field.name: field.type for field in dataclasses.fields(Record)}
    del known["stage"]
    assert {field.name: field.type for field in dataclasses.fields(kind)}.items() <= known.items()


@given(st.sampled_from([Stage.STAGED, Stage.SUBMITTING]), st.lists(EVENTS, max_size=8))
def test_a_pod_that_has_had_a_job_never_counts_as_new_and_an_end_is_final(stage, events):
    had_job = False
    for event in events:
        after = lifecycle.transition(stage, event)
        assert after is None or stage is not Stage.ENDED
        stage = after or stage
        had_job |= stage is Stage.SUBMITTED
        assert not had_job or stage not in (Stage.STAGED, Stage.SUBMITTING)


def test_following_a_job_from_its_queue_to_its_end_costs_one_save(tmp_path, monkeypatch):
    (tmp_path / "0123-4567.json").write_text(FIRST_RECORD)
    records, syncs = Records(Ledger(tmp_path), Feed()), []
    records.load()
    monkeypatch.setattr(os, "fsync", syncs.append)
    for event in (
        lifecycle.Listed("7", "PENDING", "Priority", 100),
        lifecycle.Listed("7", "RUNNING", "None", 0),
        lifecycle.Placed("n2", "10.0.0.2"),
        lifecycle.Reported("{}"),
        lifecycle.Traced("7"),
        lifecycle.Concluded("COMPLETED"),
    ):
        records.apply(records.by_uid["0123-4567"], event)
    assert len(syncs) == 1 and Ledger(tmp_path).load()["0123-4567"].ended
