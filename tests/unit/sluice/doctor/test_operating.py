"""Addresses, logs, metrics, and the doctor's judgements."""

import json
import logging
import re
import ssl
import types

import aiohttp
import prometheus_client
import pytest
import yaml

from sluice.core import pki
from sluice.core.control import logs, ports
from sluice.core.control.runtime import Runtime, Scope
from sluice.core.errors import SluiceError
from sluice.core.kube.client import NotFound
from sluice.core.resources.hosts import Host
from sluice.doctor import clusters, examination, installation, machines
from sluice.doctor.findings import Check, Link
from sluice.moves.census import Census
from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.protocol.client import Identity
from tests.support import ROOT, free_port
from tests.unit.fake_api import FakeApi

CHECK = Check(Link.SPOOL, "hpc")


def test_addresses():
    good = {"": None, "0": None, ":81": ("", 81), " a.b:81": ("a.b", 81), "[::1]:81": ("::1", 81)}
    assert {text: ports.Address.parse("--x", text) for text in good} == good
    for bad in ("81", ":0", ":65536", "::1:81", "http://a:81", ":\u0668"):
        with pytest.raises(SluiceError, match=r"--x is .* Give :PORT"):
            ports.Address.parse("--x", bad)


async def test_the_metrics_port_follows_its_files_and_passes_over_a_half_written_pair(tmp_path):
    def renew():
        authority = pki.new_authority("test")
        pair = pki.issue(authority, "metrics", serves=["127.0.0.1"])
        (tmp_path / "tls.crt").write_text(pair.certificate)
        (tmp_path / "tls.key").write_text(pair.key)
        return ssl.create_default_context(cadata=authority.certificate)

    async def status(trust):
        async with aiohttp.request(
            "GET", f"https://127.0.0.1:{address.port}/metrics", ssl=trust
        ) as r:
            return r.status

    address = ports.Address("127.0.0.1", free_port())
    with pytest.raises(SluiceError, match=r"needs a matching tls\.crt"):
        ports.metrics(address, None, tmp_path)
    first = renew()
    async with ports.metrics(address, None, tmp_path):
        assert await status(first) == 401
        second = renew()
        assert await status(second) == 401
        (tmp_path / "tls.key").write_text("half")
        assert await status(second) == 401
        with pytest.raises(SluiceError, match="Address already in use"):
            await ports.health(address, bool).__aenter__()


def test_a_json_line_is_one_line_and_names_its_object():
    record = logging.LogRecord("a", logging.ERROR, "", 0, "%s", ("two\nlines",), None)
    with logs.about(controller="Host", name="h"):
        line = logs.JsonFormatter().format(record)
    assert "\n" not in line and "controller" not in logs.JsonFormatter().format(record)
    assert {"level": "error", "msg": "two\nlines", "name": "h"}.items() <= json.loads(line).items()


def test_the_alerts_name_only_metrics_that_exist_and_the_manual_has_them_all():
    families = [item for item in prometheus_client.REGISTRY.collect() if "sluice_" in item.name]
    known = {item.name + "_total" * (item.type == "counter") for item in families}
    [group] = yaml.safe_load((ROOT / "config/monitoring/alerts.yaml").read_text())["groups"]
    for rule in group["rules"]:
        assert set() < set(re.findall(r"sluice_\w+", rule["expr"])) <= known, rule["alert"]
    assert set(re.findall(r"`(sluice_\w+)", (ROOT / "docs/operating.md").read_text())) == known


def test_a_move_counts_once_when_it_ends():
    runtime = Runtime(types.SimpleNamespace(), Scope())
    Census(runtime)
    read = prometheus_client.REGISTRY.get_sample_value
    before, seen = read("sluice_moves_ended_total", {"phase": "Done"}), []
    for version, phase in enumerate(["Done", "Draining", "Done", "Done"]):
        metadata = {"name": "h", "uid": "u", "resourceVersion": version}
        status = {"phase": "Claimed", "move": {"id": "a", "phase": phase}}
        runtime.store(Host.KIND).put({"metadata": metadata, "status": status})
        ended = read("sluice_moves_ended_total", {"phase": "Done"}) - before
        seen.append((read("sluice_moves", {"phase": "Draining"}), ended))
    assert seen == [(0, 0), (1, 0), (0, 1), (0, 1)]


@pytest.mark.parametrize(
    ("odd", "verdict", "problem"),
    [
        ({}, "ok", ""),
        (None, "failed", "On c: there is no account lab1."),
        ({"uid": 7}, "failed", "On c: lab1 has uid 7, and 1001 elsewhere."),
        ({"exists": False}, "failed", "On c: /s is missing, though other machines have it."),
        ({"free": 0}, "failed", "On c: /s is full."),
        ({"free": 1 << 25}, "warning", "On c: /s has under 1 GiB left."),
    ],
)
def test_spools_are_compared_across_machines(odd, verdict, problem):
    usual = {"uid": 1001, "folder": "/s", "exists": True, "fault": "", "free": 1 << 40}
    views = {"a": usual, "b": usual, "c": None if odd is None else usual | odd}
    readings = {name: machines.Reading(0, {"lab1": view}) for name, view in views.items()}
    assert [(f.verdict, f.problem) for f in machines.spools(CHECK, readings)] == [
        (verdict, problem)
    ]


def test_a_slow_answer_is_not_a_wrong_clock():
    skews = [machines.skew(1000, theirs, 1060) for theirs in (1050, 1090, 600)]
    assert [machines.clock(CHECK, each).verdict for each in skews] == ["ok", "warning", "failed"]
    assert "400 s behind" in machines.clock(CHECK, skews[2]).problem


def test_certificates_warn_before_they_fail():
    authority = pki.new_authority("test")
    pem = pki.issue(authority, "vkubelet").certificate.encode()
    identity, end = Identity(authority.certificate.encode(), pem, b""), pki.ends(pem)
    days = {-40: "ok", -10: "warning", 1: "failed"}
    found = {n: clusters.certificates(CHECK, identity, "s", end + n * 86400) for n in days}
    assert {n: item.verdict for n, [item] in found.items()} == days


def test_an_authority_warns_a_year_before_it_ends():
    authority = pki.new_authority("test")
    pem = pki.issue(authority, "vkubelet", lifetime=20 * pki.YEAR).certificate.encode()
    identity = Identity(authority.certificate.encode(), pem, b"")
    [early], [late] = (
        clusters.certificates(CHECK, identity, "s", pki.ends(identity.ca) - days * 86400)
        for days in (370, 360)
    )
    assert (early.verdict, late.verdict) == ("ok", "warning") and "controller" in late.remedy


async def test_the_doctor_refuses_a_namespace_that_does_not_exist():
    class FakeApiWithoutCrds(FakeApi):
        async def items(self, *_):
            raise NotFound(404, "not found")

    with pytest.raises(SluiceError, match="no namespace 'defualt'"):
        await examination.Examination(FakeApiWithoutCrds(), "defualt", "s", 1).run()


def test_slurm_fails_only_when_no_node_is_left():
    def verdict(*states):
        nodes = [pb.Node(name=f"n{n}", states=[state]) for n, state in enumerate(states)]
        return clusters.slurm(CHECK, pb.Cluster(known=True, nodes=nodes))[0].verdict

    assert verdict("IDLE", "DRAIN") == "warning"
    assert (verdict("IDLE", "DOWN"), verdict("FUTURE", "DOWN")) == ("warning", "failed")


def test_the_first_toleration_that_fits_decides_on_an_eviction():
    runtime_class = yaml.safe_load((ROOT / "config/runtimeclass.yaml").read_text())
    shipped = runtime_class["scheduling"]["tolerations"]
    brief = {"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 5}
    assert installation.outlasts_outage([*shipped, brief])
    assert not installation.outlasts_outage([brief, *shipped])
    assert not installation.outlasts_outage(shipped[:-1])
