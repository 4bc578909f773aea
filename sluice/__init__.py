"""The core that all packages share, and the product around them.

`core` and `agent` are below the providers, and the other folders above. docs/architecture.md has
the order, which import-linter enforces.
"""
