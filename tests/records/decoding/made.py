"""Heads made from known objects, in every layout and for every task."""

import dataclasses

import numpy as np

EVERY_KIND = [
    *((layout, "detect") for layout in ("yolox", "yolox_decoded")),
    *(("v5", task) for task in ("detect", "segment", "pose")),
    *((layout, t) for layout in ("v8", "end2end") for t in ("detect", "segment", "pose", "obb")),
]


def make_head(layout, input_hw, boxes, probabilities, rng, extras=None, background=False):
    """One image's head, with each cxcywh box, its class scores and extras at a random anchor.

    The other anchors hold zeros or, with `background`, what a trained network puts there.
    """
    extras = np.zeros((len(boxes), 0)) if extras is None else extras
    cells = [
        (x, y, stride)
        for stride in (8, 16, 32)
        for y in range(input_hw[0] // stride)
        for x in range(input_hw[1] // stride)
    ]
    cells = np.array(cells * (3 if layout == "v5" else 1))
    count, classes = len(cells), probabilities.shape[1]
    centred = np.hstack(
        [cells[:, :2] + rng.normal(0.3, 0.5, (count, 2)), rng.uniform(1, 4, (count, 2))]
    )
    centred *= cells[:, 2:] * background
    scores = rng.random((count, classes)) ** 4 * 1e-3 * background
    ends = rng.normal(size=(count, extras.shape[1])) * background
    if background and len(extras):
        ends = extras[rng.integers(len(extras), size=count)]
    at = np.sort(rng.choice(count, len(boxes), replace=False))
    centred[at], scores[at], ends[at] = boxes, probabilities, extras

    if layout == "end2end":
        best = np.argsort(-scores.max(axis=1), kind="stable")[:100]
        if extras.shape[1] != 1:  # Oriented boxes stay as they are.
            centred = np.hstack(
                [centred[:, :2] - centred[:, 2:] / 2, centred[:, :2] + centred[:, 2:] / 2]
            )
        rows = np.column_stack([centred, scores.max(axis=1), scores.argmax(axis=1), ends])
        return rows[best].astype(np.float32)
    if layout == "v8":
        return np.hstack([centred, scores, ends]).T.astype(np.float32, order="C")
    objectness = scores.max(axis=1, keepdims=True) ** 0.5
    if background:
        objectness = np.minimum(objectness, 2 * objectness**2)
    if layout == "yolox":
        rows = slice(None) if background else at
        centred[rows] /= cells[rows, 2:]
        centred[rows] = np.hstack([centred[rows, :2] - cells[rows, :2], np.log(centred[rows, 2:])])
    conditional = scores / np.maximum(objectness, 1e-30)
    return np.hstack([centred, objectness, conditional, ends]).astype(np.float32)


@dataclasses.dataclass
class Scene:
    """Five objects side by side, by falling score, and the outputs that show them."""

    layout: str
    task: str
    classes: int = 3
    input_hw: tuple = (128, 160)
    keypoint_shape: tuple = (17, 3)
    background: bool = True
    seed: int = 0

    def __post_init__(self):
        rng, (height, width) = np.random.default_rng(self.seed), self.input_hw
        centres = np.column_stack(
            [np.arange(0.1, 1, 0.2) * width, rng.uniform(0.3, 0.7, 5) * height]
        )
        sizes = rng.uniform(0.1, 0.19, (5, 2)) * (width, 2 * height)
        self.scores, self.labels = np.linspace(0.9, 0.5, 5), np.arange(5) * 37 % self.classes
        self.boxes = np.hstack([centres - sizes / 2, centres + sizes / 2])
        points, each = self.keypoint_shape
        self.keypoints = rng.random((5, points, each))
        self.keypoints[..., :2] = self.keypoints[..., :2] * sizes[:, None] + self.boxes[:, None, :2]
        self.extras = {
            "detect": np.zeros((5, 0)),
            "obb": np.array([[-0.4], [0.3], [-0.2], [1.2], [-0.7]]),
            "pose": self.keypoints.reshape(5, -1),
            "segment": rng.normal(size=(5, 32)),
        }[self.task]
        centred = np.hstack([centres, sizes])
        if self.task == "obb":
            self.boxes = np.hstack([centred, self.extras])
        probabilities = np.eye(self.classes)[self.labels] * self.scores[:, None]
        parts = centred, probabilities, rng, self.extras, self.background
        self.raw = [make_head(self.layout, self.input_hw, *parts)[None]]
        if self.task == "segment":
            noise = rng.normal(size=(1, 32, height // 4, width // 4))
            self.raw.append((noise.cumsum(axis=2).cumsum(axis=3) / 20).astype(np.float32))

    def normalized(self):
        head, (height, width) = self.raw[0].copy(), self.input_hw
        rows = head[0].T if self.layout == "v8" else head[0]
        rows[:, :4] /= width, height, width, height
        if self.task == "pose":
            unit = np.tile([width, height, 1][: self.keypoint_shape[1]], self.keypoint_shape[0])
            rows[:, -len(unit) :] /= unit
        return [head, *self.raw[1:]]

    def check(self, found, atol=1e-3):
        assert found.labels.tolist() == self.labels.tolist()
        assert found.box_format == ("rotated_rad" if self.task == "obb" else "xyxy")
        np.testing.assert_allclose(found.boxes, self.boxes, atol=atol)
        np.testing.assert_allclose(found.scores, self.scores, atol=atol / 100)
        assert (found.masks is not None) == (self.task == "segment")
        assert (found.keypoints is not None) == (self.task == "pose")
        if self.task == "pose":
            np.testing.assert_allclose(found.keypoints, self.keypoints, atol=atol)
