#!/bin/sh
# slurmd registers only when it starts, and slurmctld may take 5 s to save what it has learnt.
# So a node is safe once it has been admitted, and is seen twice with more than that in between.
name=$(sed -n 's/.*-Z -N \([^ ]*\) .*/\1/p' /etc/sluice/slurm/slurmd.env)
seen=0
while [ $seen -lt 2 ]; do
  sleep 7
  case $(scontrol show node "$name" 2>&1) in
    *"Node $name not found"*) exec systemctl --no-block try-restart slurmd ;;
    # Slurm goes on showing the reason of a drain that has ended.
    *DRAIN*Reason=sluice:joining* | *DRAIN*Reason=sluice:removed*) seen=0 ;;
    *NodeName=*) seen=$((seen + 1)) ;;
    *) seen=0 ;;
  esac
done
