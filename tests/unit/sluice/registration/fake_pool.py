"""The steps of `sluice host`, on a fake API server and fake machines."""

import base64
import copy
import io

import paramiko

from sluice.core.kube.client import ApiError
from sluice.core.remote.logins import SshError
from sluice.core.remote.ssh import Findings
from sluice.registration import adding, decisions, host_lists, invitations, removing, surveys
from sluice.registration.pools import Pool
from sluice.registration.transactions import Transaction
from tests.unit import builders
from tests.unit.fake_api import FakeApi

KEY = "ssh-ed25519 AAAA"
NOWHERE = adding.Placement()
CLAIM = {"id": "abcdefgh", "machine": "m", "cluster": "hpc"}


def private_key():
    paramiko.ECDSAKey.generate().write_private_key(text := io.StringIO())
    return text.getvalue()


PRIVATE = private_key()


class FakeMachines:
    """Each is fit, and called what it is reached as, unless it is given other facts or an error."""

    def __init__(self, **odd):
        self.odd, self.contacted = odd, []

    def __call__(self, target):
        self.contacted.append(target.address)
        if isinstance(odd := self.odd.get(target.address, {}), SshError):
            raise odd
        if target.host_key not in (None, KEY):
            raise SshError("HostKeyChanged", "It offers another key. Set spec.hostKey")
        facts = builders.host(target.address).status.facts.to_json()
        return Findings(KEY, facts | {"addresses": [target.address], "systemd": True} | odd)


def new_api(*, has_policy=True, hostnames=None, unreachable=()):
    """With a manager that checks each new Host at once."""

    def admit(plural, body):
        if has_policy and plural == "hostrequests":
            raise ApiError(422, "ValidatingAdmissionPolicy 'host-requests.sluice.dev' denied it")
        if plural != "hosts":
            return body
        name = body["metadata"]["name"]
        status = builders.host(name, hostname=(hostnames or {}).get(name)).status.to_json()
        if name in unreachable:
            status["phase"] = "Unavailable"
            status["conditions"][0] |= {"status": "False", "message": "Cannot reach it."}
        return body | {"status": status}

    api = FakeApi()
    api.admit = admit
    data = {"ssh-privatekey": base64.b64encode(PRIVATE.encode()).decode()}
    api.put("secrets", {"metadata": {"name": "key"}, "data": data})
    for name in ("old1", "old2"):
        api.put("hosts", builders.host(name).to_json())
    for name in ("ask1", "ask2"):
        ask(api, name)
    return api


def state(api):
    """Without what a restored object cannot have back."""
    bodies = copy.deepcopy(api.objects)
    for body in bodies.values():
        body["metadata"] = [body["metadata"].get(key) or {} for key in ("labels", "annotations")]
        body["status"] = body.get("status") or {}
        for key in ("apiVersion", "kind"):
            body.pop(key, None)
    return bodies


def ask(api, name, **spec):
    spec = {"invitation": "sluice-join-0", "address": name, "hostKey": KEY, **spec}
    api.put("hostrequests", {"metadata": {"name": name}, "spec": spec})


async def survey(words, machines, trust=None, parallel=4):
    pool, listed = await Pool.read(new_api(), "default"), host_lists.parse([words], 22, "root")
    return await surveys.survey(listed, pool, PRIVATE, trust or surveys.Trust(), parallel, machines)


async def add(transaction, folder):
    (folder / "identity").write_text(PRIVATE)
    pool = await Pool.read(transaction.api, "default")
    key = await pool.key(transaction.api, "new-key", folder / "identity")
    listed = host_lists.parse(["new[1-2]"], 22, "root")
    found = await surveys.survey(listed, pool, PRIVATE, surveys.Trust(), 2, FakeMachines())
    await adding.add(transaction, pool, found, key, NOWHERE)


async def approve(transaction, _=None, wanted=("ask1", "ask2"), fingerprint=None):
    pool = await Pool.read(transaction.api, "default")
    await decisions.approve(transaction, pool, wanted, None, NOWHERE, fingerprint)


async def deny(transaction, _=None):
    await decisions.deny(transaction, "default", ["ask1", "ask2"])


async def remove(transaction, _=None):
    await removing.remove(transaction, "default", ["old1", "old2"])


async def invite(transaction, folder, wanted=("new1", "new2")):
    pool = await Pool.read(transaction.api, "default")
    terms = invitations.Terms(wanted, 600, "root", "https://api.test", None)
    key = await pool.key(transaction.api, None, None)
    await invitations.invite(transaction, pool, key, terms, folder / "join.py")


async def run(api, command, *arguments, dry_run=False, **options):
    diffs = []
    async with Transaction(api, dry_run=dry_run, show=diffs.append) as transaction:
        await command(transaction, *arguments, **options)
    return "\n".join(diffs)
