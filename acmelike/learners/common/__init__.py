"""Batches, advantages and critics that several families share."""
