"""`fuse` and `merge`: overlapping boxes are combined, where NMS would drop them."""
