"""Checks every link of an installation, changing nothing, and says how to mend each."""
