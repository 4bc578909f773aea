"""The forms of options' values. Each pattern means the same in Python and in RE2."""

from __future__ import annotations

import math
import re
from typing import NamedTuple

from slurm_bridge.slurm import units

MAX_LENGTH = 1024


class Form(NamedTuple):
    pattern: str
    advice: str

    def fits(self, text: str) -> bool:
        return len(text) <= MAX_LENGTH and bool(re.fullmatch(self.pattern, text, re.I | re.ASCII))


def one_of(*words: str) -> Form:
    return Form("|".join(words), f"one of {', '.join(words)}")


def list_of(*words: str) -> Form:
    word = f"({'|'.join(words)})"
    return Form(f"{word}(,{word})*", f"some of {', '.join(words)}, with commas")


_N = "[0-9]{1,9}"
_POSITIVE = "0*[1-9][0-9]{0,8}"
_NAME = "[a-z0-9_][-a-z0-9_.+]*"
_ANY_NAME = r"[^\x00-\x20\x7f,]+"
_RESOURCE = f"(gres[:/])?{_NAME}(:{_NAME}){{0,3}}"
_GPUS = f"({_NAME}:)?{_N}"

SWITCH = Form("|true|false", "true or false")
COUNT = Form(_POSITIVE, "a whole number above zero")
NUMBER = Form(_N, "a whole number")
NICE = Form(f"|true|false|[-+]?{_N}", "a whole number")
ONE_NODE = Form("0*1(-0*1)?", "1, as a pod runs on one node; for more, use a gang")
TIME = Form(
    f"-1|infinite|unlimited|{_N}-|({_N}-)?{_N}(:{_N}){{0,2}}",
    "MINUTES, HH:MM:SS, DAYS-HH:MM:SS or UNLIMITED",
)
SIZE = Form("[0-9]{1,12}([kmgt]b?)?", "a whole number with K, M, G or T, such as 1500M")
NAME = Form(_ANY_NAME, "a name")
NAMES = Form(f"{_ANY_NAME}(,{_ANY_NAME})*", "names, with commas")
# With a slash, sbatch would read the names from a file.
HOSTS = Form(r"[-a-z0-9_.,\[\]]+", "node names, such as n[01-04]")
FEATURES = Form(r"[-a-z0-9_.,:=+@/&|*()\[\]]+", "features, joined by & or |")
RESOURCES = Form(f"{_RESOURCE}(,{_RESOURCE})*", "NAME[:TYPE][:COUNT], with commas")
GPUS = Form(f"{_GPUS}(,{_GPUS})*", "[TYPE:]COUNT")
MOMENT = Form("[a-z0-9][-a-z0-9:+/. ]*", "a time, such as 16:00, now+1hour or 2030-01-31T08:00")
WORD = Form("[!-~]+", "one word")
TEXT = Form(r"[^\x00-\x1f\x7f]+", "one line of text")


def mebibytes(size: str) -> int:
    """Of a SIZE. Like sbatch, it rounds up."""
    return math.ceil(units.mebibytes(size))
