"""What the engine knows of a shape: the axis-aligned box around it, and its overlaps."""
