"""Who a container is to be, and what it finds in /sys/fs/cgroup."""

import builtins
import io
import types

import pytest

from slurm_bridge.runner.errors import Blocked, StartError
from slurm_bridge.runner.sandbox import limits
from slurm_bridge.runner.users import choosing, identities
from slurm_bridge.runner.users.credentials import Credentials, Ids

TABLES = {
    "/etc/passwd": b"root:x:0:0::/root:sh\r\n\nbroken\napp:x:1001:50::/srv:sh\n",
    "/etc/group": b"root:x:0:\nstaff:x:50:\nvideo:x:44:other,app\nodd:x:x:app\n",
}


def security(**asked):
    usual = {"user": None, "group": None, "groups": [], "imageGroups": True, "nonRoot": False}
    return usual | {"capabilities": []} | asked


def fake_files(monkeypatch, files):
    real = builtins.open

    def fake_open(path, mode="r", *more):
        if path not in files:
            return real(path, mode, *more)
        return io.BytesIO(files[path]) if "b" in mode else io.StringIO(files[path].decode())

    monkeypatch.setattr(builtins, "open", fake_open)


@pytest.mark.parametrize(
    ("image", "asked", "expected"),
    [
        ("", {}, (0, 0, (0,))),
        ("app", {}, (1001, 50, (44, 50))),
        ("app:video", {"imageGroups": False, "groups": [7]}, (1001, 50, (7, 50))),
        ("app:video", {"user": 5}, (5, 0, (0,))),
        ("1001", {"group": 9}, (1001, 9, (9, 44))),
        ("nobody", {}, None),
    ],
)
def test_ids_come_from_the_pod_and_then_from_the_image(monkeypatch, image, asked, expected):
    fake_files(monkeypatch, TABLES)
    user = identities.user_of(security(**asked), image)
    if expected:
        assert identities.resolve(user, security(**asked))[:3] == expected
    else:
        with pytest.raises(StartError, match=image):
            identities.resolve(user, security(**asked))


@pytest.mark.parametrize("image", ["", "root", "0:5", "00", "app"])
def test_run_as_non_root_needs_a_number_other_than_zero(image):
    with pytest.raises(Blocked, match="runAsNonRoot"):
        choosing.choose(security(nonRoot=True), image, types.SimpleNamespace())


@pytest.mark.parametrize(
    ("node", "asked", "own", "event"),
    [
        (choosing.Node(True, ""), {}, True, None),
        (choosing.Node(True, "it is old"), {}, False, "OnlyOneUser"),
        (choosing.Node(True, "it is old"), {"user": 0}, True, "OnlyOneUser"),
        (choosing.Node(True, "it is old"), {"user": 4242}, True, None),
        (choosing.Node(True, "it is old"), {"user": 4242, "groups": [1]}, True, "OnlyOneUser"),
        (choosing.Node(False, ""), {"user": 4242}, False, "OnlyTheAccount"),
    ],
)
def test_a_node_gives_the_most_that_it_allows_and_says_what_is_missing(
    monkeypatch, node, asked, own, event
):
    monkeypatch.setattr("os.getuid", lambda: 2001)
    user = choosing.choose(security(**asked), "", node)
    assert (user.security is not None, user.shortfall and user.shortfall[0]) == (own, event)


def test_setpriv_may_change_its_groups_after_its_user_and_moves_with_its_next_program():
    allowed, root = ["SETUID", "SETGID"], Credentials(Ids(0, 0, 0), Ids(0, 0, 0), ())
    state = root.keeping_capabilities(True).after("setresuid", [5, 5, 5], allowed)
    state = state.after("setresgid", [6, 6, 6], allowed).in_groups([8, 7], allowed)
    assert (state.must_move, state.in_new_program().must_move, state.groups) == (
        False,
        True,
        (7, 8),
    )
    with pytest.raises(PermissionError):
        state.in_new_program().keeping_capabilities(True).after("setuid", [0], allowed)
    with pytest.raises(PermissionError):
        root.after("setuid", [5], [])


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        (
            b"0::/system.slice/job_7\n",
            {
                "memory.max": "64",
                "system.slice/job_7/cpu.max": "150000 100000",
                "memory.current": "9",
            },
        ),
        (
            b"4:memory:/slurm/job_7\n2:cpu,cpuacct:/\n1:name=systemd:/a\n0::/\n",
            {
                "memory/slurm/job_7/memory.limit_in_bytes": "64",
                "cpu/cpu.cfs_quota_us": "150000",
                "cpu,cpuacct/cpuacct.usage": "2000000000",
            },
        ),
    ],
)
def test_limits_are_at_the_top_and_at_the_cgroups_own_path(monkeypatch, tmp_path, table, expected):
    fake_files(monkeypatch, {"/proc/self/cgroup": table})
    limits.Limits(f"{tmp_path}/cgroup", 64, 1.5).show_usage(9, 2)
    assert {name: (tmp_path / "cgroup" / name).read_text().strip() for name in expected} == expected
