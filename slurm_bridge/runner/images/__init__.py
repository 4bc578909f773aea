"""Images: from a registry, into a cache on the shared file system, and from there into containers.

`pulling` streams each of an image's `layers` into one file, and `merging` makes one tree of their
entries. Nothing is unpacked: `serving` shows that tree as a file system, and reads each file from
its place in its layer. `caches` finds what is there, and `pruning` removes what is unused.
"""
