# A busy Slurm cluster: mostly small jobs, and a few wide ones that others can be backfilled around.
cluster_files: name=hpc,count=16,cpu=64,memory=256Gi,idle_watts=140,busy_watts=520

workload_side: slurm
workload_tasks: 2000
workload_day_to_night_ratio: 3
workload_pods_nodes_dist: {type: pareto, alpha: 1.2, min: 1, max: 16}
workload_pods_cpu_dist: {type: fixed, value: 64000}
workload_pods_interarrival_dist: {type: exponential, mean: 750}
workload_pods_duration_dist: {type: exponential, mean: 3600}
