# Twelve cloud, edge and IoT nodes, kept busy by tasks of dependent pods.
cluster_nodes_cloud: 4
cluster_nodes_edge: 4
cluster_nodes_iot: 4

workload_tasks: 100
workload_pods_number_dist: {type: pareto, alpha: 2, min: 2, max: 12}
workload_pods_cpu_dist: {type: normal, mean: 1000, stdev: 1200, min: 200, max: 6000, round: -2}
workload_pods_mem_dist: {type: normal, mean: 2000, stdev: 2500, min: 200, max: 12000, round: -2}
workload_pods_interarrival_dist: {type: exponential, mean: 3, round: 1}
workload_pods_duration_dist: {type: poisson, mean: 60}

# For `sluice sim train`.
scheduler_reward_type: Coop_LB_reward
scheduler_daro_features: [cpu, mem, load]
