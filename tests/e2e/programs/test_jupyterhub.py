"""JupyterHub with KubeSpawner, whose users' notebooks run as their own accounts."""

import json
import secrets

import pytest

from sluice.lab import layout
from tests.e2e import harness as h
from tests.e2e.programs import images, teams

pytestmark = pytest.mark.slow

ACCOUNTS = {"ada": "lab1", "ben": "lab2"}
# What a browser does to run one cell. It prints the cell's output.
CELL = """
import json, os, sys, requests, websocket
user, code = sys.argv[1:]
kernels = f"://hub:8000/user/{user}/api/kernels"
login = {"Authorization": "token " + os.environ["CLIENT_TOKEN"]}
kernel = requests.post("http" + kernels, headers=login).json()["id"]
socket = websocket.create_connection(f"ws{kernels}/{kernel}/channels", header=login, timeout=90)
header = {"msg_id": "1", "msg_type": "execute_request", "session": "1", "version": "5.3"}
content = {"code": code, "silent": False}
socket.send(json.dumps(
    {"header": header, "parent_header": {}, "metadata": {}, "content": content, "channel": "shell"}
))
while (message := json.loads(socket.recv()))["msg_type"] not in ("stream", "error"):
    pass
print(message["content"].get("text", message["content"]))
"""
REQUEST = """
import os, sys, requests
login = {"Authorization": "token " + os.environ["CLIENT_TOKEN"]}
answer = requests.request(sys.argv[1], "http://hub:8000/hub/api/" + sys.argv[2], headers=login)
assert answer.ok, answer.text
print(answer.text)
"""


@pytest.fixture
def hub():
    images.push("jupyterhub:6.1.1")
    h.pod_policy(people={teams.NAMESPACE: list(ACCOUNTS.values())})
    teams.run("create", "secret", "generic", "hub", f"--from-literal=token={secrets.token_hex()}")
    teams.apply("jupyterhub.yaml")
    yield
    h.pod_policy(people=None)


def client(script, *words):
    return teams.run("exec", "deployment/hub", "--", "python", "-c", script, *words)


def servers(user):
    return json.loads(client(REQUEST, "GET", f"users/{user}"))["servers"]


def start(*users):
    for user in users:
        client(REQUEST, "POST", f"users/{user}/server")
    teams.until_ready("component=singleuser-server", len(ACCOUNTS), 150)
    h.until("the hub to see them", lambda: all(servers(user)[""]["ready"] for user in users))


def test_two_users_share_a_node_as_their_own_accounts_and_keep_their_homes(hub):
    assert teams.on_kubelet(*teams.until_ready("app=hub"))
    h.until("the hub's Service", lambda: servers("ada") == {}, 30)
    start(*ACCOUNTS)
    jobs = [teams.slurm_job(teams.pod(f"jupyter-{user}")) for user in ACCOUNTS]
    assert jobs == [(account, jobs[0][1]) for account in ACCOUNTS.values()]

    for user, account in ACCOUNTS.items():
        cell = f"import os; open('{user}.txt', 'w').write(str(6 * 7)); print(os.getuid())"
        assert client(CELL, user, cell) == "1000"
        (file,) = layout.SHARED.rglob(f"{user}.txt")
        assert file.stat().st_uid == layout.ACCOUNTS[account]

    client(REQUEST, "DELETE", "users/ben/server")
    h.until("the server to stop", lambda: servers("ben") == {})
    start("ben")
    cell = "import glob; print(glob.glob('*.txt'), open('ben.txt').read())"
    assert client(CELL, "ben", cell) == "['ben.txt'] 42"
