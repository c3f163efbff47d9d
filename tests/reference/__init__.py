"""Slow, obvious twins of the package's functions. They share no code with it."""
