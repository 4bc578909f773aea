"""The gRPC server that runs beside slurmctld."""
