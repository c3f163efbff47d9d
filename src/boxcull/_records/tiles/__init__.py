"""`merge_tiles`: detections from the tiles of a large scene."""
