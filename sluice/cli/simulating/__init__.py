"""`sluice sim` and `sluice plan`. What needs the simulator is imported only when they run."""
