"""What every layer may use: limits, locks, caches, signals. Nothing imports JAX."""
