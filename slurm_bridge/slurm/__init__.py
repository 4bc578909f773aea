"""All that the bridge knows of Slurm.

`interface` says what the server needs, and each of the `backends` provides it. A failure is a
Refusal, which would happen again, or something that passes.
"""
