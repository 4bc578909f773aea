"""Programs that are sent to a login node as text. Each stands alone, on the standard library."""
