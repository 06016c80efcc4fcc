"""Policy-gradient learners, with and without a cost limit."""
