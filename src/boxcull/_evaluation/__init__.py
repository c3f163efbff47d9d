"""Scores detections against the ground truth, searches for better settings, and reports both."""
