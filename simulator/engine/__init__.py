"""The compiled event loop. It allocates nothing: all its state is in the arrays of a World."""
