# Batch jobs, and pods that come by day, on one pool. Two hosts go to Kubernetes for the day.
cluster_files:
  - name=hpc,count=4,cpu=16,memory=64Gi,side=slurm,idle_watts=90,busy_watts=320
  - name=swing,count=2,cpu=16,memory=64Gi,side=slurm,idle_watts=90,busy_watts=320
  - name=web,count=2,cpu=16,memory=64Gi,side=kubernetes,idle_watts=90,busy_watts=320
cluster_energy_price: 0.25

workload_traces: jobs.csv
workload_tasks: 4000
workload_day_to_night_ratio: 6
workload_pods_interarrival_dist: {type: exponential, mean: 21}
workload_pods_duration_dist: {type: exponential, mean: 600}

hosts_events:
  - {at: 7h, action: move, hosts: swing-*, to: kubernetes}
  - {at: 19h, action: move, hosts: swing-*, to: slurm}
