import asyncio
import itertools
import json

from hypothesis import given
from hypothesis import strategies as st

from sluice.core.control.caching import Store
from sluice.core.control.queueing import WorkQueue
from sluice.core.errors import SluiceError
from sluice.core.kube.caching import Cache
from sluice.core.kube.client import merge_patch
from sluice.core.resources import crds, kinds
from sluice.core.resources.kinds import Key
from tests.support import merged


def body(version, uid="u"):
    return {"metadata": {"name": "a", "uid": uid, "resourceVersion": str(version)}}


@given(st.permutations(range(1, 12)))
def test_the_store_keeps_the_newest_in_any_order(versions):
    store = Store()
    for version in versions:
        store.put(body(version))
    assert store.all() == [body(11)]


@given(st.permutations([("put", 1, "u"), ("put", 2, "u"), ("remove", 3, "u"), ("put", 4, "new")]))
def test_a_late_event_neither_revives_an_object_nor_removes_its_successor(steps):
    store = Store()
    for method, version, uid in steps:
        getattr(store, method)(body(version, uid))
    assert store.all() == [body(4, "new")]


def test_a_list_removes_only_what_it_is_new_enough_to_judge():
    store = Store()
    store.put(body(10))
    store.keep_only([], listed_at="9")
    assert store.get(Key("", "a"))
    store.keep_only([], listed_at="11")
    assert store.all() == []


def test_a_cache_tells_only_of_changes_to_what_it_keeps():
    cache = Cache(lambda body: body["kept"])
    news = [cache.put(body(version) | {"kept": kept}) for version, kept in enumerate((1, 1, 2))]
    news += [cache.remove(body(3)), cache.put(body(4, "new") | {"kept": None})]
    assert (news, cache.items) == ([True, False, True, True, False], {})


def test_an_object_that_has_only_left_a_selection_can_come_back():
    store = Store()
    store.put(body(1))
    store.remove(body(2), for_good=False)
    store.put(body(3))
    assert store.all() == [body(3)]


def test_cached_objects_share_their_strings_and_a_very_deep_one_is_kept_too():
    store, deep = Store(), json.loads("[" * 300 + "]" * 300)
    for name, spec in (("a", "Running"), ("b", "Running"), ("c", deep)):
        metadata = {"name": name, "uid": name, "resourceVersion": "1"}
        store.put(json.loads(json.dumps({"metadata": metadata, "spec": spec})))
    first, second, third = (item["spec"] for item in store.all())
    assert first is second and third == deep


async def test_a_key_never_runs_twice_at_once_and_no_add_is_lost():
    entered, release, finished = asyncio.Queue(), asyncio.Queue(), []

    async def work(key):
        entered.put_nowait(key)
        finished.append(await release.get())

    queue = WorkQueue("test", work)
    queue.start()
    queue.add("a")
    assert await entered.get() == "a"
    for key in "aab":
        queue.add(key)
    assert await entered.get() == "b"
    release.put_nowait("first a")
    assert await entered.get() == "a"
    assert finished == ["first a"] and entered.empty()


async def test_a_long_queue_lets_other_tasks_run():
    done, seen = [], [0]

    async def work(key):
        done.append(key)

    queue = WorkQueue("test", work, concurrency=4)
    for key in range(100):
        queue.add(key)
    queue.start()
    while seen[-1] < 100:
        await asyncio.sleep(0)
        seen.append(len(done))
    assert sorted(done) == list(range(100))
    assert max(after - before for before, after in itertools.pairwise(seen)) <= 8


async def test_a_failure_is_retried_and_a_delay_is_honoured():
    outcomes, done = [SluiceError("no"), ValueError("bug"), 0.01], asyncio.Event()

    async def work(key):
        if not outcomes:
            return done.set()
        if isinstance(outcome := outcomes.pop(0), Exception):
            raise outcome
        return outcome

    queue = WorkQueue("test", work)
    queue.add("a")
    queue.start()
    assert await asyncio.wait_for(done.wait(), 30)


OBJECTS = st.recursive(
    st.dictionaries(st.sampled_from("abc"), st.integers(0, 2) | st.lists(st.integers(0, 1))),
    lambda inner: st.dictionaries(st.sampled_from("abc"), inner),
)


@given(OBJECTS, OBJECTS)
def test_a_merge_patch_turns_the_old_into_the_new(old, new):
    assert merged(old, merge_patch(old, new)) == new


def test_a_name_cannot_leave_its_place_in_a_url():
    assert kinds.POD.path("ns", "../x", "status") == "/api/v1/namespaces/ns/pods/..%2Fx/status"


def test_every_field_of_every_crd_has_a_description():
    def undescribed(schema, path):
        for name, field in schema.get("properties", {}).items():
            if "description" not in field and (path or name in ("spec", "status")):
                yield f"{path}.{name}"
            yield from undescribed(field.get("items", field), f"{path}.{name}")

    for model in crds.MODELS:
        schema = crds.definition(model)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
        assert list(undescribed(schema, "")) == []
