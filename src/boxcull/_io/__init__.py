"""`read` and `write`. Each format in `formats` turns its files into a `Table`, and back."""
