"""A local lab of real parts: Kubernetes, Cluster API, and systemd hosts with SSH.

Each process lives in the lab's network namespaces and in a cgroup of its own, which is how it is
found and ended, also after a crash. `build` fills a cache with the programs, and the hosts are
overlays on one image from it.
"""
