"""The directives of scripts that must ask Slurm for the same, converted or not."""

import re

from slurm_bridge.slurm.sbatch import table

DIRECTIVES = [
    "",
    "-c 2",
    "-c3 --mem=1G",
    "--cpus-per-task 4\n--mem 1500",
    "--mem=2048000k",
    "--mem=1gb -t 5",
    "--mem=32M",
    "--mem=0",
    "--mem-per-cpu=100M -c 2",
    "-t 90",
    "-t 08",
    "--time=10:30",
    "--time=1:02:03",
    "--time 2-3",
    "-t1-00:30",
    "--time=1-2:3:4 --time-min=45",
    "--time=UNLIMITED",
    "-t 0",
    "-p batch -N1",
    "--part=batch --cpus-per-t=2",
    "-n 4",
    "--ntasks=2 --cpus-per-task=3 --nodes=1-1",
    "--tasks-per-node=3 -N 1",
    "--mincpus=3",
    "--nice",
    "--nice=250",
    "--exclusive",
    "--exclusive=user",
    "-sO -n2",
    "--contiguous --no-requeue",
    "-C {feature}",
    "--constraint='{feature}|{feature}' --prefer={feature}",
    "-w {node}",
    "-x {node}",
    '--comment="two words # and no comment" # a comment',
    r"--comment=a\ b\#c\"d#rest",
    "--comment '$(HOME) $$ `id`; é'",
    "-A physics --wckey=key",
    "--mail-type=end,FAIL --mail-user=nobody@example.org",
    "--begin=2099-01-02T03:04 --deadline=2099-02-01 -t 1",
    "-d singleton",
    "--hint=nomultithread",
    "--sockets-per-node=1 --threads-per-core=1",
    "-t 5 -c 2\n-t 7",
    "-t\n12",
    "-N2-4 -n5 --signal=B:USR1@120 --requeue -m cyclic",
    "-J 'My Job' -o out.%j -e err.%j -c 2",
]
SCRIPTS = [
    "#!/bin/sh\n#SBATCH -H\n" + "".join(f"#SBATCH {line}\n" for line in text.split("\n")) + "true\n"
    for text in DIRECTIVES
] + [
    "#!/bin/bash -l\n\n# Note\n  # Note\n#SBATCH\t--hold\n##SBATCH -c 7\n#SBATCH -c 2\ntrue\n",
    "#!/bin/sh\n#SBATCH -Ht3\n #SBATCH -c 7\n#sbatch -c 6\ntrue\n#SBATCH --mem=1G\n",
    "#!/usr/bin/env python3\n#SBATCH -H --mem=200m\nprint(1)\n",
]

# What to draw from, for each option. None stands for no value.
VALUES = {
    "account wckey qos comment job-name mail-user extra": [
        "a",
        "abc@v100",
        "a b",
        "",
        "é#$x",
        "-1",
    ],
    "partition reservation constraint prefer": ["batch", "a,b", "", "a&(b|c)", "[x*2&y*1]"],
    "time time-min delay-boot": ["5", "1:30", "1-2", "0", "UNLIMITED", "-1", "2-0:0:9", "", "1:"],
    "mem mem-per-cpu mem-per-gpu tmp": ["10", "2G", "1500mb", "0", "+3k", "1.5G", "", " 7"],
    "ntasks cpus-per-task ntasks-per-node tasks-per-node mincpus": ["1", "02", "+3", " 4", "0", ""],
    "sockets-per-node cores-per-socket threads-per-core": ["1", "2", "*"],
    "extra-node-info": ["1", "2:1", "1:2:1", "*:*"],
    "nodes": ["1", "2", "1-2", "1-5:2", "1,2", "1k", "", "+2"],
    "nodelist exclude": ["n1", "n[1-3],m", "", "a b"],
    "gres": ["gpu", "gpu:2", "gpu:a100:1,shard:2", "none", ""],
    "gpus gpus-per-node gpus-per-task": ["1", "v100:2", ""],
    "array": ["1-3", "0-9:3%2", "1,5,7-8", "[1-2]", "3%1"],
    "mail-type": ["END", "fail,begin", "ALL", "NONE", "END,NONE", "TIME_LIMIT_50", "odd,END", ""],
    "signal": ["USR1", "B:USR1@60", "R:10@5", "B:SIGTERM"],
    "dependency": ["singleton", "afterany:1:2", "after:1+5?afterok:2", ""],
    "output error input": ["/o/%j", "/dev/null", "none", "/a b"],
    "open-mode": ["append", "t"],
    "distribution": ["block", "cyclic:block", "plane=1"],
    "hint": ["nomultithread", "compute_bound"],
    "begin deadline": ["2099-01-02T03:04", "2099-05-06"],
    "nice": [None, "5", "", "-3", "x"],
    "exclusive": [None, "user", "mcs", "exclusive"],
    "hold requeue no-requeue overcommit oversubscribe contiguous spread-job no-kill": [None],
}


def draw(random):
    """A script of a few directives, in any of their spellings."""
    values = {name: choices for names, choices in VALUES.items() for name in names.split()}
    names, lines = random.sample(sorted(values), 4), ["#!/bin/sh"]
    names += ["requeue", "no-requeue", "mail-type", "mail-type"] * (random.random() < 0.15)
    for name in random.choices(names, k=random.randint(1, 6)):
        option, value = table.OPTIONS[table.ALIASES.get(name, name)], random.choice(values[name])
        spellings = [f"--{name}", f"--{name[:-1]}", *[f"-{option.letter}"] * bool(option.letter)]
        (text,) = random.choices(spellings, [4, 1, 3][: len(spellings)])
        if value is not None:
            joint = random.choice(["=", "=", " "] if text[1] == "-" else ["", " "])
            escaped = re.sub("([ #])", r"\\\1", value)
            text += joint + random.choice([f'"{value}"', f"'{value}'", escaped, escaped, value])
        ending = random.choice(["", "", "", " # a note", "\n", "\n# a note", "\n#SBATCH hetjob"])
        if len(lines) > 1 and "#" not in lines[-1][1:] and random.random() < 0.3:
            lines[-1] += f" {text}{ending}"
        else:
            start = random.choice(
                [*["#SBATCH "] * 8, "#SBATCH\t", "#SBATCH", "##SBATCH ", " #SBATCH "]
            )
            lines.append(start + text + ending)
    return "\n".join([*lines, "true", "#SBATCH --time=99", ""])
