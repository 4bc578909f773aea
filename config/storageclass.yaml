# Each claim gets a folder on the Slurm cluster's shared file system.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: sluice-shared
provisioner: sluice.dev/shared
# The first pod decides the cluster, and the account that owns the folder.
volumeBindingMode: WaitForFirstConsumer
