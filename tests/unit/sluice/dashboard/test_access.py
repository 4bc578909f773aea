import contextlib
import pathlib
import re

import pytest

from sluice import dashboard
from sluice.core.control.ports import Address
from sluice.core.errors import SluiceError
from sluice.core.kube import credentials
from sluice.dashboard import server, sign_in, visitors
from sluice.dashboard.settings import Settings

HOST = "/hosts/h"


@pytest.mark.parametrize("bearer", [False, True])
async def test_every_route_needs_a_secret_and_nothing_else_reaches_the_cluster(
    cluster, serve, bearer
):
    page = await serve(bearer=bearer)
    for line in server.READS | server.WRITES:
        method, path = line.format(name="h", namespace="default").split()
        assert (await page.ask(method, path, "guess"))[0] == 401, line
        assert (await page.ask(method, path, headers={"Authorization": ""}))[0] == 401, line
    assert {user for user, _, _ in cluster.requests} == {None if bearer else "admin"}
    assert not [path for _, _, path in cluster.requests if "/hosts/" in path]


async def test_a_link_is_good_once_and_is_no_secret_itself(serve):
    page = await serve()
    first = page.link_token
    assert (await page.ask("GET", HOST, first))[0] == 401
    await page.sign_in()
    assert (await page.ask("GET", HOST))[0] == 200
    assert (await page.ask("POST", "/session", first))[0] == 401
    assert (await page.ask("POST", "/session", page.link_token))[0] == 200
    assert page.secret not in "".join(page.printed)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "elsewhere.test"}, 421),
        ({"Host": "localhost.elsewhere.test"}, 421),
        ({"Host": "localhost:x"}, 421),
        ({"Host": "[::1"}, 421),
        ({"Origin": "http://elsewhere.test"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Host": "LocalHost:9", "Origin": "http://localhost:9"}, 200),
        ({"Host": "[::1]:9", "Origin": "http://[::1]:9"}, 200),
        ({"Host": "pool.test", "Origin": "https://pool.test"}, 200),
    ],
)
async def test_only_its_own_page_is_answered_even_with_a_good_token(serve, headers, status):
    page = await serve(bearer=True, names=("Pool.test",))
    assert (await page.ask("GET", HOST, "admin-token", headers=headers))[0] == status


@pytest.mark.parametrize("options", [{"host": ""}, {"host": "0.0.0.0"}, {"names": ("a.test",)}])
async def test_ones_own_identity_is_never_served_beyond_loopback(serve, options):
    with pytest.raises(SluiceError, match="only loopback"):
        await serve(**options)


def test_tokens_never_cross_a_network_in_the_clear():
    def url(host):
        return Settings(None, Address(host, 1), "default", bearer=True).url

    assert [url(""), url("::1")] == ["https://localhost:1/", "http://[::1]:1/"]


def test_in_a_pod_it_takes_the_clusters_address_and_no_identity(monkeypatch, tmp_path):
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "::1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "6443")
    monkeypatch.setattr(credentials, "_POD_AUTHORITY", tmp_path / "ca.crt")
    with pytest.raises(SluiceError, match="kube-root-ca"):
        credentials.Given.in_pod()
    (tmp_path / "ca.crt").touch()
    assert credentials.Given.in_pod() == credentials.Given(
        "https://[::1]:6443", f"{tmp_path}/ca.crt"
    )


async def test_a_token_that_ends_closes_its_stream_but_an_outage_does_not(
    cluster, serve, monkeypatch
):
    monkeypatch.setattr(sign_in, "VERIFY_SECONDS", 0)
    page = await (await serve(bearer=True)).sign_in("admin-token")
    async with page.open("GET", "/tables") as stream:
        await page.until(stream, lambda tables: tables["hosts"])
        cluster.down = True
        cluster.end_watches()
        await page.until(stream, lambda tables: tables["health"]["hosts"]["state"] == "stale")
        cluster.down, cluster.users = False, {}
        with pytest.raises(AssertionError, match="has ended"):
            await page.until(stream, lambda tables: False)
    assert (await page.ask("GET", HOST))[0] == 401


async def test_guessing_is_limited_and_those_who_are_in_stay_in(serve):
    page = await (await serve(bearer=True)).sign_in("admin-token")
    tries = range(sign_in.MAX_TRIES_A_MINUTE + 1)
    statuses = [(await page.ask("POST", "/session", f"guess{n}"))[0] for n in tries]
    assert (statuses[0], statuses[-1]) == (401, 429)
    assert (await page.ask("GET", HOST))[0] == 200


async def test_one_person_cannot_fill_the_dashboard(cluster, serve, monkeypatch):
    monkeypatch.setattr(sign_in, "MAX_TOKENS_EACH", 1)
    monkeypatch.setattr(visitors, "MAX_STREAMS", 1)
    cluster.users |= {"first": "ann", "second": "ann"}
    page = await serve(bearer=True)
    async with contextlib.AsyncExitStack() as stack:
        asked = ("first", "first", "second", "admin-token")
        streams = [await stack.enter_async_context(page.open("GET", "/tables", t)) for t in asked]
        assert [stream.status for stream in streams] == [200, 429, 503, 200]


async def test_the_page_is_whole_and_can_load_nothing_from_elsewhere(serve):
    page = await serve()
    async with page.session.get(page.url) as response:
        policy, text = response.headers["Content-Security-Policy"], await response.text()
    assert "default-src 'none'" in policy and "unsafe" not in policy
    files = {path.name for path in pathlib.Path(dashboard.__file__).with_name("static").iterdir()}
    assert set(re.findall(r'(?:href|src)="(.*?)"', text)) == files - {"index.html"}
    for name in files - {"index.html"}:
        async with page.session.get(page.url + name) as response:
            tag = {"If-None-Match": response.headers["ETag"]}
            assert not re.search(r"innerHTML|https?://(?!www.w3.org/)", await response.text())
        async with page.session.get(page.url + name, headers=tag) as response:
            assert response.status == 304
