"""`sluice sim` and `sluice plan`. The modules named `work` are imported only when they run."""
