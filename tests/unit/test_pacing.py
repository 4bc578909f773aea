import types

from vkubelet import pacing


def test_only_in_a_burst_do_starts_and_details_wait(monkeypatch):
    clock = types.SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr(pacing, "time", clock)
    now, pacer = 100, pacing.Pacer()
    assert (pacer.delay_start("a"), pacer.delay_detail(), pacer.delay_detail()) == (0, 0, 0)
    for _ in range(40):
        pacer.note_write()
    assert (pacer.delay_start("a"), pacer.delay_detail()) == (2, 10)
    now = 102
    assert (pacer.delay_start("a"), pacer.delay_start("b"), pacer.delay_detail()) == (0, 2, 0)
    now = 111
    assert pacer.delay_start("c") == 0
