"""The answer in plain words and tables, for the terminal and the report alike."""

from collections.abc import Callable, Mapping, Sequence

from simulator.outputs import records, unplaced
from simulator.outputs.wording import in_one_unit
from sluice.capacity.answers import Answer, Check, Course, Purchase
from sluice.capacity.correcting import MAX_FACTOR

Table = list[list[str]]
WORK = {"slurm": "batch jobs", "kubernetes": "pods"}
# With more of the CPU time than this left out, the answer is about another site.
_MUCH_LEFT_OUT = 0.02


def times(*seconds: float) -> list[str]:
    return list(map(in_one_unit(seconds, "h"), seconds))


def basis(answer: Answer) -> str:
    work = " and ".join(f"{w.count:,} {WORK[side]}" for side, w in answer.today.waits.items())
    since = f" from {answer.first_day}" if answer.first_day else ""
    nodes = _nodes(sum(answer.today.nodes.values()))
    return f"This replays {work}, over {answer.days:,.1f} days{since}, on {nodes}."


def never_ran(answer: Answer) -> list[str]:
    said = unplaced.sentences(answer.never_ran)
    if said:
        share = f"{answer.never_ran_share:.1%}" if answer.never_ran_share >= 0.001 else "under 0.1%"
        said.append(f"That is {share} of the CPU time, and it is in none of the figures.")
    for title, course in courses(answer).items():
        said += [
            f"{title}: {waits.unplaced:,} of the {WORK[side]} never found room. They count as "
            "waiting until the end."
            for side, waits in course.waits.items()
            if waits.unplaced
        ]
    return said + unplaced.left_out(answer.skipped)


def courses(answer: Answer) -> dict[str, Course]:
    named = {
        "Today": answer.today,
        "Best fixed split": answer.best_split,
        "With Sluice": answer.with_sluice,
    }
    return {title: course for title, course in named.items() if course}


def gain(answer: Answer) -> str:
    today, split, sluice = answer.today, answer.best_split, answer.with_sluice
    if not sluice or not split:
        (side,) = today.waits
        return (
            f"The files have only {WORK[side]}, so there is no other side to share nodes with, and "
            "no gain to show."
        )
    longest = max(waits.mean_s for course in (today, sluice) for waits in course.waits.values())
    if longest < records.NOTICEABLE_SECONDS:
        return f"Work hardly waits today ({_each(today)}), so Sluice has no wait to shorten."
    # Pods often outnumber jobs by far, so a mean over both would describe neither.
    jobs, pods = (_change(today.waits[s].mean_s, sluice.waits[s].mean_s) for s in WORK)
    said = f"With Sluice, on the same nodes, batch jobs would wait {jobs}. Pods would wait {pods}."
    if split == today:
        return f"{said} No other fixed split of the nodes does better than today's."
    return f"{said} Dividing the nodes anew, once and without Sluice, would give {_each(split)}."


def purchase(answer: Answer) -> str:
    without, with_ = answer.buy_without_sluice, answer.buy_with_sluice
    targets = _for_each_side(answer.targets_s)
    if not without:
        return (
            f"No purchase was found that brings the mean wait down to {targets}. {_floor(answer)}"
        )
    ways = f"{_advice(with_)} with Sluice, or {_advice(without)} without it"
    if not answer.with_sluice:
        ways = _advice(without)
    elif not with_ or with_.nodes > without.nodes:
        ways = f"{_advice(without)}, and keep a fixed split. With Sluice, {_advice(with_)}"
    elif with_.nodes == without.nodes:
        ways = f"{_advice(with_)}, with Sluice or without it"
    return f"For a mean wait of at most {targets}: {ways}."


def _floor(answer: Answer) -> str:
    side = max(answer.targets_s, key=lambda s: answer.floors_s[s] / answer.targets_s[s])
    wait, causes = _time(answer.floors_s[side]), "other causes, such as limits on users"
    if side == "slurm" and len(floors := answer.partition_floors_s) > 1:
        worst = max(floors, key=floors.__getitem__)
        wait += f" ({_time(floors[worst])} in {_partition(worst)})"
    if answer.offer:
        causes = f"another kind of node than the one on offer ({answer.offer}), or for {causes}"
    return f"Even with four times the nodes, {WORK[side]} would wait {wait}, for {causes}."


def trust(answer: Answer) -> tuple[str, list[str]]:
    """A word, and the reasons for it."""
    doubts = list(answer.doubts)
    if answer.never_ran_share > _MUCH_LEFT_OUT:
        doubts.append("Much of the work fits no node. Check that the files list all the nodes.")
    main = next(iter(answer.today.waits))
    if not (checks := [check for check in answer.checks if check.side == main]):
        return "unknown", [
            f"The files record no waits of {WORK[main]}, so the simulation could not be checked. "
            "Real waits are often several times longer, so more nodes may be needed.",
            *doubts,
        ]
    recorded, simulated, error = (
        _mean(checks, figure)
        for figure in (
            lambda check: check.recorded_s,
            lambda check: check.simulated_s,
            lambda check: abs(check.recorded_s - check.simulated_s),
        )
    )
    said = [
        "On today's nodes, the simulated {} wait {}, and the real ones waited {}.".format(
            WORK[main], *times(simulated, recorded)
        )
    ]
    kind = [c for c in answer.checks if c.factor > 1 or c.added_s]
    if any(not records.agree(c.simulated_s, c.recorded_s) for c in kind):
        gap = _mean(checks, lambda check: max(check.recorded_s - check.simulated_s, 0))
        said.append(
            "Where the simulation is kinder than the record, all its waits have been lengthened to "
            "match, so as not to advise too few nodes."
        )
        if not records.agree(recorded - gap, recorded):
            said.append(
                f"If its cause is rules, and not load, up to {_time(gap)} of the "
                "mean wait stays whatever is bought."
            )
    if simulated > recorded and not records.agree(simulated, recorded):
        said.append(
            "The simulation is harsher than the record, so fewer nodes may do. The files may lack "
            "some nodes of that time."
        )
    if records.agree(recorded + error, recorded):
        return "moderate" if doubts else "high", said + doubts
    return "moderate" if error <= max(recorded, simulated) / 2 else "low", said + doubts


def waits(answer: Answer, *, detailed: bool = False) -> Table:
    shown = list(courses(answer).values())
    rows = [["Shorter is better", *courses(answer)]]

    def add(label: str, seconds: Sequence[float], side: str | None = None) -> None:
        marks = (any(w.unplaced for s, w in c.waits.items() if side in (s, None)) for c in shown)
        rows.append([label, *("> " * m + t for m, t in zip(marks, times(*seconds), strict=True))])

    if len(answer.today.waits) > 1:
        add("Mean wait of all work", [course.mean_wait_s for course in shown])
    for side in answer.today.waits:
        add(f"Mean wait of {WORK[side]}", [c.waits[side].mean_s for c in shown], side)
        if detailed:
            add(f"1 in 20 {WORK[side]} waits over", [c.waits[side].p95_s for c in shown], side)
    for name in answer.today.partitions if detailed and len(answer.today.partitions) > 1 else ():
        add(f"Mean wait in {_partition(name)}", [c.partitions[name] for c in shown], "slurm")
    return rows


def operation(answer: Answer) -> Table:
    """What each way of running the pool takes."""
    shown = courses(answer)

    def row(label: str, cell: Callable[[Course], str]) -> list[str]:
        return [label, *map(cell, shown.values())]

    def held(side: str) -> Callable[[Course], str]:
        return lambda c: "as needed" if c is answer.with_sluice else f"{c.nodes[side]:,}"

    days = max(answer.days, 1)
    return [
        ["", *shown],
        row("Slurm's nodes", held("slurm")),
        row("Kubernetes' nodes", held("kubernetes")),
        row("Nodes that change sides, a day", lambda c: f"{c.moves / days:,.1f}"),
        row("Pods that are restarted, a day", lambda c: f"{c.pod_restarts / days:,.1f}"),
    ]


def purchases(answer: Answer) -> dict[str, Purchase]:
    named = {"Without Sluice": answer.buy_without_sluice, "With Sluice": answer.buy_with_sluice}
    return {title: found for title, found in named.items() if found}


def nodes(answer: Answer) -> Table:
    found, today = purchases(answer), sum(answer.today.nodes.values())
    shown = list(found.values())
    rows = [["Fewer is better", *found], ["Nodes needed", *(f"{today + p.nodes:,}" for p in shown)]]
    for verb, sign in (("To buy", 1), ("To spare", -1)):
        for kind in dict.fromkeys(k for p in shown for k, n in p.kinds.items() if n * sign > 0):
            rows.append(
                [f"{verb}: {kind}", *(f"{max(p.kinds.get(kind, 0) * sign, 0):,}" for p in shown)]
            )
    for side in answer.targets_s:
        means = (p.course.waits[side].mean_s for p in shown)
        rows.append([f"Mean wait of {WORK[side]} then", *times(*means)])
    return rows if shown else []


def checks(answer: Answer) -> Table:
    rows = [["Today's mean wait", "Count", "Recorded", "Simulated", "Correction"]]
    for check in answer.checks:
        named = check.partition or (check.side == "slurm" and len(answer.today.partitions) > 1)
        label = _partition(check.partition) if named else WORK[check.side]
        show = in_one_unit([check.recorded_s, check.simulated_s], "h")
        steps = [f"x {check.factor:.2f}"] * (check.factor > 1.005)
        steps += [f"+ {show(check.added_s)}"] * (check.added_s >= 0.05)
        waits = map(show, (check.recorded_s, check.simulated_s))
        rows.append(
            [label[0].upper() + label[1:], f"{check.count:,}", *waits, " ".join(steps) or "none"]
        )
    return rows if answer.checks else []


def assumptions(answer: Answer) -> list[str]:
    always: Mapping[str, object] = {
        "The work stays as it was: the same arrivals, sizes and run times. Demand often grows when "
        "waits fall, and that is not included.": True,
        "A wait is counted from when a job could first have started, so holds and dependencies are "
        "not in it.": "slurm" in answer.today.waits,
        "Any node can serve either side, and work runs as fast on one as on another. A move takes "
        "as long as in Sluice's lab, and never ends a running batch job.": answer.with_sluice,
        "Sluice runs with its default settings.": answer.with_sluice,
        "Without Sluice, nodes that one side can do without go to the other before any is "
        "bought.": answer.with_sluice,
        "No node fails or is down for maintenance, beyond what the correction covers.": True,
        f"A correction multiplies a queue's waits by up to {MAX_FACTOR:g}. The rest of the gap is "
        "added to every wait, as no purchase would remove it.": answer.checks,
    }
    return [*answer.assumptions, *(sentence for sentence, holds in always.items() if holds)]


def _mean(checks: Sequence[Check], figure: Callable[[Check], float]) -> float:
    return sum(figure(check) * check.count for check in checks) / sum(c.count for c in checks)


def _time(seconds: float) -> str:
    return times(seconds)[0].replace(".0 ", " ")


def _for_each_side(seconds: Mapping[str, float]) -> str:
    return " and ".join(f"{_time(time)} for {WORK[side]}" for side, time in seconds.items())


def _each(course: Course) -> str:
    return _for_each_side({side: waits.mean_s for side, waits in course.waits.items()})


def _change(before: float, after: float) -> str:
    said = f"{_time(after)} on average, against {_time(before)} today"
    if before < records.NOTICEABLE_SECONDS or after > 0.98 * before:
        return said
    return f"{said}: {min(1 - after / before, 0.99):.0%} less"


def _advice(found: Purchase | None) -> str:
    if found is None:
        return "no purchase was found to be enough"
    if found.nodes > 0:
        return f"buy {_nodes(found.nodes)}"
    return "buy nothing" + (f" ({_nodes(-found.nodes)} to spare)" if found.nodes else "")


def _nodes(count: int) -> str:
    return f"{count:,} node{'s' * (count != 1)}"


def _partition(name: str) -> str:
    return f"partition {name}" if name else "the default partition"
