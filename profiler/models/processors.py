"""Places a processor in its family and its year, as a machine does not know when it was built."""

from __future__ import annotations

import re
from typing import NamedTuple


class Generation(NamedTuple):
    family: str
    year: int


# The first pattern that is found in a model's name decides.
_BY_NAME = (
    (r"EPYC \d..5", "epyc", 2024),
    (r"EPYC [48]..4", "epyc-small", 2023),
    (r"EPYC 9..4", "epyc", 2022),
    (r"EPYC 7..3", "epyc", 2021),
    (r"EPYC 7..2", "epyc", 2019),
    (r"EPYC \d..1", "epyc", 2017),
    (r"Opteron.* [46][23]\d\d", "opteron", 2012),
    (r"Opteron.* [46]1\d\d", "opteron", 2010),
    (r"Opteron", "opteron", 2008),
    (r"Altra", "arm", 2021),
    (r"Grace", "arm", 2023),
    (r"Xeon.* 63\d\dP", "xeon-small", 2025),
    (r"Xeon.* 6[5-9]\d\d[EP]\b", "xeon-scalable", 2024),
    (r"Xeon.* [3-9]5\d\d[+A-Z]|(Bronze|Silver|Gold|Platinum) \d5\d\d", "xeon-scalable", 2023),
    (r"Xeon.* 84\d\d|(Bronze|Silver|Gold|Platinum|Max) \d4\d\d", "xeon-scalable", 2023),
    (r"(Silver|Gold|Platinum) \d3\d\d", "xeon-scalable", 2021),
    (r"(Bronze|Silver|Gold|Platinum) \d2\d\d", "xeon-scalable", 2019),
    (r"(Bronze|Silver|Gold|Platinum) \d1\d\d", "xeon-scalable", 2017),
    (r"\bE-24\d\d", "xeon-small", 2023),
    (r"\bE-23\d\d|\bD[- ][12]7\d\d", "xeon-small", 2021),
    (r"\bE-2[12]\d\d", "xeon-small", 2019),
    (r"E3-\d+L? ?v[56]", "xeon-small", 2016),
    (r"E3-\d+L? ?v[34]", "xeon-small", 2013),
    (r"E3-\d+", "xeon-small", 2012),
    (r"E[57]-\d+[A-Z]? ?v4", "xeon", 2016),
    (r"E[57]-\d+[A-Z]? ?v3", "xeon", 2014),
    (r"E[57]-\d+[A-Z]? ?v2", "xeon", 2013),
    (r"E[57]-\d+", "xeon", 2012),
    (r"Intel.* [ELX]34\d\d", "xeon-small", 2010),
    (r"(Intel|Xeon).* [ELX]3[0-3]\d\d", "xeon-small", 2008),
    (r"Xeon.* [ELX][57][56]\d\d", "xeon", 2010),
    (r"Xeon.* [ELX][57][0-4]\d\d", "xeon", 2008),
)
# Hypervisors hide the name but not the CPUID: vendor, family, and the models from and to.
_BY_NUMBER = (
    ("AuthenticAMD", 23, 0, 47, "epyc", 2017),
    ("AuthenticAMD", 23, 48, 255, "epyc", 2019),
    ("AuthenticAMD", 25, 0, 15, "epyc", 2021),
    ("AuthenticAMD", 25, 16, 255, "epyc", 2022),
    ("AuthenticAMD", 26, 0, 255, "epyc", 2024),
    ("GenuineIntel", 6, 63, 63, "xeon", 2014),
    ("GenuineIntel", 6, 79, 79, "xeon", 2016),
    ("GenuineIntel", 6, 85, 85, "xeon-scalable", 2019),
    ("GenuineIntel", 6, 106, 106, "xeon-scalable", 2021),
    ("GenuineIntel", 6, 143, 143, "xeon-scalable", 2023),
    ("GenuineIntel", 6, 207, 207, "xeon-scalable", 2023),
    ("GenuineIntel", 6, 173, 175, "xeon-scalable", 2024),
)
FAMILIES = sorted({family for _, family, _ in _BY_NAME})


def by_name(name: str) -> Generation | None:
    found = (row for row in _BY_NAME if re.search(row[0], name, re.IGNORECASE))
    return next((Generation(family, year) for _, family, year in found), None)


def by_number(vendor: str, family: int, model: int) -> Generation | None:
    found = (row for row in _BY_NUMBER if row[:2] == (vendor, family) and row[2] <= model <= row[3])
    return next((Generation(*row[4:]) for row in found), None)


def is_low_power(name: str) -> bool:
    # On a Xeon Scalable, a final L stands for large memory instead.
    return bool(re.search(r"\bL\d{4}|E\d-\d{4}L|\d ?[HE]E\b|\dPN\b", name))
