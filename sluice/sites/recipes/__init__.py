"""Turns RADL and TOSCA recipes into manifests. See docs/importing.md."""
