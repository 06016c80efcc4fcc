"""Learners for a fixed dataset."""
