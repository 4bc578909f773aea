"""Generates the tables in the docs."""

import re
from collections.abc import Iterable

from slurm_bridge.slurm.sbatch import table
from vkubelet.mapping import other_bridges

_BLOCK = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def fill(page: str) -> str:
    """Rewrite what lies between each pair of markers."""
    tables = {"usable": _usable, "refused": _refused, "slinky": _slinky, "interlink": _interlink}
    return _BLOCK.sub(lambda found: found[1] + tables[found[2]]() + found[3], page)


def _usable() -> str:
    allowed, rows = {table.Access.STANDARD: "Yes", table.Access.GUARDED: "No"}, []
    for item in table.OPTIONS.values():
        if not item.objection:
            short = item.letter and f"`-{item.letter}`"
            rows.append((f"`{item.name}`", short, item.form.advice, allowed[item.access]))
    return _table(("Option", "Short", "Value", "In `standard`"), rows)


def _refused() -> str:
    groups: dict[str, list[str]] = {}
    for item in table.OPTIONS.values():
        if item.objection:
            groups.setdefault(item.objection, []).append(f"`{item.name}`")
    return _table(("Options", "Why"), ((", ".join(found), why) for why, found in groups.items()))


def _slinky() -> str:
    rows = []
    for suffix, name in sorted(other_bridges.SLINKY_OPTIONS.items()):
        option = table.OPTIONS[name]
        fate = "Ignored" if other_bridges.is_needless(name) else "Refused"
        form = other_bridges.SLINKY_FORMS.get(suffix, option.form)
        advice = "false, or anything else" if suffix == "exclusive" else form.advice
        value = f"{fate}: {option.objection}" if option.objection else advice
        rows.append((f"`{suffix}`", f"`--{name}`", value))
    return _table(("Annotation", "Option", "Value"), rows)


def _interlink() -> str:
    rows = [(f"`{k}`", f"Ignored: {why}") for k, why in other_bridges.INTERLINK_IGNORED.items()]
    rows += [(f"`{k}`", f"Refused: {why}") for k, why in other_bridges.INTERLINK_REFUSED.items()]
    return _table(("Annotation", "What happens"), rows)


def _table(heads: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    lines = [heads, ("---",) * len(heads), *rows]
    cells = ([cell.replace("|", r"\|") for cell in line] for line in lines)
    return "".join(f"| {' | '.join(line)} |\n" for line in cells)
