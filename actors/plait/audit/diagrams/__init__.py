"""A graph's shape as a picture."""
