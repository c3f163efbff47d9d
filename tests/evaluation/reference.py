"""PASCAL VOC's average precision, written from its development kit's description."""

import numpy as np


def inclusive_iou(a, b):
    width = min(a[2], b[2]) - max(a[0], b[0]) + 1
    height = min(a[3], b[3]) - max(a[1], b[1]) + 1
    common = max(width, 0) * max(height, 0)
    areas = [(box[2] - box[0] + 1) * (box[3] - box[1] + 1) for box in (a, b)]
    return common / (sum(areas) - common)


def voc_ap(found, truth, year, overlap=inclusive_iou, threshold=0.5):
    aps = []
    for label in np.unique(truth.labels[~truth.ignore]):
        taken, hits = set(), []
        rows = np.flatnonzero(found.labels == label)
        for row in sorted(rows, key=lambda row: (-found.scores[row], found.image_ids[row])):
            near = np.flatnonzero(
                (truth.labels == label) & (truth.image_ids == found.image_ids[row])
            )
            overlaps = [overlap(found.boxes[row], truth.boxes[other]) for other in near]
            if max(overlaps, default=0) < threshold:
                hits.append(False)
            elif not truth.ignore[best := near[np.argmax(overlaps)]]:
                hits.append(best not in taken)
                taken.add(best)
        recall = np.cumsum(hits) / ((truth.labels == label) & ~truth.ignore).sum()
        precision = np.cumsum(hits) / np.arange(1, len(hits) + 1)
        if year == 2007:
            points = [precision[recall >= at].max(initial=0) for at in np.arange(0, 1.1, 0.1)]
            aps.append(np.mean(points))
        else:
            envelope = [precision[rank:].max() for rank in range(len(hits))]
            aps.append(np.diff(recall, prepend=0) @ envelope)
    return np.mean(aps)
