"""The public calls on arrays. Each checks, normalises, dispatches to a backend, and wraps."""
