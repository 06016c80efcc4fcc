"""Meta-learners of update rules, and agents that learn by one."""
