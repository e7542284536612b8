"""Finding the runs that can move, and running them."""
