import pytest
from hypothesis import given
from hypothesis import strategies as st

from simulator.inputs import values
from sluice.core import clock


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("2h30m", 9000), ("1.5h", 5400), ("2d 12H", 216000), ("90 s", 90), ("0", 0)],
)
def test_commands_and_the_simulator_read_a_duration_alike(text, seconds):
    assert clock.parse_duration(text) == values.seconds(text) == seconds


@pytest.mark.parametrize("text", ["", "90", "h", "-1h", "1w", "1.2.3h5", "1" * 13 + "s"])
def test_other_text_is_no_duration(text):
    assert clock.parse_duration(text) is None


@given(st.lists(st.integers(0, 999), min_size=4, max_size=4))
def test_the_parts_of_a_duration_add_up(parts):
    days, hours, minutes, seconds = parts
    text = f"{days}d{hours}h{minutes}m{seconds}s"
    assert clock.parse_duration(text) == ((days * 24 + hours) * 60 + minutes) * 60 + seconds
