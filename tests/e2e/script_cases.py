"""Scripts with the habits of real ones, which must do the same by sbatch and as Jobs.

Each starts beside `FILES`. Bars set its name apart from any words before and after it.
"""

FILES = {
    "data/in.csv": "a,1\nb,2\n",
    "parameters.txt": "alpha\nbeta\ngamma\ndelta\n",
    "settings.sh": "STEPS=3\n",
    "logs/kept.log": "from before\n",
    "solver": '#!/bin/sh\necho "rank $SLURM_PROCID of $SLURM_NTASKS on node $SLURM_NODEID: $*"\n',
}
# A line that starts with a dash is a directive.
QUICK = {
    "relative-paths": "--time=5\ncut -d, -f2 data/in.csv >result.txt\necho done",
    "submit-folder": "cd /; cd $SLURM_SUBMIT_DIR\n. ./settings.sh; seq $STEPS",
    "chdir": "--chdir=data\n-o here.out\nls in.csv; basename $PWD; ls $SLURM_SUBMIT_DIR/solver",
    "named-files": "-J 'my fit'\n-o logs/%x-%j.out\n-e logs/%x-%j.err\necho out; echo err >&2",
    "new-log-folder": "--output=new/deeper/%u.log\necho made",
    "appending": "-o logs/kept.log\n--open-mode=append\necho more",
    "truncating": "-o logs/kept.log\necho anew",
    "no-output": "-o /dev/null\necho lost; echo kept >file",
    "input": "--input=parameters.txt\ntac",
    "reads-own-output": "echo first; grep -c first slurm-$SLURM_JOB_ID.out >count",
    "moves-own-output": "echo before; mv slurm-$SLURM_JOB_ID.out logs/final.log; echo after",
    "| arguments | one 'two words' -x $(HOME) ''": 'for a; do echo "[$a]"; done; basename $0',
    "-c2 -J other -t 7 | overridden |": "-c 1\n-J own\n-t 5\necho $SLURM_JOB_NAME",
    "threads": "--cpus-per-task=4 --mem=500M\nexport OMP=$SLURM_CPUS_PER_TASK; srun printenv OMP",
    "driver": "--nodes=2\n--ntasks-per-node=2\necho solver --cpus $SLURM_NTASKS model.inp",
    "srun": "-N2 --ntasks-per-node=3\nsrun ./solver in.dat | sort",
    "uneven": "-N2 -n3\nsrun hostname | wc -l; srun hostname | sort -u | wc -l",
    "host-file": "-N2\nscontrol show hostnames $SLURM_JOB_NODELIST | wc -l",
    "steps-side-by-side": "-N1 -n2\nfor i in 1 2; do srun --exact -n1 echo $i >$i & done; wait",
    "ranks-files": "-N2 -n2\n-m cyclic\nsrun --output=rank-%t.txt ./solver",
    "array": "--array=1-3\n-J fit\nsed -n ${SLURM_ARRAY_TASK_ID}p parameters.txt",
    "array-folder": "-a 2,5-9:4%1\n-o logs/%a.out\nmkdir -p r-$SLURM_ARRAY_JOB_ID; ls -d r-*|wc -l",
    "array-of-two-nodes": "-N2 -n2\n-a 0-1\nsrun ./solver $SLURM_ARRAY_TASK_ID | sort",
    "array-with-a-failure": "--array=0-2\nexit $((SLURM_ARRAY_TASK_ID * 3))",
    "failing": "set -euo pipefail\necho start; false | true; echo never",
    "exit-code": "echo bad >&2; exit 42",
    "missing-program": "./absent 2>/dev/null",
    "clean-up-trap": "work=$(mktemp -d); trap 'rm -r $work; echo cleaned' EXIT\nexit 2",
    "exports": "--export=ALL,MODE=fast,TEXT=$(MODE)\necho $MODE $TEXT; srun printenv MODE",
    "exports-short-name": "--export=ALL,n=5\necho $n",
    "task-renames-itself": (
        "-a 0-1\nscontrol update job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID name=x; sleep 2"
    ),
    "exports-none": "--export=NONE\necho $SLURM_EXPORT_ENV; srun /usr/bin/id -un",
    "mail-and-account": "-A abc@v100 --mail-type=END\n--mail-type=FAIL --mail-user=a@b.test\ntrue",
    "empty-values": "-C absent -A none\n--constraint= --account=\necho $SLURM_JOB_ACCOUNT",
    "singleton": "-J chain-of-one -d singleton\nsqueue -h -j $SLURM_JOB_ID -o %j",
    "own-signal": "trap 'echo heard' USR1\nscancel -bs USR1 $SLURM_JOB_ID\nsleep 3 & wait; :",
    "warning-term": (
        "-e none\ntrap 'echo saved; exit 0' TERM\nscancel -bs TERM $SLURM_JOB_ID\nsleep 20 & wait"
    ),
    "python": "#!/usr/bin/env python3\n-c2\nimport os\nprint(os.listdir('data'))",
    "shell-flags": "#!/bin/sh -e\n--no-requeue\necho a; false; echo b",
    "text": "--comment='$(a) #b; `c`'\necho '$(A) $$ é' \"$(echo $$ | tr -d 0-9)\"",
}
# Slurm looks at these only twice a minute.
SLOW = {
    "heterogeneous": (
        "-N1 -n1\n#SBATCH hetjob\n-N1 -n2 --mem-per-cpu=100M\n"
        "srun --het-group=0 echo a : --het-group=1 echo b | sort"
    ),
    "warned-before-its-limit": (
        "-t 2 --signal=B:USR1@110\ntrap 'echo checkpoint; exit 3' USR1\nsleep 200 >&- & wait"
    ),
}


def script(text):
    lines = [f"#SBATCH {line}" if line.startswith("-") else line for line in text.split("\n")]
    lines = lines if lines[0].startswith("#!") else ["#!/bin/bash", *lines]
    record = "env | grep -E '^(SLURM|CUDA)' | sort >variables-${SLURM_ARRAY_TASK_ID:-only}"
    if "python" not in lines[0]:
        lines.insert(next(n for n, line in enumerate(lines) if not line.startswith("#")), record)
    return "\n".join(lines) + "\n"
