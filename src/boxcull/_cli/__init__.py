"""The `boxcull` command."""
