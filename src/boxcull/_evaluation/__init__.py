"""Judges detections against the truth, searches for better settings, and shows the results."""
