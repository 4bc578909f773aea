"""The kubelet port, as kubectl and the Python client use it."""

import contextlib
import hashlib
import json
import os
import pty
import random
import re
import socket
import subprocess
import sys
import termios

import kubernetes
import kubernetes.stream
import pytest

from sluice.core.errors import SluiceError
from sluice.lab import certificates, commands, kubectl, layout, network
from tests.e2e import api
from tests.e2e import harness as h

PORT = 18080
SERVER = f"""
trap exit TERM
mkdir /www; echo served > /www/index.html; httpd -p {PORT} -h /www
while read -r line; do echo "out $line"; echo "err $line" >&2; done
"""
FETCH = """
import sys, urllib3
url, authority, token = sys.argv[1:]
headers = {"Authorization": f"Bearer {token}"} if token else {}
print(urllib3.PoolManager(ca_certs=authority).request("GET", url, headers=headers).status)
"""
TRANSPORTS = pytest.mark.parametrize("websockets", ["true", "false"])


@pytest.fixture(scope="module", autouse=True)
def shell(demo_clusters):
    h.apply(h.shell("shell", SERVER, stdin=True, env=[{"name": "a.b", "value": "dotted"}]))
    return h.until_phase("shell", "Running")


@pytest.fixture(scope="module")
def core():
    client = kubernetes.config.new_client_from_config(str(layout.KUBECONFIG))
    return lambda: kubernetes.client.CoreV1Api(kubernetes.client.ApiClient(client.configuration))


@contextlib.contextmanager
def started(*words, websockets="true", **streams):
    names = ("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", "KUBECTL_PORT_FORWARD_WEBSOCKETS")
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | streams
    env = os.environ | dict.fromkeys(names, websockets)
    with subprocess.Popen(kubectl.command(*words), env=env, **streams) as process:
        try:
            yield process
        finally:
            process.kill()


def execute(core, *command, **options):
    options = {"stdout": True, "stderr": True, "_preload_content": False, **options}
    call = core().connect_get_namespaced_pod_exec
    return kubernetes.stream.stream(call, "shell", "default", command=list(command), **options)


@TRANSPORTS
def test_exec_has_the_containers_view_and_returns_the_exit_code(websockets):
    script = "cat - /www/*; whoami; hostname; grep -ao a.b=dotted /proc/1/environ >&2; exit 7"
    with started("exec", "-i", "shell", "--", "sh", "-c", script, websockets=websockets) as process:
        output, errors = process.communicate(b"typed\n", timeout=30)
    assert (process.returncode, output) == (7, b"typed\nserved\nroot\nshell\n")
    assert errors.startswith(b"a.b=dotted\n")


def test_exec_of_a_missing_program_says_so():
    with pytest.raises(SluiceError, match="executable file not found"):
        h.run("exec", "shell", "--", "absent")


@TRANSPORTS
def test_exec_with_a_terminal_has_its_size_and_hears_ctrl_c(websockets):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (33, 111))
    script = "trap 'exit 5' INT; until stty size 2>&1 | grep 111; do sleep .1; done; tty; sleep 99"
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with started(
        "exec", "-it", "shell", "--", "sh", "-c", script, websockets=websockets, **streams
    ) as process:
        screen = b""
        while b"/dev/pts/" not in screen:
            screen += os.read(ours, 4096)
        os.write(ours, b"\x03")
        assert process.wait(20) == 5
    assert b"33 111" in screen


def test_the_python_client_execs(core):
    session = execute(core, "sh", "-c", "read line; echo $line; echo b >&2; exit 7", stdin=True)
    session.write_stdin("a\n")
    session.run_forever(30)
    assert (session.read_stdout(), session.read_stderr(), session.returncode) == ("a\n", "b\n", 7)


@pytest.mark.slow
def test_100_megabytes_are_copied_in_and_out_by_both_clients(tmp_path, core):
    data = random.Random(0).randbytes(100 << 20)
    digest = hashlib.md5(data).hexdigest()
    (tmp_path / "sent").write_bytes(data)
    h.run("cp", tmp_path / "sent", "shell:/tmp/big")
    h.run("cp", "shell:/tmp/big", tmp_path / "back")
    assert hashlib.md5((tmp_path / "back").read_bytes()).hexdigest() == digest
    upload = f"head -c {len(data)} > /tmp/big; cat /tmp/big; rm /tmp/big"
    session, echoed = execute(core, "sh", "-c", upload, stdin=True, binary=True), hashlib.md5()
    for start in range(0, len(data), 1 << 20):
        session.write_stdin(data[start : start + (1 << 20)])
    while session.is_open():
        echoed.update(session.read_stdout(timeout=30) or b"")
    assert echoed.hexdigest() == digest


@TRANSPORTS
def test_attach_talks_to_the_containers_own_process(websockets):
    with started("attach", "-qi", "shell", websockets=websockets) as process:
        process.stdin.write(f"{websockets}\n".encode())
        process.stdin.flush()
        assert process.stdout.readline().decode() == f"out {websockets}\n"
        assert process.stderr.readline().decode() == f"err {websockets}\n"
    assert f"out {websockets}\n" in h.run("logs", "shell")


def test_run_with_stdin_ends_with_the_pod():
    overrides = json.dumps({"spec": {"runtimeClassName": "slurm"}})
    options = ("-qi", "--rm", "--restart=Never", f"--overrides={overrides}")
    with started(
        "run", "piped", *options, "--image=lab.test/busybox:1", "--", "wc", "-l"
    ) as process:
        output, _ = process.communicate(b"a\nb\n", timeout=60)
    assert (process.returncode, output) == (0, b"2\n")


def fetch(connection):
    connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
    return b"".join(iter(lambda: connection.recv(4096), b""))


@TRANSPORTS
def test_port_forward_carries_several_connections(websockets):
    with started("port-forward", "shell", f":{PORT}", websockets=websockets) as process:
        port = int(re.search(rb":(\d+) ->", process.stdout.readline())[1])
        with contextlib.ExitStack() as stack:
            address = ("127.0.0.1", port)
            open_ = [stack.enter_context(socket.create_connection(address, 20)) for _ in range(5)]
            assert all(fetch(item).endswith(b"served\n") for item in reversed(open_))


def test_the_python_client_forwards_a_port_and_hears_of_a_closed_one(core):
    call = core().connect_get_namespaced_pod_portforward
    forward = kubernetes.stream.portforward(call, "shell", "default", ports=f"{PORT},1")
    assert fetch(forward.socket(PORT)).endswith(b"served\n")
    assert "refused" in h.until("the error", lambda: forward.error(1))
    forward.close()


def test_both_clients_follow_a_log_until_the_container_ends(core):
    h.apply(h.shell("talker", "echo one; until [ -e /go ]; do sleep .1; done; echo two"))
    h.until_phase("talker", "Running")
    stream = core().read_namespaced_pod_log(
        "talker", "default", follow=True, _preload_content=False
    )
    with started("logs", "-f", "talker") as process:
        assert (stream.read(4), process.stdout.readline()) == (b"one\n", b"one\n")
        h.run("exec", "talker", "--", "touch", "/go")
        assert (stream.read(), process.stdout.read()) == (b"two\n", b"two\n")
    assert re.fullmatch(r"\S+Z two\n", h.run("logs", "talker", "--timestamps", "--tail=1"))
    assert h.run("logs", "talker", "--since=1h") == "one\ntwo\n"
    assert h.run("logs", "talker", "--since-time=2999-01-01T00:00:00Z") == ""


def test_a_log_keeps_its_newest_lines_within_the_limit():
    h.pod_policy(logLimitMiB=1)
    try:
        numbers = h.output_of(h.pod("chatty", "seq", "200000")).split()
    finally:
        h.pod_policy(logLimitMiB=None)
    assert numbers[1:] == [str(n) for n in range(int(numbers[1]), 200001)]
    size = sum(log.stat().st_size for log in h.spool_of(h.get("pod", "chatty")).glob("main.*"))
    assert 1 << 19 < size <= 1 << 20
    assert h.run("logs", "chatty", "--tail=15000").split() == numbers[-15000:]


def test_kubectl_debug_adds_a_container():
    options = ("--profile=baseline", "--container=guest", "--image=lab.test/busybox:1")
    h.run("debug", "shell", *options, "--", "wget", "-qO-", f"127.0.0.1:{PORT}")
    assert h.until("its log", lambda: h.run("logs", "shell", "-c", "guest")) == "served\n"


def test_a_session_opens_no_port_on_the_compute_node(shell):
    node = h.slurm(f"squeue -h -j {h.job_of(shell)} -o %N")
    with started("exec", "-i", "shell", "--", "sh", "-c", "echo; cat") as process:
        process.stdout.readline()
        listeners = h.on(node, "ss --no-header -ltnpe | grep uid:2001").splitlines()
        # That one takes only tickets. The pod's own ports are in its namespace.
        assert {re.search(r'"(.*?)"', line)[1] for line in listeners} == {"sluice-network"}


def test_metrics_show_what_a_pod_really_uses():
    script = (
        "dd if=/dev/zero bs=64M count=1 | sleep 99 & timeout 1 yes >/dev/null; trap exit TERM; wait"
    )
    h.apply(h.shell("busy", script))
    proxy = "/api/v1/nodes/hpc-partition-batch/proxy"

    def measured():
        pods = api.request("GET", f"{proxy}/stats/summary")["pods"]
        (busy,) = [p for p in pods if p["podRef"]["name"] == "busy"] or [{}]
        return busy["memory"]["workingSetBytes"] > 64 << 20 and busy["containers"][0]

    figures = h.until("the figures", measured)
    assert 64 << 20 < figures["memory"]["workingSetBytes"] < 80 << 20
    assert 0.05e9 < figures["cpu"]["usageCoreNanoSeconds"] < 2e9
    text = api.raw("GET", f"{proxy}/metrics/resource").data.decode()
    labels = '{container="main",namespace="default",pod="busy"}'
    assert re.search(rf"^container_memory_working_set_bytes{labels} 6\d{{7}}", text, re.MULTILINE)
    idle = api.request("GET", f"{proxy}/nodes/hpc-node-host-0/stats/summary")
    assert idle["pods"] == []


def test_the_port_has_a_signed_certificate_and_checks_its_callers():
    def status(path, token=None):
        url = f"https://{layout.ADDRESS}:10250{path}"
        words = (sys.executable, "-c", FETCH, url, certificates.CA, token or "")
        return int(commands.run(*network.enter(), *words))

    rules = [{"apiGroups": [""], "resources": ["nodes/stats", "nodes/proxy"], "verbs": ["get"]}]
    role, account = (
        {"kind": "ClusterRole", "name": "reader"},
        {"kind": "ServiceAccount", "name": "reader"},
    )
    rbac = "rbac.authorization.k8s.io/v1"
    h.apply(
        h.thing("ServiceAccount", "reader"),
        h.thing("ClusterRole", "reader", rbac, rules=rules),
        h.thing(
            "ClusterRoleBinding",
            "reader",
            rbac,
            roleRef=role,
            subjects=[account | {"namespace": "default"}],
        ),
    )
    reader, nobody = (h.run("create", "token", name).strip() for name in ("reader", "default"))
    logs = "/containerLogs/default/shell/main"
    assert [status(logs, token) for token in (None, "forged", nobody, reader)] == [
        401,
        401,
        403,
        200,
    ]
    paths = ("/stats/summary", "/metrics/resource", "/exec/default/shell/main?command=id&output=1")
    assert [status(path, reader) for path in paths] == [200, 403, 403]
