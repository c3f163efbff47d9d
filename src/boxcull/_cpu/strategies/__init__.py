"""Ways to find the boxes that a box may suppress. They differ in speed and never in the answer.

- `scan`: hard NMS against every box kept so far. Quickest while those are few.
- `grid`: hard NMS against the kept boxes of like size and place. Constant work per box.
- `sweep`: Soft-NMS; each pick meets every box that is left.
- `tree`: hard or Soft-NMS; each pick sweeps only the leaves that it reaches.
- `matrix`: Matrix NMS, on `neighbours`, which fusing and merging use too.
"""
