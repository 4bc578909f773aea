"""What sbatch accepts. The bridge, the virtual kubelet and the commands all ask here."""
