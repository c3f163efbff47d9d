"""Times boxcull beside its peers: `python dev.py bench`."""
