"""What all readers of files share. Nothing here imports JAX."""
