"""What one page must be sent, to have the board's tables."""

from collections.abc import Iterator, Mapping

from sluice.core.resources.kinds import Json
from sluice.dashboard.live.boards import Table


def between(old: Mapping[str, Table], new: Mapping[str, Table]) -> Iterator[Json]:
    """A slow page skips what lies between, so nothing queues up for it."""
    # The largest goes last, so that the page can draw while it comes.
    for name in sorted(new, key=lambda name: name == "jobs"):
        before, table = old.get(name), new[name]
        if before is None:
            yield {"table": name, "whole": True, "rows": list(table.values())}
        elif before is not table:
            rows = [r for id_, r in table.items() if (was := before.get(id_)) is not r and was != r]
            gone = list(before.keys() - table.keys())
            if rows or gone:
                yield {"table": name, "rows": rows, "gone": gone}
    for name in old.keys() - new.keys():
        yield {"table": name, "withdrawn": True}
