"""`Detections`, and the public calls that take or return it."""
