"""The parts of a pod's network that need no namespace. The lab's tests cover the rest."""

import contextlib
import errno
import ipaddress
import json
import os
import select
import socket
import struct
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slurm_bridge.runner import seccomp, threads
from slurm_bridge.runner.network import (
    answering,
    blocking,
    calls,
    dialing,
    filters,
    guard,
    lines,
    packets,
    reach,
    relaying,
    swapping,
)
from slurm_bridge.runner.network.ports import Reservation

PORTS = st.integers(0, 65535)
ENDS = st.tuples(st.ip_addresses(v=4).map(str), PORTS)
CLUSTER = {
    "ranges": ["198.18.0.0/15", "10.96.0.0/16"],
    "isolated": False,
    "dns": "10.96.0.10",
    "domain": "cluster.local",
    "resolver": "198.18.0.2",
}


def pair():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return socket.create_connection(listener.getsockname(), 5), listener.accept()[0]


def adds_up(data):
    words = struct.unpack(f">{(len(data) + 1) // 2}H", data + bytes(len(data) % 2))
    total = sum(words)
    while total >> 16:
        total = (total & 0xFFFF) + (total >> 16)
    return total == 0xFFFF


@given(ENDS, ENDS, st.binary(max_size=200))
def test_a_datagram_reads_back_and_has_right_checksums(source, destination, data):
    encoded = packets.datagram(source, destination, data).encode()
    packet = packets.Packet.parse(encoded)
    assert (packet.source, packet.destination, packet.rest[4:]) == (source, destination, data)
    pseudo_header = encoded[12:20] + struct.pack(">HH", socket.IPPROTO_UDP, len(encoded) - 20)
    assert adds_up(encoded[:20]) and adds_up(pseudo_header + encoded[20:])


@given(st.binary(max_size=80))
def test_any_bytes_are_read_without_an_error(data):
    places = reach.Reach(CLUSTER, ["198.18.0.9"], [])
    assert isinstance(packets.Packet.parse(b"\x45" + data), packets.Packet | None)
    assert isinstance(calls.decode(b"\x0a\0" + data), tuple | None)
    assert isinstance(places.is_for_node_resolver(("10.96.0.10", 53), data), bool)


@given(ENDS, st.sampled_from([socket.AF_INET, socket.AF_INET6]))
def test_an_address_reads_back_from_either_family(address, family):
    assert calls.decode(calls.encode(address, family)) == address


@pytest.mark.parametrize(
    ("name", "at_the_node"),
    [
        ("db.default.svc.CLUSTER.local", False),
        ("10.0.96.10.in-addr.arpa", False),
        ("10.0.20.10.in-addr.arpa", True),
        ("300.0.96.10.in-addr.arpa", True),
        ("licences.site.test", True),
        ("notcluster.local", True),
    ],
)
def test_only_the_clusters_names_go_to_the_cluster(name, at_the_node):
    query = bytes(12) + b"".join(bytes([len(x)]) + x.encode() for x in name.split(".")) + bytes(5)
    places = reach.Reach(CLUSTER, ["198.18.0.9"], [])
    assert places.is_for_node_resolver(("10.96.0.10", 53), query) == at_the_node
    places.update(CLUSTER | {"isolated": True})
    assert not places.is_for_node_resolver(("10.96.0.10", 53), query)


def test_a_range_that_the_directory_has_told_outlasts_an_older_workload():
    places = reach.Reach(CLUSTER, ["198.18.0.9"], [])
    assert places.needs_directory("198.19.255.255") and not places.needs_directory("10.78.0.1")
    places.widen(["10.78.0.0/16"])
    places.update(CLUSTER)
    assert places.needs_directory("10.78.0.1") and not places.needs_directory("198.20.0.0")


def called(key, ticket, signer, connect):
    """The caller's line, once the other end has accepted."""

    def attend():
        with contextlib.suppress(OSError), theirs:
            answering.answer(theirs, lines.Call(lines.receive(theirs)), key, connect)

    ours, theirs = pair()
    threads.start(attend)
    text = json.dumps(ticket)
    return dialing.show(ours, text, lines.sign(signer, text))


def test_a_ticket_is_good_only_with_the_receivers_key_and_until_it_expires():
    seen, good = [], {"until": time.time() + 60}
    called("key", good, "key", seen.append).close()
    for ticket, signer in ((good, "another"), ({"until": 1}, "key")):
        with pytest.raises(lines.BadLine):
            called("key", ticket, signer, seen.append)
    assert seen == [good]


def test_the_pods_refusal_reaches_the_caller():
    def refuse(ticket):
        raise ConnectionRefusedError(errno.ECONNREFUSED, "")

    with pytest.raises(ConnectionRefusedError):
        called("key", {"until": 2**40}, "key", refuse)


@pytest.mark.parametrize(
    "answer", [b"SSH-2.0\r\n", lines.encode({"errno": 0, "proof": "\xe9"}), b""]
)
def test_a_stranger_at_the_port_is_not_taken_for_the_pod(answer):
    ours, theirs = pair()
    with theirs:
        theirs.sendall(answer)
        theirs.shutdown(socket.SHUT_WR)
        with pytest.raises(lines.BadLine):
            dialing.show(ours, "{}", "secret")


@pytest.fixture
def relayed():
    (client, inner), (line, server) = pair(), pair()
    relay = threads.start(relaying.relay, inner, line)
    with client, server:
        server.settimeout(5)
        yield client, server
    relay.join(5)
    assert not relay.is_alive()


def test_a_relay_passes_a_half_close_on(relayed):
    client, server = relayed
    data = bytes(range(256)) * 20000
    threads.start(lambda: (client.sendall(data), client.shutdown(socket.SHUT_WR)))
    with server.makefile("rb") as incoming:
        assert incoming.read() == data
    server.sendall(b"thanks")
    assert client.recv(9) == b"thanks"


def test_a_relay_passes_a_reset_on(relayed):
    client, server = relayed
    relaying.reset_on_close(server)
    server.close()
    with pytest.raises(ConnectionResetError):
        client.recv(1)


def test_a_reset_is_passed_on_also_if_the_relay_hears_of_it_by_writing(relayed):
    client, server = relayed
    server.setblocking(False)
    # Until the relay is stuck on the client, which does not read.
    while select.select([], [server], [], 0.2)[1]:
        server.send(bytes(1 << 20))
    relaying.reset_on_close(server)
    server.close()
    client.send(b"more")
    with pytest.raises(ConnectionResetError):
        while client.recv(1 << 20):
            pass


def test_an_urgent_byte_does_not_end_a_relay(relayed):
    client, server = relayed
    client.sendall(b"before ")
    client.send(b"!", socket.MSG_OOB)
    client.sendall(b"after")
    client.shutdown(socket.SHUT_WR)
    with server.makefile("rb") as incoming:
        assert incoming.read() == b"before after"


def test_a_call_that_is_shown_again_does_not_meet_a_new_challenge():
    ours, theirs = pair()
    with ours, theirs:
        secret = lines.sign("key", "{}")
        call = lines.Call({"ticket": "{}", "nonce": "n", "proof": lines.sign(secret, "call n")})
        call.verify("key")
        theirs.sendall(lines.encode({"challenge": "first"}))
        lines.meet_challenge(ours, secret)
        call.verify_response("first", response := lines.receive(theirs))
        with pytest.raises(lines.BadLine):
            call.verify_response("second", response)


@pytest.mark.parametrize("succeeds", [True, False])
def test_a_pending_socket_connects_or_is_refused_when_it_is_told(succeeds):
    pending = swapping.Pending(socket.AF_INET)
    with pending.theirs as theirs:
        assert select.select([], [theirs], [], 0)[1] == []
        with pending.succeed() if succeeds else contextlib.nullcontext(pending.fail()):
            assert select.select([], [theirs], [], 10)[1]
            error = theirs.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
    assert error == (0 if succeeds else errno.ECONNREFUSED)


def test_a_port_is_taken_by_a_listener_and_by_a_pod_that_does_not_listen_yet():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        first = Reservation([("TCP", port)])
        assert first.take() == f"{port}/TCP"
    assert first.take() == ""
    assert Reservation([("TCP", port)]).take() == f"{port}/TCP"


@given(st.lists(ENDS, min_size=1, max_size=40), st.lists(ENDS, max_size=12))
@settings(max_examples=20, deadline=None)
def test_a_guard_never_blocks_the_gang_and_its_keys_always_fit(gang, named):
    own, networks = [host for host, _ in gang], [f"{host}/32" for host, _ in named]
    blocked = [ipaddress.ip_network(text) for text in blocking.all_but(own, networks)]
    assert not any(ipaddress.ip_address(host) in x for host in own for x in blocked)
    near = ["10.1.0.2", *(f"10.1.{port % 4}.{port % 251}" for _, port in gang)]
    assert len(blocking.all_but(near, networks)) <= blocking.MAX_BLOCKED + 3


@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM])
@pytest.mark.parametrize("family", [socket.AF_INET, socket.AF_INET6])
def test_a_server_is_deaf_to_a_network_only_while_that_is_blocked(family, kind):
    def hears(source):
        with socket.socket(type=kind) as caller:
            caller.bind((source, 0))
            caller.settimeout(0.1)
            with contextlib.suppress(TimeoutError):
                caller.connect(("127.0.0.1", server.getsockname()[1]))
                caller.send(b".")
                return kind == socket.SOCK_STREAM or server.recv(1) == b"."
        return False

    with socket.socket(family, kind) as server:
        server.bind((dialing.spelled("127.0.0.1", family), 0))
        server.settimeout(0.1)
        if kind == socket.SOCK_STREAM:
            server.listen()
        blocking.block(server, blocked := {"127.9.0.0/16", "fc00::/7"}, set())
        assert (hears("127.9.0.1"), hears("127.8.0.1")) == (False, True)
        blocking.block(server, set(), blocked)
        assert hears("127.9.0.1")


def test_a_guard_passes_a_ticket_on_only_to_the_pods_own_port():
    keeper = guard.Guard(["127.0.0.1"], [])
    with (
        socket.create_server(("127.0.0.1", 0)) as own,
        socket.create_server(("127.0.0.1", 0)) as other,
    ):
        keeper.begins_to_serve(own, "TCP", own.getsockname()[1])
        keeper.connect(own.getsockname()[1]).close()
        with pytest.raises(ConnectionRefusedError):
            keeper.connect(other.getsockname()[1])


def test_a_filtered_program_gets_no_multipath_socket_and_so_falls_back_to_tcp():
    def attempt():
        os.close(seccomp.install(filters.rules(own_network=False)))
        with pytest.raises(OSError) as raised:
            socket.socket(proto=socket.IPPROTO_MPTCP)
        found.append(raised.value.errno)

    found = []
    threads.start(attempt).join()
    assert found == [errno.EPROTONOSUPPORT]
