# Generated from slurm_bridge/slurm/sbatch by hack/generate. Do not edit.
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: sbatch-annotations.sluice.dev
kind: ValidatingAdmissionPolicy
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
    - apiGroups:
      - ''
      apiVersions:
      - v1
      operations:
      - CREATE
      - UPDATE
      resources:
      - pods
      - replicationcontrollers
    - apiGroups:
      - batch
      apiVersions:
      - v1
      operations:
      - CREATE
      - UPDATE
      resources:
      - jobs
      - cronjobs
    - apiGroups:
      - apps
      apiVersions:
      - v1
      operations:
      - CREATE
      - UPDATE
      resources:
      - deployments
      - replicasets
      - statefulsets
  matchConditions:
  - name: has-sbatch-annotations
    expression: |-
      (object.kind != 'Pod' || has(object.metadata.annotations)) &&
      [dyn(object).?metadata.?annotations.orValue({}),
      dyn(object).?spec.?template.?metadata.?annotations.orValue({}),
      dyn(object).?spec.?jobTemplate.?metadata.?annotations.orValue({}),
      dyn(object).?spec.?jobTemplate.?spec.?template.?metadata.?annotations.orValue({})].exists(m, m.exists(k, k.startsWith('slurm.sluice.dev/') || k.startsWith('sluice.dev/gang') || k.startsWith('sluice.dev/mpi') || k.startsWith('slurmjob.slinky.slurm.net/') || k.startsWith('slurm-job.vk.io/')))
  variables:
  - name: rules
    expression: |-
      {
      "slurm.sluice.dev/account": ["(?i)^([^\\x00-\\x20\\x7f,]+)$", "Its value is not valid. Give a name."],
      "slurm.sluice.dev/acctg-freq": ["(?i)^([!-~]+)$", "Its value is not valid. Give one word."],
      "slurm.sluice.dev/array": ["", "A pod cannot have --array: use an Indexed Job, whose pods go in as an array."],
      "slurm.sluice.dev/autocomplete": ["", "A pod cannot have --autocomplete: sbatch must submit and return."],
      "slurm.sluice.dev/batch": ["", "A pod cannot have --batch: Sluice picks the nodes."],
      "slurm.sluice.dev/bb": ["", "A pod cannot have --bb: it has Slurm read files or run directives outside the pod."],
      "slurm.sluice.dev/bbf": ["", "A pod cannot have --bbf: it has Slurm read files or run directives outside the pod."],
      "slurm.sluice.dev/begin": ["(?i)^([a-z0-9][-a-z0-9:+/. ]*)$", "Its value is not valid. Give a time, such as 16:00, now+1hour or 2030-01-31T08:00."],
      "slurm.sluice.dev/chdir": ["", "A pod cannot have --chdir: the job starts in its spool; use the container's workingDir."],
      "slurm.sluice.dev/cluster-constraint": ["", "A pod cannot have --cluster-constraint: a bridge follows one cluster; select its Node."],
      "slurm.sluice.dev/clusters": ["", "A pod cannot have --clusters: a bridge follows one cluster; select its Node."],
      "slurm.sluice.dev/comment": ["(?i)^([^\\x00-\\x1f\\x7f]+)$", "Its value is not valid. Give one line of text."],
      "slurm.sluice.dev/constraint": ["(?i)^([-a-z0-9_.,:=+@/&|*()\\[\\]]+)$", "Its value is not valid. Give features, joined by & or |."],
      "slurm.sluice.dev/container": ["", "A pod cannot have --container: the runner starts the containers; use the container's image."],
      "slurm.sluice.dev/container-id": ["", "A pod cannot have --container-id: the runner starts the containers; use the container's image."],
      "slurm.sluice.dev/context": ["", "A pod cannot have --context: it has Slurm read files or run directives outside the pod."],
      "slurm.sluice.dev/contiguous": ["(?i)^(|true|false)$", "Its value is not valid. Give true or false."],
      "slurm.sluice.dev/core-spec": ["(?i)^([0-9]{1,9})$", "Its value is not valid. Give a whole number."],
      "slurm.sluice.dev/cores-per-socket": ["(?i)^(0*[1-9][0-9]{0,8})$", "Its value is not valid. Give a whole number above zero."],
      "slurm.sluice.dev/cpu-freq": ["(?i)^([!-~]+)$", "Its value is not valid. Give one word."],
      "slurm.sluice.dev/cpus-per-gpu": ["(?i)^(0*[1-9][0-9]{0,8})$", "Its value is not valid. Give a whole number above zero."],
      "slurm.sluice.dev/cpus-per-task": ["(?i)^(0*[1-9][0-9]{0,8})$", "Its value is not valid. Give a whole number above zero."],
      "slurm.sluice.dev/deadline": ["(?i)^([a-z0-9][-a-z0-9:+/. ]*)$", "Its value is not valid. Give a time, such as 16:00, now+1hour or 2030-01-31T08:00."],
      "slurm.sluice.dev/delay-boot": ["(?i)^(-1|infinite|unlimited|[0-9]{1,9}-|([0-9]{1,9}-)?[0-9]{1,9}(:[0-9]{1,9}){0,2})$", "Its value is not valid. Give MINUTES, HH:MM:SS, DAYS-HH:MM:SS or UNLIMITED."],
      "slurm.sluice.dev/dependency": ["(?i)^([!-~]+)$", "Its value is not valid. Give one word."],
      "slurm.sluice.dev/distribution": ["", "A pod cannot have --distribution: it is for job steps; give it to srun."],
      "slurm.sluice.dev/error": ["", "A pod cannot have --error: output goes to the pod's log; use kubectl logs."],
      "slurm.sluice.dev/exclude": ["(?i)^([-a-z0-9_.,\\[\\]]+)$", "Its value is not valid. Give node names, such as n[01-04]."],
      "slurm.sluice.dev/exclusive": ["(?i)^(|true|false|user|mcs|topo)$", "Its value is not valid. Give true, false, user, mcs or topo."],
      "slurm.sluice.dev/export": ["", "A pod cannot have --export: the runner needs its own environment; use the container's env."],
      "slurm.sluice.dev/export-file": ["", "A pod cannot have --export-file: the runner needs its own environment; use the container's env."],
      "slurm.sluice.dev/extra": ["(?i)^([^\\x00-\\x1f\\x7f]+)$", "Its value is not valid. Give one line of text."],
      "slurm.sluice.dev/extra-node-info": ["(?i)^([0-9*]+(:[0-9*]+){0,2})$", "Its value is not valid. Give SOCKETS[:CORES[:THREADS]]."],
      "slurm.sluice.dev/get-user-env": ["", "A pod cannot have --get-user-env: the runner needs its own environment; use the container's env."],
      "slurm.sluice.dev/gid": ["", "A pod cannot have --gid: the admin chooses the account that a namespace runs as."],
      "slurm.sluice.dev/gpu-bind": ["", "A pod cannot have --gpu-bind: it is for job steps; give it to srun."],
      "slurm.sluice.dev/gpu-freq": ["(?i)^([!-~]+)$", "Its value is not valid. Give one word."],
      "slurm.sluice.dev/gpus": ["(?i)^(([a-z0-9_][-a-z0-9_.+]*:)?[0-9]{1,9}(,([a-z0-9_][-a-z0-9_.+]*:)?[0-9]{1,9})*)$", "Its value is not valid. Give [TYPE:]COUNT."],
      "slurm.sluice.dev/gpus-per-node": ["(?i)^(([a-z0-9_][-a-z0-9_.+]*:)?[0-9]{1,9}(,([a-z0-9_][-a-z0-9_.+]*:)?[0-9]{1,9})*)$", "Its value is not valid. Give [TYPE:]COUNT."],
      "slurm.sluice.dev/gpus-per-socket": ["(?i)^(([a-z0-9_][-a-z0-9_.+]*:)?[0-9]{1,9}(,([a-z0-9_][-a-z0-9_.+]*:)?[0-9]{1,9})*)$", "Its value is not valid. Give [TYPE:]COUNT."],
      "slurm.sluice.dev/gpus-per-task": ["(?i)^(([a-z0-9_][-a-z0-9_.+]*:)?[0-9]{1,9}(,([a-z0-9_][-a-z0-9_.+]*:)?[0-9]{1,9})*)$", "Its value is not valid. Give [TYPE:]COUNT."],
      "slurm.sluice.dev/gres": ["(?i)^((gres[:/])?[a-z0-9_][-a-z0-9_.+]*(:[a-z0-9_][-a-z0-9_.+]*){0,3}(,(gres[:/])?[a-z0-9_][-a-z0-9_.+]*(:[a-z0-9_][-a-z0-9_.+]*){0,3})*)$", "Its value is not valid. Give NAME[:TYPE][:COUNT], with commas."],
      "slurm.sluice.dev/gres-flags": ["(?i)^((enforce-binding|disable-binding|one-task-per-sharing|multiple-tasks-per-sharing)(,(enforce-binding|disable-binding|one-task-per-sharing|multiple-tasks-per-sharing))*)$", "Its value is not valid. Give some of enforce-binding, disable-binding, one-task-per-sharing, multiple-tasks-per-sharing, with commas."],
      "slurm.sluice.dev/help": ["", "A pod cannot have --help: sbatch must submit and return."],
      "slurm.sluice.dev/hint": ["(?i)^((compute_bound|memory_bound|multithread|nomultithread)(,(compute_bound|memory_bound|multithread|nomultithread))*)$", "Its value is not valid. Give some of compute_bound, memory_bound, multithread, nomultithread, with commas."],
      "slurm.sluice.dev/hold": ["(?i)^(|true|false)$", "Its value is not valid. Give true or false."],
      "slurm.sluice.dev/ignore-pbs": ["", "A pod cannot have --ignore-pbs: it only changes how sbatch itself behaves."],
      "slurm.sluice.dev/input": ["", "A pod cannot have --input: a job reads no input; redirect it in the container's command."],
      "slurm.sluice.dev/job-name": ["", "A pod cannot have --job-name: Sluice finds a pod's job by its name, pod-UID."],
      "slurm.sluice.dev/kill-on-invalid-dep": ["(?i)^(yes|no)$", "Its value is not valid. Give one of yes, no."],
      "slurm.sluice.dev/licenses": ["(?i)^([!-~]+)$", "Its value is not valid. Give one word."],
      "slurm.sluice.dev/mail-type": ["(?i)^((NONE|BEGIN|END|FAIL|REQUEUE|ALL|INVALID_DEPEND|STAGE_OUT|TIME_LIMIT|TIME_LIMIT_90|TIME_LIMIT_80|TIME_LIMIT_50|ARRAY_TASKS)(,(NONE|BEGIN|END|FAIL|REQUEUE|ALL|INVALID_DEPEND|STAGE_OUT|TIME_LIMIT|TIME_LIMIT_90|TIME_LIMIT_80|TIME_LIMIT_50|ARRAY_TASKS))*)$", "Its value is not valid. Give some of NONE, BEGIN, END, FAIL, REQUEUE, ALL, INVALID_DEPEND, STAGE_OUT, TIME_LIMIT, TIME_LIMIT_90, TIME_LIMIT_80, TIME_LIMIT_50, ARRAY_TASKS, with commas."],
      "slurm.sluice.dev/mail-user": ["(?i)^([!-~]+)$", "Its value is not valid. Give one word."],
      "slurm.sluice.dev/mcs-label": ["(?i)^([^\\x00-\\x20\\x7f,]+)$", "Its value is not valid. Give a name."],
      "slurm.sluice.dev/mem": ["(?i)^([0-9]{1,12}([kmgt]b?)?)$", "Its value is not valid. Give a whole number with K, M, G or T, such as 1500M."],
      "slurm.sluice.dev/mem-bind": ["", "A pod cannot have --mem-bind: it is for job steps; give it to srun."],
      "slurm.sluice.dev/mem-per-cpu": ["(?i)^([0-9]{1,12}([kmgt]b?)?)$", "Its value is not valid. Give a whole number with K, M, G or T, such as 1500M."],
      "slurm.sluice.dev/mem-per-gpu": ["(?i)^([0-9]{1,12}([kmgt]b?)?)$", "Its value is not valid. Give a whole number with K, M, G or T, such as 1500M."],
      "slurm.sluice.dev/mincpus": ["(?i)^(0*[1-9][0-9]{0,8})$", "Its value is not valid. Give a whole number above zero."],
      "slurm.sluice.dev/network": ["(?i)^([!-~]+)$", "Its value is not valid. Give one word."],
      "slurm.sluice.dev/nice": ["(?i)^(|true|false|[-+]?[0-9]{1,9})$", "Its value is not valid. Give a whole number."],
      "slurm.sluice.dev/no-kill": ["", "A pod cannot have --no-kill: Sluice picks the nodes."],
      "slurm.sluice.dev/no-requeue": ["", "A pod cannot have --no-requeue: a pod's job is never requeued."],
      "slurm.sluice.dev/nodefile": ["", "A pod cannot have --nodefile: it has Slurm read files or run directives outside the pod."],
      "slurm.sluice.dev/nodelist": ["(?i)^([-a-z0-9_.,\\[\\]]+)$", "Its value is not valid. Give node names, such as n[01-04]."],
      "slurm.sluice.dev/nodes": ["(?i)^(0*1(-0*1)?)$", "Its value is not valid. Give 1, as a pod runs on one node; for more, use a gang."],
      "slurm.sluice.dev/ntasks": ["(?i)^(0*[1-9][0-9]{0,8})$", "Its value is not valid. Give a whole number above zero."],
      "slurm.sluice.dev/ntasks-per-core": ["(?i)^(0*[1-9][0-9]{0,8})$", "Its value is not valid. Give a whole number above zero."],
      "slurm.sluice.dev/ntasks-per-gpu": ["(?i)^(0*[1-9][0-9]{0,8})$", "Its value is not valid. Give a whole number above zero."],
      "slurm.sluice.dev/ntasks-per-node": ["(?i)^(0*[1-9][0-9]{0,8})$", "Its value is not valid. Give a whole number above zero."],
      "slurm.sluice.dev/ntasks-per-socket": ["(?i)^(0*[1-9][0-9]{0,8})$", "Its value is not valid. Give a whole number above zero."],
      "slurm.sluice.dev/ntasks-per-tres": ["", "A pod cannot have --ntasks-per-tres: it is for job steps; give it to srun."],
      "slurm.sluice.dev/oom-kill-step": ["", "A pod cannot have --oom-kill-step: it is for job steps; give it to srun."],
      "slurm.sluice.dev/open-mode": ["", "A pod cannot have --open-mode: output goes to the pod's log; use kubectl logs."],
      "slurm.sluice.dev/output": ["", "A pod cannot have --output: output goes to the pod's log; use kubectl logs."],
      "slurm.sluice.dev/overcommit": ["(?i)^(|true|false)$", "Its value is not valid. Give true or false."],
      "slurm.sluice.dev/oversubscribe": ["(?i)^(|true|false)$", "Its value is not valid. Give true or false."],
      "slurm.sluice.dev/parsable": ["", "A pod cannot have --parsable: it only changes how sbatch itself behaves."],
      "slurm.sluice.dev/partition": ["(?i)^([^\\x00-\\x20\\x7f,]+(,[^\\x00-\\x20\\x7f,]+)*)$", "Its value is not valid. Give names, with commas."],
      "slurm.sluice.dev/prefer": ["(?i)^([-a-z0-9_.,:=+@/&|*()\\[\\]]+)$", "Its value is not valid. Give features, joined by & or |."],
      "slurm.sluice.dev/priority": ["(?i)^(top|[0-9]{1,9})$", "Its value is not valid. Give a whole number, or TOP."],
      "slurm.sluice.dev/profile": ["(?i)^((all|none|energy|task|lustre|network)(,(all|none|energy|task|lustre|network))*)$", "Its value is not valid. Give some of all, none, energy, task, lustre, network, with commas."],
      "slurm.sluice.dev/propagate": ["", "A pod cannot have --propagate: the runner needs its own environment; use the container's env."],
      "slurm.sluice.dev/qos": ["(?i)^([^\\x00-\\x20\\x7f,]+)$", "Its value is not valid. Give a name."],
      "slurm.sluice.dev/quiet": ["", "A pod cannot have --quiet: it only changes how sbatch itself behaves."],
      "slurm.sluice.dev/reboot": ["(?i)^(|true|false)$", "Its value is not valid. Give true or false."],
      "slurm.sluice.dev/requeue": ["", "A pod cannot have --requeue: a second run would break the pod's status; use a Job's backoffLimit."],
      "slurm.sluice.dev/reservation": ["(?i)^([^\\x00-\\x20\\x7f,]+(,[^\\x00-\\x20\\x7f,]+)*)$", "Its value is not valid. Give names, with commas."],
      "slurm.sluice.dev/resv-ports": ["", "A pod cannot have --resv-ports: it is for job steps; give it to srun."],
      "slurm.sluice.dev/segment": ["", "A pod cannot have --segment: Sluice picks the nodes."],
      "slurm.sluice.dev/signal": ["", "A pod cannot have --signal: it would end the runner; use activeDeadlineSeconds and a preStop hook."],
      "slurm.sluice.dev/sockets-per-node": ["(?i)^(0*[1-9][0-9]{0,8})$", "Its value is not valid. Give a whole number above zero."],
      "slurm.sluice.dev/spread-job": ["", "A pod cannot have --spread-job: Sluice picks the nodes."],
      "slurm.sluice.dev/stepmgr": ["", "A pod cannot have --stepmgr: it is for job steps; give it to srun."],
      "slurm.sluice.dev/switches": ["(?i)^([!-~]+)$", "Its value is not valid. Give one word."],
      "slurm.sluice.dev/test-only": ["", "A pod cannot have --test-only: sbatch must submit and return."],
      "slurm.sluice.dev/thread-spec": ["(?i)^([0-9]{1,9})$", "Its value is not valid. Give a whole number."],
      "slurm.sluice.dev/threads-per-core": ["(?i)^(0*[1-9][0-9]{0,8})$", "Its value is not valid. Give a whole number above zero."],
      "slurm.sluice.dev/time": ["(?i)^(-1|infinite|unlimited|[0-9]{1,9}-|([0-9]{1,9}-)?[0-9]{1,9}(:[0-9]{1,9}){0,2})$", "Its value is not valid. Give MINUTES, HH:MM:SS, DAYS-HH:MM:SS or UNLIMITED."],
      "slurm.sluice.dev/time-min": ["(?i)^(-1|infinite|unlimited|[0-9]{1,9}-|([0-9]{1,9}-)?[0-9]{1,9}(:[0-9]{1,9}){0,2})$", "Its value is not valid. Give MINUTES, HH:MM:SS, DAYS-HH:MM:SS or UNLIMITED."],
      "slurm.sluice.dev/tmp": ["(?i)^([0-9]{1,12}([kmgt]b?)?)$", "Its value is not valid. Give a whole number with K, M, G or T, such as 1500M."],
      "slurm.sluice.dev/tres-bind": ["", "A pod cannot have --tres-bind: it is for job steps; give it to srun."],
      "slurm.sluice.dev/tres-per-task": ["(?i)^([!-~]+)$", "Its value is not valid. Give one word."],
      "slurm.sluice.dev/uid": ["", "A pod cannot have --uid: the admin chooses the account that a namespace runs as."],
      "slurm.sluice.dev/usage": ["", "A pod cannot have --usage: sbatch must submit and return."],
      "slurm.sluice.dev/use-min-nodes": ["", "A pod cannot have --use-min-nodes: Sluice picks the nodes."],
      "slurm.sluice.dev/verbose": ["", "A pod cannot have --verbose: it only changes how sbatch itself behaves."],
      "slurm.sluice.dev/version": ["", "A pod cannot have --version: sbatch must submit and return."],
      "slurm.sluice.dev/wait": ["", "A pod cannot have --wait: sbatch must submit and return."],
      "slurm.sluice.dev/wait-all-nodes": ["", "A pod cannot have --wait-all-nodes: Sluice picks the nodes."],
      "slurm.sluice.dev/wckey": ["(?i)^([^\\x00-\\x20\\x7f,]+)$", "Its value is not valid. Give a name."],
      "slurm.sluice.dev/wrap": ["", "A pod cannot have --wrap: the job must run Sluice's runner; use the container's command."],
      "sluice.dev/gang": ["(?i)^(true|false)$", "Its value is not valid. Give one of true, false."],
      "sluice.dev/mpi": ["(?i)^(none|pmi2|pmix)$", "Its value is not valid. Give one of none, pmi2, pmix."],
      "slurmjob.slinky.slurm.net/account": ["(?i)^([^\\x00-\\x20\\x7f,]+)$", "Its value is not valid. Give a name."],
      "slurmjob.slinky.slurm.net/exclusive": ["(?i)^([^\\x00]*)$", "Its value is not valid. Give text of at most 1024 characters."],
      "slurmjob.slinky.slurm.net/gres": ["(?i)^([!-~]+)$", "Its value is not valid. Give gres/NAME[:TYPE]=COUNT."],
      "slurmjob.slinky.slurm.net/job-name": ["(?i)^([^\\x00]*)$", "Its value is not valid. Give text of at most 1024 characters."],
      "slurmjob.slinky.slurm.net/licenses": ["(?i)^([!-~]+)$", "Its value is not valid. Give one word."],
      "slurmjob.slinky.slurm.net/partition": ["(?i)^([^\\x00-\\x20\\x7f,]+(,[^\\x00-\\x20\\x7f,]+)*)$", "Its value is not valid. Give names, with commas."],
      "slurmjob.slinky.slurm.net/priority": ["(?i)^(top|[0-9]{1,9})$", "Its value is not valid. Give a whole number, or TOP."],
      "slurmjob.slinky.slurm.net/qos": ["(?i)^([^\\x00-\\x20\\x7f,]+)$", "Its value is not valid. Give a name."],
      "slurmjob.slinky.slurm.net/reservation": ["(?i)^([^\\x00-\\x20\\x7f,]+(,[^\\x00-\\x20\\x7f,]+)*)$", "Its value is not valid. Give names, with commas."],
      "slurmjob.slinky.slurm.net/wckey": ["(?i)^([^\\x00-\\x20\\x7f,]+)$", "Its value is not valid. Give a name."],
      "slurmjob.slinky.slurm.net/constraints": ["(?i)^([-a-z0-9_.,:=+@/&|*()\\[\\]]+)$", "Its value is not valid. Give features, joined by & or |."],
      "slurmjob.slinky.slurm.net/cpu-per-task": ["(?i)^([0-9]{1,18}(\\.[0-9]{1,9})?(?-i:[mkMGT]|[KMGT]i)?)$", "Its value is not valid. Give a quantity, such as 2 or 4Gi."],
      "slurmjob.slinky.slurm.net/mem-per-node": ["(?i)^([0-9]{1,18}(\\.[0-9]{1,9})?(?-i:[mkMGT]|[KMGT]i)?)$", "Its value is not valid. Give a quantity, such as 2 or 4Gi."],
      "slurmjob.slinky.slurm.net/min-nodes": ["(?i)^(0*1(-0*1)?)$", "Its value is not valid. Give 1, as a pod runs on one node; for more, use a gang."],
      "slurmjob.slinky.slurm.net/max-nodes": ["(?i)^(0*1(-0*1)?)$", "Its value is not valid. Give 1, as a pod runs on one node; for more, use a gang."],
      "slurmjob.slinky.slurm.net/timelimit": ["(?i)^([0-9]{1,9})$", "Its value is not valid. Give whole minutes."],
      "slurmjob.slinky.slurm.net/user-id": ["", "A pod cannot have --uid: the admin chooses the account that a namespace runs as."],
      "slurmjob.slinky.slurm.net/group-id": ["", "A pod cannot have --gid: the admin chooses the account that a namespace runs as."],
      "slurm-job.vk.io/flags": ["(?i)^([^\\x00]*)$", "Its value is not valid. Give text of at most 1024 characters."],
      "slurm-job.vk.io/flavor": ["(?i)^([^\\x00-\\x20\\x7f,]+)$", "Its value is not valid. Give a name."],
      "slurm-job.vk.io/singularity-options": ["(?i)^([^\\x00]*)$", "Its value is not valid. Give text of at most 1024 characters."],
      "slurm-job.vk.io/singularity-commands": ["(?i)^([^\\x00]*)$", "Its value is not valid. Give text of at most 1024 characters."],
      "slurm-job.vk.io/enroot-options": ["(?i)^([^\\x00]*)$", "Its value is not valid. Give text of at most 1024 characters."],
      "slurm-job.vk.io/mpi-flags": ["(?i)^([^\\x00]*)$", "Its value is not valid. Give text of at most 1024 characters."],
      "slurm-job.vk.io/pre-exec": ["", "Sluice does not support it: use an init container, or the annotation sluice.dev/modules."],
      "slurm-job.vk.io/image-root": ["", "Sluice does not support it: give each image's full name, or the absolute path of its SIF file."],
      "slurm-job.vk.io/singularity-mounts": ["", "Sluice does not support it: use a hostPath volume."],
      "slurm-job.vk.io/enroot-mounts": ["", "Sluice does not support it: use a hostPath volume."]
      }
  - name: prefixes
    expression: |-
      'slurm' in [dyn(object).?spec.?runtimeClassName.orValue(''), dyn(object).?spec.?template.?spec.?runtimeClassName.orValue(''), dyn(object).?spec.?jobTemplate.?spec.?template.?spec.?runtimeClassName.orValue('')]
      ? ["slurm.sluice.dev/", "sluice.dev/gang", "sluice.dev/mpi", "slurmjob.slinky.slurm.net/", "slurm-job.vk.io/"] : ["slurm.sluice.dev/", "sluice.dev/gang", "sluice.dev/mpi"]
  - name: old
    expression: |-
      oldObject == null ? [] : [dyn(oldObject).?metadata.?annotations.orValue({}),
      dyn(oldObject).?spec.?template.?metadata.?annotations.orValue({}),
      dyn(oldObject).?spec.?jobTemplate.?metadata.?annotations.orValue({}),
      dyn(oldObject).?spec.?jobTemplate.?spec.?template.?metadata.?annotations.orValue({})]
  - name: found
    expression: |-
      [dyn(object).?metadata.?annotations.orValue({}),
      dyn(object).?spec.?template.?metadata.?annotations.orValue({}),
      dyn(object).?spec.?jobTemplate.?metadata.?annotations.orValue({}),
      dyn(object).?spec.?jobTemplate.?spec.?template.?metadata.?annotations.orValue({})].map(m, m.filter(k,
      !('sluice.dev/script' in m) &&
      variables.prefixes.exists(p, k.startsWith(p)) &&
      !variables.old.exists(o, k in o && o[k] == m[k]) &&
      !(k.lowerAscii() in variables.rules && variables.rules[k.lowerAscii()][0] != '' &&
      size(m[k].trim()) <= 1024 &&
      m[k].trim().matches(variables.rules[k.lowerAscii()][0]))))
  - name: mistakes
    expression: variables.found[0] + variables.found[1] + variables.found[2] + variables.found[3]
  - name: key
    expression: variables.mistakes[0].lowerAscii()
  - name: prefix
    expression: variables.key.split('/')[0] + '/'
  - name: word
    expression: variables.key.split('/')[1]
  - name: names
    expression: variables.rules.map(k, k.startsWith(variables.prefix), k.split('/')[1])
  - name: places
    expression: '[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20]'
  - name: likeness
    expression: |-
      variables.names.map(n, (size(variables.places.filter(i, i <= size(n) &&
      ('^' + variables.word + '$').contains(('^' + n + '$').substring(i, i + 2)))) +
      size(n.split('').filter(c, variables.word.contains(c))))
      * 1000 / (size(n) + size(variables.word)))
  - name: nearest
    expression: |-
      variables.prefix +
      variables.names[variables.likeness.indexOf(variables.likeness.max())]
  validations:
  - expression: size(variables.mistakes) == 0
    messageExpression: |-
      'Annotation ' + variables.mistakes[0] + ': ' + (
      variables.key in variables.rules ? variables.rules[variables.key][1] :
      'There is no such annotation. Did you mean ' + variables.nearest + '?')
    message: An sbatch annotation is mistaken. Run sluice explain on the file.
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: sbatch-annotations.sluice.dev
kind: ValidatingAdmissionPolicyBinding
spec:
  policyName: sbatch-annotations.sluice.dev
  validationActions:
  - Deny
