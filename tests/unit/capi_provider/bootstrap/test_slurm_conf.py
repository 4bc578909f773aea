import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from capi_provider.bootstrap import conf
from tests.unit.builders import plane_spec
from vkubelet.mapping import jobs

CONTROLLERS = [conf.Controller("head", "10.0.0.1")]
EXTERNAL = {"externalDatabase": {"host": "db", "credentialsSecretRef": {"name": "login"}}}


def files(login=None, **spec):
    return conf.render(plane_spec(**spec), conf.Site("my-hpc", "/state", CONTROLLERS, login or {}))


def lines(**spec):
    return files(**spec)["slurm.conf"].splitlines()


def test_a_prolog_saved_on_windows_still_runs():
    assert files(prolog="\ufeff#!/bin/bash\r\ntrue\r\n")["prolog"] == "#!/bin/bash\ntrue\n"
    assert files(epilog="true")["epilog"] == "#!/bin/sh\ntrue"


def test_the_database_password_is_text_and_only_slurmdbd_gets_it():
    found = files({"username": b"me\r\n", "password": b"p#ss word\n"}, accounting=EXTERNAL)
    assert {"StorageUser=me", r'StoragePass="p\#ss word"'} <= set(
        found["slurmdbd.conf"].split("\n")
    )
    assert "word" not in found["slurm.conf"]


@pytest.mark.parametrize("login", [{}, {"username": b"me", "password": b'SE"CRET'}])
def test_a_bad_database_secret_is_named_but_not_quoted(login):
    with pytest.raises(conf.InvalidSetting, match="Secret login") as caught:
        files(login, accounting=EXTERNAL)
    assert "CRET" not in str(caught.value)


def test_by_default_one_partition_holds_every_node():
    assert "PartitionName=batch Nodes=with_compute Default=YES" in lines()
    assert {"SlurmctldHost=head(10.0.0.1)", "ClusterName=my_hpc"} <= set(lines())


def test_a_partition_selects_by_feature():
    gpu = {"name": "gpu", "feature": "a100", "default": True, "settings": {"MaxTime": "1:00"}}
    assert lines(partitions=[{"name": "cpu"}, gpu])[-4:] == [
        "NodeSet=with_a100 Feature=a100",
        "NodeSet=with_compute Feature=compute",
        "PartitionName=cpu Nodes=with_compute Default=NO",
        "PartitionName=gpu Nodes=with_a100 Default=YES MaxTime=1:00",
    ]


def test_settings_replace_defaults_in_any_letter_case_and_add_to_required_lists():
    found = lines(settings={"maxnodecount": 9, "slurmctldparameters": "rl_enable"})
    assert [line for line in found if "nodecount" in line.lower()] == ["maxnodecount=9"]
    assert "SlurmctldParameters=enable_configless,rl_enable" in found


def test_a_per_node_default_replaces_the_per_cpu_one():
    assert not [line for line in lines(settings={"DefMemPerNode": 9}) if "PerCPU" in line]


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"settings": {"slurmuser": "root"}}, "Sluice sets it"),
        ({"settings": {"Include": "/etc/passwd"}}, "cannot be set"),
        ({"settings": {"A=1 B": "2"}}, "not a setting's name"),
        ({"settings": {"KillWait": 1, "killwait": 2}}, "twice"),
        ({"settings": {"KillWait": ""}}, "needs a value"),
        ({"partitions": [{"name": "a", "settings": {"Nodes": "x"}}]}, "partition a"),
        ({"partitions": [{"name": "default"}]}, "reserves"),
        ({"partitions": [{"name": n, "default": True} for n in "ab"]}, "both default"),
    ],
)
def test_bad_settings_are_refused_with_the_remedy(spec, cause):
    with pytest.raises(conf.InvalidSetting, match=cause):
        lines(**spec)


@given(st.text() | st.text('ab =#"\\\n\t'))
def test_a_value_is_one_value_or_is_refused(value):
    try:
        added = set(lines(settings={"MailDomain": value})) - set(lines())
    except conf.InvalidSetting:
        return
    (line,) = added
    found = re.fullmatch(r'MailDomain=(?:"((?:[^"#\\]|\\#)*)"|([^\s"#\\]+))', line)
    assert (found[1] or found[2]).replace("\\#", "#") == value.strip()


@pytest.mark.parametrize(
    "key", ["SuspendProgram", "resumeprogram", "SUSPENDTIME", "PowerDownOnIdle"]
)
def test_slurms_own_power_saving_cannot_be_turned_on(key):
    settings = {"settings": {key: "1"}}
    for spec in (settings, {"partitions": [{"name": "a", **settings}]}):
        with pytest.raises(conf.InvalidSetting, match=r"spec\.power"):
            lines(**spec)


@pytest.mark.parametrize(
    ("plugins", "line", "ours"),
    [(None, "lua", True), ("throttle", "lua,throttle", True), ("pbs,lua", "pbs,lua", False)],
)
def test_sites_bring_a_submit_script_unless_the_admin_has_one(plugins, line, ours):
    spec = plane_spec(settings={"JobSubmitPlugins": plugins} if plugins else {})
    made = conf.render(spec, conf.Site("hpc", "/state", CONTROLLERS, spans_sites=True))
    assert f"JobSubmitPlugins={line}" in made["slurm.conf"].splitlines()
    assert ("job_submit.lua" in made) == ours
    assert "job_submit.lua" not in files()


def test_every_job_has_more_priority_than_a_pod_can_give_up():
    (weight,) = (line for line in lines() if line.startswith("PriorityWeightPartition="))
    assert int(weight.partition("=")[2]) > jobs._MAX_NICE


def test_a_change_of_the_configuration_opens_no_partition():
    assert "ReconfigFlags=KeepPartState" in lines()


def test_x11_is_refused_while_a_machine_lacks_its_settings():
    site = conf.Site("hpc", "/state", CONTROLLERS, without_x11=["old"])
    assert "/confinement.conf" in conf.render(plane_spec(), site)["slurm.conf"]
    with pytest.raises(conf.InvalidSetting, match=r"such as old.*Replace"):
        conf.render(plane_spec(settings={"PrologFlags": "X11"}), site)
