"""From the raw output of a network to `Detections`."""
