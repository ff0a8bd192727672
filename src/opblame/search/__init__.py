"""Finding the nodes at fault."""
