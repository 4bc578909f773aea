"""An admin's workstation on the lab's network, from which to start with nothing, as at a site."""
