"""From the rows and columns of a log to episodes."""
