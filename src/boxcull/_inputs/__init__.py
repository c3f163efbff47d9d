"""Checks what callers pass in and turns it into plain arrays and numbers."""
