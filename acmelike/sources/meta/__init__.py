"""Populations of agents, from which an update rule is meta-learned."""
