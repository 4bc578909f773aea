"""The agent's actions on a lent machine.

A borrower's account is written into the claim's journal, so the usual cleaning removes it.
"""
