"""A thin Kubernetes client that works on raw JSON.

The `client` makes every request. A Watch, in `watching`, lists one kind and then follows its
changes into a Cache, in `caching`. The controllers, the balancer and the dashboard all use these
two, and differ only in what they keep of each object and in what they do when a watch breaks.
"""
