"""The virtual Nodes.

`virtual` works out what they should be from what a bridge has said, and `writer` makes them so,
changing only Sluice's own fields.
"""
