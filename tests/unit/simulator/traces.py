"""A log in the Standard Workload Format, of which three jobs can run."""

REST = " -1 1 1 1 -1 -1 -1 -1 -1\n"
SWF = "; MaxNodes: 2\n; MaxProcs: 8\n" + "".join(
    line + REST
    for line in (
        "1 10 0 100 2 1.5 -1 4 50",
        "2 5 0 20 3 -1 -1 -1 -1",
        "3 10 0 0 1 -1 -1 1 60",
        "4 10 0 30 -1 -1 -1 0 60",
        "5 10 0 30 2 -1 -1 9 60",
        "6 10 0 30 8 -1 -1 8 60",
    )
)
