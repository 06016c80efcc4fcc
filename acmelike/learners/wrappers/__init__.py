"""Learners that are made of any other learner."""
