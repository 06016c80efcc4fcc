"""Searches a recipe's settings with Optuna, and confirms the winner on fresh seeds."""
