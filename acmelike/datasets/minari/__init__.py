"""Reading and writing Minari's datasets."""
