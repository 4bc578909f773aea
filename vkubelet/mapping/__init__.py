"""From a manifest to sbatch options, and from a script to a manifest."""
