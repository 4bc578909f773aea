"""Each module reads one aspect of a machine, and changes nothing."""
