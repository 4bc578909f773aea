"""`sluice sites`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from sluice.cli import options, tables

if TYPE_CHECKING:
    from sluice.core.kube.client import Client
    from sluice.sites.overview import SiteView, Usage

_HEADINGS = "SITE DRIVER STATE INSTANCES CPUS MEMORY(GiB) GPUS PRICE($/h) COST($/h) MESSAGE"


def sites(
    output: tables.Output = tables.Format.TABLE,
    namespace: options.Namespace = "default",
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Show each site's use and quota, its price and its state, and the total."""
    show(options.with_api(kubeconfig, lambda api: read(api, namespace)), output)


async def read(api: "Client", namespace: str) -> list["SiteView"]:
    from sluice.core.resources.hosts import Host
    from sluice.core.resources.sites import Site
    from sluice.sites import overview

    found = [Site.model_validate(body) for body in await api.items(Site.KIND, namespace)]
    hosts = [Host.model_validate(body) for body in await api.items(Host.KIND, namespace)]
    return overview.describe(found, hosts)


def show(views: Sequence["SiteView"], output: tables.Format) -> None:
    from sluice.sites import overview

    total = overview.total(views)
    if output is tables.Format.JSON:
        each = [view.model_dump(by_alias=True) for view in views]
        tables.print_json(version=1, sites=each, total=total.model_dump(by_alias=True))
        return
    rows = [_HEADINGS.split()]
    for view in views:
        ends = dict.fromkeys(view.hourly_prices[:1] + view.hourly_prices[-1:])
        state = f"{view.state} until {view.resting_until}" if view.resting_until else view.state
        money = ["-".join(map(_number, ends)), _number(view.hourly_cost)]
        cells = [view.name, view.driver, state, *_amounts(view), *money, view.message]
        rows.append([cell or "-" for cell in cells])
    rows.append(["TOTAL", "", "", *_amounts(total), "", _number(total.hourly_cost), ""])
    tables.print_rows(rows)


def _amounts(usage: "Usage") -> list[str]:
    cells = []
    for name, unit in (("instances", 1), ("cpus", 1), ("memory_mib", 1024), ("gpus", 1)):
        pair = getattr(usage.used, name), getattr(usage.quota, name)
        cells.append("/".join(_number(each / unit, 1) for each in pair if each is not None))
    return cells


def _number(value: float, places: int = 4) -> str:
    return f"{value:.{places}f}".rstrip("0").rstrip(".")
