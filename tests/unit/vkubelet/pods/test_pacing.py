import types

import pytest

from vkubelet.pods import pacing
from vkubelet.pods.memories import Memory


def test_only_in_a_burst_do_starts_and_details_wait(monkeypatch):
    clock = types.SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr(pacing, "time", clock)
    now, pacer = 100, pacing.Pacer()
    a, b, c = (Memory(uid, None) for uid in "abc")
    assert (pacer.delay_start(a), pacer.delay_detail(a), pacer.delay_detail(a)) == (0, 0, 0)
    for _ in range(40):
        pacer.note_write()
    assert (pacer.delay_start(a), pacer.delay_detail(a)) == (2, 10)
    now = 102
    assert (pacer.delay_start(a), pacer.delay_start(b), pacer.delay_detail(a)) == (0, 2, 0)
    now = 111
    assert pacer.delay_start(c) == 0


@pytest.mark.parametrize(("only_details", "delay"), [(True, 0), (False, 10)])
def test_a_detail_waits_again_only_for_what_is_more_urgent(monkeypatch, only_details, delay):
    clock = types.SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr(pacing, "time", clock)
    pacer, delays = pacing.Pacer(), []
    first, second = Memory("first", None), Memory("second", None)
    for now in (100, 110):  # noqa: B007
        for _ in range(40):
            pacer.note_write(detail=only_details)
        delays += [pacer.delay_detail(first), pacer.delay_detail(second)]
    assert delays == [0, 10, 0, delay]
