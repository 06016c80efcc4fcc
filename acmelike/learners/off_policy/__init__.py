"""Learners that act and learn from a replay buffer."""
