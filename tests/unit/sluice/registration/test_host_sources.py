"""Host lists and Ansible inventories."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sluice.core.errors import SluiceError
from sluice.core.resources.hosts import HostSpec
from sluice.registration import entries, host_lists, inventories


def logins(found):
    return [f"{e.name} {e.user}@{e.address}:{e.port}" for e in found if not e.objection]


def test_a_list_has_ranges_logins_and_comments_however_it_is_saved(tmp_path):
    text = (
        "# rack 1\n\nGPU[08-10]!GPU09,ada@x.example.org.:2222  # spare\n10.0.0.[1,3] [::2]:23 ::3"
    )
    expected = [
        *("gpu08 root@gpu08:22", "gpu10 root@gpu10:22", "x ada@x.example.org:2222"),
        *("None root@10.0.0.1:22", "None root@10.0.0.3:22", "None root@::2:23", "None root@::3:22"),
    ]
    for ending in ("\n", "\r\n", "\r"):
        (tmp_path / "list").write_bytes(text.replace("\n", ending).encode("utf-8-sig"))
        assert logins(host_lists.read(tmp_path / "list", 22, "root")) == expected


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("n[1-999999999999]", "over 4096"),
        ("r[1-100]n[1-100]", "over 4096"),
        ("a[1-9] b[1-4090]", "over 4096"),
        ("n[3-1]", "Write it as"),
        ("n[1-3", "Write it as"),
        ("n[01:03]", "--inventory"),
        ("[web]", "--inventory"),
        ("n ansible_password=x", "'ansible_password' is Ansible's"),
        ("10.0.0.0/24", "give a range"),
        ("10.1", "not a host name"),
        ("10.0.0.[08-09]", "not a host name"),
        ("@compute", "Cannot read"),
        ("-oProxyCommand", "not a host name"),
        ("n:0", "not a port"),
        ("a;b@n", "not an account"),
        ("a:hunter2@n", "Leave out the password"),
    ],
)
def test_a_bad_line_is_named(line, words, tmp_path):
    (tmp_path / "list").write_text(f"good\n{line}\n")
    with pytest.raises(SluiceError, match=f"list:2: .*{words}"):
        host_lists.read(tmp_path / "list", 22, "root")


@given(st.lists(st.sampled_from([*"n01-,[]:@.!&^/* é²%", "[1-3]", "n1", "::"])).map("".join))
def test_any_word_gives_valid_hosts_or_a_message(text):
    with contextlib.suppress(SluiceError):
        for found in host_lists.parse([text], 22, "root"):
            reference = {"name": found.name or "key"}
            HostSpec(address=found.address, user=found.user, sshKeySecretRef=reference)


@given(st.sets(st.integers(0, 999), min_size=1, max_size=20))
def test_a_range_names_exactly_its_members(numbers):
    pattern = f"n[{','.join(f'{n:03}' for n in numbers)}]"
    assert host_lists.names([pattern]) == [f"n{n:03}" for n in sorted(numbers)]


def test_an_ini_inventory_is_read_with_ansibles_precedence_and_nothing_is_run(tmp_path, caplog):
    (tmp_path / "hosts").write_text(
        "\ufeff[gpu]\r\ng[01:02].example.org\r\nBig_One:2200 ansible_host=10.0.0.5\r\n"
        f"t ansible_host=\"{{{{ lookup('pipe', 'touch {tmp_path}/ran') }}}}\"\r\n"
        "[login]\r\nl1\r\n[hpc:children]\r\ngpu\r\n[hpc:vars]\r\nansible_user=hpc\r\n"
        "ansible_port=2\r\n[gpu:vars]\r\nansible_port=3\r\n"
    )
    files = {
        "group_vars/all/main.yml": "ansible_user: ada",
        "group_vars/all/vault.yml": "$ANSIBLE_VAULT;1.1;AES256\n00",
        "host_vars/g02.example.org": "ansible_user: bob",
        "vars_plugins/host_group_vars.py": f"open('{tmp_path}/ran', 'w')",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    found = inventories.read(tmp_path / "hosts", ["hpc"], 22, "root")
    assert logins(found) == [
        "g01 ada@g01.example.org:3",
        "g02 bob@g02.example.org:3",
        "big-one ada@10.0.0.5:2200",
    ]
    assert found[0].labels == {"group.sluice.dev/gpu": "true", "group.sluice.dev/hpc": "true"}
    assert "template" in found[3].objection and not (tmp_path / "ran").exists()
    assert "vault.yml is encrypted" in caplog.text


@pytest.mark.parametrize(
    "text",
    [
        "n1 ansible_password=correct hunter2",
        "n1 bmc_secret=hunter2'",
        "all:\n  vars:\n    ansible_password: !hunter2 x",
    ],
)
def test_a_fault_in_an_inventory_is_placed_but_not_quoted(text, tmp_path):
    (tmp_path / "hosts").write_text(text)
    with pytest.raises(SluiceError, match=r"Line \d: ") as caught:
        inventories.read(tmp_path / "hosts", [], 22, "root")
    assert "hunter2" not in str(caught.value)


def test_variables_that_yaml_takes_for_part_of_a_name_are_not_shown():
    host = {"name": "n1 ansible_password=hunter2", "groups": [], "variables": {}}
    found = inventories.entry_of(host, 22, "root")
    assert found.title == "n1" and "INI" in found.objection and "hunter2" not in repr(found)


def test_an_inventorys_range_is_refused_before_it_is_built(tmp_path):
    (tmp_path / "hosts.yml").write_text("all:\n  hosts:\n    n[0:99999999999]:\n")
    with pytest.raises(SluiceError, match="over 4096 hosts"):
        inventories.read(tmp_path / "hosts.yml", [], 22, "root")


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"#!/bin/sh\n", "dynamic inventory"),
        (b"plugin: constructed\n", "dynamic inventory"),
        ("n1".encode("utf-16"), "not UTF-8"),
        (b"n" * (entries.MAX_BYTES + 1), "exceeds 4 MiB"),
    ],
    ids=["script", "plugin", "encoding", "size"],
)
def test_what_is_no_static_inventory_is_refused(data, words, tmp_path):
    (tmp_path / "hosts").write_bytes(data)
    with pytest.raises(SluiceError, match=words):
        inventories.read(tmp_path / "hosts", [], 22, "root")


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"ansible_connection": "local"}, "not SSH"),
        ({"ansible_ssh_common_args": "-o ProxyJump=gate"}, "jump host"),
        ({"ansible_user": None}, "ansible_user is a template, a secret"),
        ({"ANSIBLE_PORT": "2"}, "lower case"),
        ({"ansible_port": "ssh"}, "not a port"),
    ],
)
def test_a_host_that_cannot_be_reached_as_it_says_is_not_contacted(variables, words):
    host = {"name": "n", "groups": [], "variables": variables}
    assert words in inventories.entry_of(host, 22, "root").objection
