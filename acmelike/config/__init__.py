"""Reading gin files, and the only code that touches gin's private names."""
