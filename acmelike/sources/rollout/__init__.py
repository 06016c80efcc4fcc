"""An actor in parallel environments."""
