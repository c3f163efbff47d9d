"""boxcull inside other libraries: one file for each, and the table in `api.py`."""
