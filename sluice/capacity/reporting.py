"""The answer as one HTML page, which needs no network and runs no script."""

import pathlib

from simulator.outputs import report as pages
from sluice.capacity import wording
from sluice.capacity.answers import Answer


def report(answer: Answer) -> str:
    courses = wording.courses(answer)
    charts = {}
    for side in answer.today.waits if len(courses) > 1 else ():
        means = [course.waits[side].mean_s for course in courses.values()]
        bars = zip(courses, means, wording.times(*means), strict=True)
        charts[f"Mean wait of {wording.WORK[side]}"] = list(bars)
    return pages.template(pathlib.Path(__file__).with_name("report.html")).render(
        basis=wording.basis(answer),
        never_ran=wording.never_ran(answer),
        gain=wording.gain(answer),
        purchase=wording.purchase(answer),
        trust=wording.trust(answer),
        shared=answer.with_sluice,
        charts=charts,
        waits=wording.waits(answer, detailed=True),
        operation=wording.operation(answer),
        nodes=wording.nodes(answer),
        checks=wording.checks(answer),
        assumptions=wording.assumptions(answer),
    )
