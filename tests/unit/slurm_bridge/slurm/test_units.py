import contextlib
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_bridge.slurm import units
from slurm_bridge.slurm.sbatch import values


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90", 5400),
        ("12:30", 750),
        ("1:12:30", 4350),
        ("1-", 86400),
        ("1-12", 129600),
        ("1-12:30", 131400),
        ("1-12:30:05", 131405),
        ("00:01.500", 1.5),
        ("UNLIMITED", math.inf),
    ],
)
def test_a_time_means_what_it_does_to_sbatch(text, seconds):
    assert units.seconds(text) == seconds


@pytest.mark.parametrize(
    ("text", "mebibytes"),
    [("100", 100), ("512K", 0.5), ("1.50G", 1536), ("2gb", 2048), ("1 TiB", 2**20)],
)
def test_a_size_is_in_powers_of_two(text, mebibytes):
    assert units.mebibytes(text) == mebibytes


@given(st.integers(0, 10**9))
def test_a_time_that_slurm_prints_reads_back(seconds):
    days, rest = divmod(seconds, 86400)
    clock = f"{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}"
    assert units.seconds(f"{days}-{clock}" if days else clock) == seconds


@pytest.mark.parametrize(
    ("form", "read"), [(values.TIME, units.seconds), (values.SIZE, units.mebibytes)]
)
@given(data=st.data())
def test_whatever_an_option_admits_can_be_read(form, read, data):
    assert read(data.draw(st.from_regex(form.pattern, fullmatch=True))) >= 0


@pytest.mark.parametrize("read", [units.seconds, units.mebibytes])
@given(text=st.text("0123456789-:. gKibe\N{ARABIC-INDIC DIGIT ONE}", max_size=12))
def test_any_other_text_is_an_amount_or_a_value_error(read, text):
    with contextlib.suppress(ValueError):
        assert read(text) >= 0
