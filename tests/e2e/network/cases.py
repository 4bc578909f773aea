"""Runs in the pods. As a server it says who it is, and as a client it answers each case."""

import asyncio
import concurrent.futures
import contextlib
import ctypes
import errno
import hashlib
import json
import os
import select
import socket
import ssl
import struct
import subprocess
import sys
import threading
import time
import urllib.request

PORT, CLOSED = 8080, 8081
CASES = {}
# The pods' and Services' addresses by name, and `namespace`.
AT = {}


def case(expected, where="client", needs_own_address=False):
    def note(function):
        CASES[function.__name__] = (function, expected, where, needs_own_address)
        return function

    return note


def serve(ports):
    def attend(peer):
        with contextlib.suppress(OSError), peer, peer.makefile("rb") as incoming:
            order = incoming.readline()
            ends = f"{socket.gethostname()} {peer.getpeername()[0]} {peer.getsockname()[0]}"
            if order.startswith(b"GET"):
                while incoming.readline().strip():
                    pass
                peer.sendall(f"HTTP/1.0 200 OK\r\n\r\n{ends}".encode())
            elif order == b"digest\n":
                peer.sendall(hashlib.file_digest(incoming, "md5").hexdigest().encode())
            elif order == b"reset\n":
                peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            elif order == b"zeros\n":
                peer.sendall(bytes(8 << 20))
            else:
                peer.sendall(ends.encode())

    def listen(listener):
        while True:
            threading.Thread(target=attend, args=[listener.accept()[0]]).start()

    for port in ports:
        listener = socket.create_server(("", port), backlog=512)
        threading.Thread(target=listen, args=[listener]).start()
    with socket.socket(type=socket.SOCK_DGRAM) as echo:
        echo.bind(("", ports[0]))
        while True:
            echo.sendto(*echo.recvfrom(65536))


def named(text):
    names = {address: name for name, address in AT.items()}
    return " ".join(names.get(word, word) for word in text.split())


def talk(peer, order=b"who\n", data=b""):
    with peer:
        peer.sendall(order + data)
        if data:
            peer.shutdown(socket.SHUT_WR)
        return peer.makefile("rb").read()


def who(host, port=PORT):
    """The server's name, and the caller's and its own address as it sees them."""
    return named(talk(socket.create_connection((host, port), 20)).decode())


def name_of(host, port=PORT):
    return who(host, port).split()[0]


def both_ways(host, port=PORT):
    data = os.urandom(8 << 20)
    digest = talk(socket.create_connection((host, port), 20), b"digest\n", data).decode()
    zeros = talk(socket.create_connection((host, port), 20), b"zeros\n")
    return digest == hashlib.md5(data).hexdigest() and zeros == bytes(8 << 20)


def query(name, kind):
    labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
    return struct.pack(">6H", 7, 0x100, 1, 0, 0, 0) + labels + struct.pack(">xHH", kind, 1)


def full(service):
    return f"{service}.{AT['namespace']}.svc.cluster.local"


def addresses(name):
    return named(" ".join(socket.gethostbyname_ex(name)[2]))


@case("real-service")
def a_short_name():
    return addresses("real-service")


@case("real-service")
def a_name_with_its_namespace():
    return addresses(f"real-service.{AT['namespace']}")


@case("10.96.0.1")
def a_full_name():
    return addresses("kubernetes.default.svc.cluster.local")


@case(["peer-0", "peer-1"])
def a_headless_service():
    return sorted(addresses("set").split())


@case([["peer-0", 8080], ["peer-1", 8080]])
def several_addresses_come_through_glibcs_sorting():
    found = socket.getaddrinfo("set", PORT, type=socket.SOCK_STREAM)
    return sorted([named(item[4][0]), item[4][1]] for item in found)


@case("peer-1")
def a_name_in_a_stateful_set():
    return addresses("peer-1.set")


@case("real-service")
def an_external_name():
    return addresses("alias")


@case(True)
def a_name_that_does_not_exist():
    try:
        return addresses(f"{full('nobody')}.")
    except socket.gaierror as error:
        return error.errno == socket.EAI_NONAME


@case(True)
def a_reverse_lookup():
    return socket.gethostbyaddr(AT["real-service"])[0] == full("real-service")


@case(["search NS.svc.cluster.local svc.cluster.local cluster.local", "10.96.0.10", "ndots:5"])
def the_resolvers_file():
    with open("/etc/resolv.conf") as file:  # noqa: PTH123
        search, *others = file.read().replace(AT["namespace"], "NS").splitlines()
    return [search, *(line.split()[1] for line in others)]


@case(2)
def srv_records():
    with socket.socket(type=socket.SOCK_DGRAM) as asker:
        asker.settimeout(10)
        asker.sendto(query(f"_talk._tcp.{full('set')}", 33), ("10.96.0.10", 53))
        return asker.recv(4096)[7]


@case(1)
def dns_over_tcp():
    question = query(full("real-service"), 1)
    with socket.create_connection(("10.96.0.10", 53), 20) as asker:
        asker.sendall(len(question).to_bytes(2) + question)
        return asker.recv(4096)[9]


@case(True)
def an_answer_comes_from_the_address_in_the_askers_memory():
    """musl drops any other."""
    server = struct.pack("=H", socket.AF_INET) + (53).to_bytes(2) + socket.inet_aton("10.96.0.10")
    server, question = ctypes.create_string_buffer(server, 16), query(full("real-service"), 1)
    with socket.socket(type=socket.SOCK_DGRAM) as asker:
        asker.bind(("", 0))
        asker.settimeout(10)
        ctypes.CDLL(None).sendto(asker.fileno(), question, len(question), 0, server, 16)
        host, port = asker.recvfrom(4096)[1]
    return server.raw[2:8] == port.to_bytes(2) + socket.inet_aton(host)


@case("real")
def a_static_program():
    argv = ["busybox", "wget", "-qO-", "http://real-service"]
    return subprocess.check_output(argv, text=True, timeout=30).split()[0]


@case("client")
def hostname_i():
    return named(subprocess.check_output(["hostname", "-i"], text=True))


@case("real")
def a_cluster_ip_with_a_named_target_port():
    return name_of(AT["real-service"], 80)


@case("real client real", needs_own_address=True)
def a_real_pod_sees_the_callers_address():
    return who(AT["real"])


@case("peer-0 client peer-0", needs_own_address=True)
def a_neighbour_sees_the_callers_address():
    return who(AT["peer-0"])


@case(["peer-0", "peer-1"], needs_own_address=True)
def two_pods_have_port_80():
    return [name_of(AT[name], 80) for name in ("peer-0", "peer-1")]


@case(["peer-0", "peer-1"])
def a_service_spreads_its_connections():
    return sorted({name_of("peers", 80) for _ in range(24)})


@case(1)
def session_affinity():
    return len({name_of("sticky", 80) for _ in range(10)})


@case("client", needs_own_address=True)
def a_pod_reaches_itself_through_its_service():
    return name_of("client-service", 80)


@case("ConnectionRefusedError")
def a_closed_port_of_a_real_pod():
    return who(AT["real"], CLOSED)


@case("ConnectionRefusedError")
def a_closed_port_of_a_neighbour():
    return who(AT["peer-0"], CLOSED)


@case("ConnectionRefusedError")
def a_service_with_no_endpoint():
    return who("empty", 80)


@case(True)
def much_data_and_a_half_close_with_a_real_pod():
    return both_ways("real-service", 80)


@case(True)
def much_data_and_a_half_close_with_a_neighbour():
    return both_ways(AT["peer-1"])


@case("ConnectionResetError")
def a_reset_is_no_end_of_data():
    return talk(socket.create_connection((AT["real"], PORT), 20), b"reset\n").decode()


@case("client real-service 80")
def a_socket_names_its_two_ends():
    with socket.create_connection(("real-service", 80), 20) as peer:
        return named("{} {} {}".format(peer.getsockname()[0], *peer.getpeername()))


@case([1, 1, True, False])
def a_socket_keeps_its_options():
    options = (socket.SOL_SOCKET, socket.SO_KEEPALIVE), (socket.IPPROTO_TCP, socket.TCP_NODELAY)
    with socket.socket() as peer:
        for option in options:
            peer.setsockopt(*option, 1)
        peer.connect((AT["real"], PORT))
        kept = [peer.getsockopt(*option) for option in options]
        return [*kept, os.get_blocking(peer.fileno()), peer.get_inheritable()]


@case(["real", "SSH-"])
def epoll_before_connect():
    found = []
    for address in ((AT["real-service"], 80), (AT["site"], 22)):
        with select.epoll() as poller, socket.socket() as peer:
            peer.setblocking(False)
            poller.register(peer, select.EPOLLOUT)
            assert peer.connect_ex(address) in (0, errno.EINPROGRESS)
            assert poller.poll(20) == [(peer.fileno(), select.EPOLLOUT)]
            poller.modify(peer, select.EPOLLIN)
            peer.send(b"who\n")
            assert poller.poll(20)
            found.append(peer.recv(4).decode())
    return found


@case([errno.ECONNREFUSED] * 2)
def a_second_connect_says_why_the_first_has_failed():
    found = []
    for host in (AT["real"], AT["peer-0"]):
        with socket.socket() as peer:
            peer.setblocking(False)
            if (number := peer.connect_ex((host, CLOSED))) == errno.EINPROGRESS:
                select.select([], [peer], [], 20)
                number = peer.connect_ex((host, CLOSED))
            found.append(number)
    return found


@case("real")
def an_ipv6_socket_as_java_has():
    peer = socket.socket(socket.AF_INET6)
    peer.connect((f"::ffff:{AT['real-service']}", 80))
    assert peer.getpeername()[:2] == (f"::ffff:{AT['real-service']}", 80)
    return talk(peer).decode().split()[0]


@case(["real"] * 40)
def many_connections_at_once():
    async def ask():
        reader, writer = await asyncio.open_connection(AT["real-service"], 80)
        writer.write(b"who\n")
        with contextlib.closing(writer):
            return (await reader.read()).decode().split()[0]

    async def ask_all():
        return await asyncio.wait_for(asyncio.gather(*(ask() for _ in range(40))), 40)

    return asyncio.run(ask_all())


@case("1")
def the_api_server_by_its_variables():
    assert os.environ["KUBERNETES_SERVICE_HOST"] == "10.96.0.1"
    trust = ssl.create_default_context(
        cafile="/var/run/secrets/kubernetes.io/serviceaccount/ca.crt"
    )
    trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
    with urllib.request.urlopen(
        "https://kubernetes.default.svc/version", None, 20, context=trust
    ) as answer:
        return json.load(answer)["major"]


@case([1000, 1000])
def udp_to_a_service_and_a_real_pod():
    sizes = []
    for address in ((AT["real-service"], 80), (AT["real"], PORT)):
        with socket.socket(type=socket.SOCK_DGRAM) as peer:
            peer.settimeout(10)
            if sizes:
                peer.connect(address)
            peer.send(bytes(1000)) if sizes else peer.sendto(bytes(1000), address)
            sizes.append(len(peer.recv(4096)))
    return sizes


@case("client")
def a_udp_socket_finds_the_pods_address():
    """Dask and Ray do this. Nothing is sent."""
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((AT["real-service"], 1))
        return named(probe.getsockname()[0])


@case(["SSH-", "echo"])
def what_the_node_reaches():
    with socket.create_connection((AT["site"], 22), 20) as peer:
        banner = peer.recv(4)
    with socket.socket(type=socket.SOCK_DGRAM) as peer:
        peer.settimeout(10)
        peer.sendto(b"echo", (AT["site"], PORT))
        return [banner.decode(), peer.recv(9).decode()]


@case("peer-0 real peer-0", where="real", needs_own_address=True)
def a_real_pod_calls_by_address():
    return who(AT["peer-0"])


@case(["peer-0", "peer-1"], where="real")
def a_real_pod_calls_a_service():
    return sorted({name_of("peers", 80) for _ in range(24)})


@case("ConnectionRefusedError", where="real", needs_own_address=True)
def no_service_of_a_node_answers_at_a_pods_address():
    return socket.create_connection((AT["peer-0"], 22), 20).close()


@case(True, where="real")
def a_real_pod_sends_and_gets_much():
    return both_ways("peer-1.set")


def outcome(function):
    try:
        return function()
    except Exception as error:
        return type(error).__name__


def answer(where):
    # CoreDNS and kube-proxy hear of the endpoints a moment after the API server.
    deadline, late = time.monotonic() + 30, (a_service_spreads_its_connections, a_headless_service)
    while any(outcome(function) != ["peer-0", "peer-1"] for function in late):
        if time.monotonic() > deadline:
            break
        time.sleep(0.2)
    chosen = {name: item[0] for name, item in CASES.items() if item[2] == where}
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        return dict(zip(chosen, pool.map(outcome, chosen.values()), strict=True))


if __name__ == "__main__":
    verb, *words = sys.argv[1:]
    if verb == "serve":
        serve([*map(int, words)])
    elif verb == "call":
        print(outcome(lambda: name_of(words[0], int(words[1]))))
    else:
        AT.update(json.loads(words[0]))
        print(json.dumps(answer(verb)))
