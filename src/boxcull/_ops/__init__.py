"""The public calls on arrays. Each checks, normalizes, dispatches to a backend, and wraps."""
