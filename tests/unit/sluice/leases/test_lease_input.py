"""Keys, ends and logins, as people give and get them."""

import pathlib
import shlex
import subprocess
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sluice.cli import lease as cli
from sluice.core.errors import SluiceError
from sluice.core.resources.leases import HostLease
from sluice.leases import keys, logins
from tests.unit.sluice.leases.fake_lending import KEY, START


def keygen(*words):
    return subprocess.run(["ssh-keygen", *words], check=True, capture_output=True, text=True).stdout


@pytest.fixture(scope="module", params=["ed25519 256", "ecdsa 384", "rsa 2048"])
def private(request, tmp_path_factory):
    path, (kind, bits) = tmp_path_factory.mktemp("keys") / "id", request.param.split()
    keygen("-q", "-t", kind, "-b", bits, "-N", "", "-C", "Ann's laptop", "-f", path)
    return path


def test_a_key_reads_alike_however_it_was_saved(private):
    text = private.with_suffix(".pub").read_text()
    kind, encoded = text.split()[:2]
    forms = [
        text.encode(),
        text.encode("utf-16"),
        f"\n# mine\n  {text}\n{text}".replace("\n", "\r\n").encode("utf-8-sig"),
        f"{kind.upper()}\t{encoded} Zoë".encode("cp1252"),
        "\n".join([kind, *textwrap.wrap(encoded, 64), ""]).encode(),
        keygen("-e", "-f", private).replace("\n", "\r\n").encode(),
        keygen("-e", "-f", private).replace(" ", "\xa0").encode(),
    ]
    assert [keys.read(form) for form in forms] == [[f"{kind} {encoded}"]] * len(forms)
    assert keys.read(f"{text}{KEY}".encode()) == [f"{kind} {encoded}", KEY]


def test_a_private_key_is_refused_and_not_quoted(private):
    with pytest.raises(SluiceError, match="is a private key") as refusal:
        cli.read_keys([private])
    assert private.read_text().splitlines()[1] not in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no key"),
        (KEY[:-6], "cut short"),
        (f'command="id" {KEY}', "options"),
        (f"{KEY}\nrm -rf /", "Line 2"),
        ("PuTTY-User-Key-File-3: ssh-ed25519", "private key"),
        ("#" * (keys.MAX_FILE_BYTES + 1), "larger than"),
    ],
    ids=range(6),
)
def test_what_is_no_public_key_is_refused_with_its_cause(text, cause):
    with pytest.raises(keys.InvalidKey, match=cause):
        keys.read(text.encode())


def test_a_short_rsa_key_is_refused(tmp_path):
    keygen("-q", "-t", "rsa", "-b", "1024", "-N", "", "-f", tmp_path / "id")
    with pytest.raises(SluiceError, match="only 1024 bits"):
        cli.read_keys([tmp_path / "id.pub"])


PIECES = [KEY, *KEY.split(), " ", "\n", "\r", "\x85", "---- BEGIN SSH2 PUBLIC KEY ----", "\\", ":"]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=5), max_size=8).map("".join))
def test_nothing_but_a_key_comes_out(text):
    try:
        assert keys.parse_all(text) == [KEY]
    except keys.InvalidKey as error:
        assert KEY.split()[1] not in str(error)


def test_an_end_is_a_duration_or_a_time_with_its_zone():
    assert cli.parse_end("1H 30m", None, START + 0.9) == "2027-01-15T09:30:00Z"
    assert cli.parse_end(None, "2027-01-15 12:00+02:00", START) == "2027-01-15T10:00:00Z"
    bad = [(None, None), ("8", None), ("0s", None), ("999999999d", None), (None, "2027-02-01")]
    for duration, until in bad:
        with pytest.raises(SluiceError):
            cli.parse_end(duration, until, START)


def test_only_an_address_and_a_key_get_from_a_status_into_a_login():
    machines = [
        {"address": "10.0.0.1", "port": 2222, "hostKey": f"{KEY}\n* {KEY}", "account": "-oX"},
        {"address": "a b;c", "port": 22, "hostKey": KEY},
    ]
    lease = HostLease.model_validate(
        {
            "metadata": {"name": "box"},
            "spec": {"user": "ann", "sshKeys": [KEY], "until": "2027-01-15T10:00:00Z"},
            "status": {"machines": [{"host": "h", "namespace": "n", **m} for m in machines]},
        }
    )
    [command] = logins.commands(lease, pathlib.Path("/my home/k"))
    pinned = ["-o", 'UserKnownHostsFile="/my home/k"']
    assert shlex.split(command) == ["ssh", *pinned, "-p", "2222", "lease-ann@10.0.0.1"]
    assert logins.known_hosts(lease) == f"[10.0.0.1]:2222 {KEY}\n"
