"""Off-policy evaluation from logged episodes."""
