"""A round's selection with people's verdicts laid over it."""
