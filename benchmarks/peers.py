"""Each peer's NMS, ready to time.

An adapter takes an image and a threshold and returns a call. Changes of format and dtype happen
before the call, and so cost the peer nothing. A peer that knows no labels does the same job as the
others: its call sorts the rows by label, loops, and orders the survivors by score.
"""

import functools
import itertools

import cv2
import lsnms
import numpy as np
import onnx
import onnxruntime
import powerboxes
import torch
import torchvision

torch.set_num_threads(1)
cv2.setNumThreads(1)


def xywh(boxes):
    return np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).astype(np.float64)


def label_by_label(suppress, boxes, scores, labels):
    if not np.ptp(labels):
        return lambda: suppress(boxes, scores)
    labels = labels.astype(np.int16)  # NumPy sorts these by radix.

    def call():
        order = labels.argsort(kind="stable")
        grouped_boxes, grouped_scores = boxes.take(order, axis=0), scores[order]
        cuts = [0, *(np.flatnonzero(np.diff(labels[order])) + 1).tolist(), len(order)]
        keep = np.concatenate(
            [
                order[start:stop][suppress(grouped_boxes[start:stop], grouped_scores[start:stop])]
                for start, stop in itertools.pairwise(cuts)
            ]
        )
        return keep[np.argsort(-scores[keep])]

    return call


def _torchvision(image, threshold):
    tensors = [torch.from_numpy(column) for column in image]
    return lambda: torchvision.ops.batched_nms(*tensors, threshold)


def _opencv(image, threshold):
    boxes, labels = xywh(image.boxes), image.labels.astype(np.int32)
    return lambda: cv2.dnn.NMSBoxesBatched(boxes, image.scores, labels, 0, threshold)


def _opencv_by_label(image, threshold):
    def suppress(boxes, scores):
        return cv2.dnn.NMSBoxes(boxes, scores, 0, threshold)

    return label_by_label(suppress, xywh(image.boxes), image.scores, image.labels)


def _lsnms(image, threshold):
    labels = image.labels if np.ptp(image.labels) else None
    return lambda: lsnms.nms(image.boxes, image.scores, threshold, 0.0, class_ids=labels)


def powerboxes_adapter(function):
    def prepare(image, threshold):
        def suppress(boxes, scores):
            return function(boxes, scores, threshold, 0.0)

        return label_by_label(suppress, image.boxes, image.scores.astype(float), image.labels)

    return prepare


@functools.cache
def _onnx_session():
    make, types = onnx.helper, onnx.TensorProto
    inputs = {"boxes": types.FLOAT, "scores": types.FLOAT, "most": types.INT64, "t": types.FLOAT}
    graph = make.make_graph(
        [make.make_node("NonMaxSuppression", list(inputs), ["keep"])],
        "nms",
        [make.make_tensor_value_info(name, kind, None) for name, kind in inputs.items()],
        [make.make_tensor_value_info("keep", types.INT64, None)],
    )
    model = make.make_model(graph, opset_imports=[make.make_opsetid("", 11)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def _onnx(image, threshold):
    run, settings = _onnx_session().run, {"most": np.int64([2**30]), "t": np.float32([threshold])}

    def suppress(boxes, scores):
        return run(None, {"boxes": boxes[None], "scores": scores[None, None], **settings})[0][:, 2]

    return label_by_label(suppress, *image)


R_TREES = {"lsnms": _lsnms, "powerboxes R-tree": powerboxes_adapter(powerboxes.rtree_nms)}
NMS = {
    "torchvision": _torchvision,
    "OpenCV": _opencv,
    "OpenCV by label": _opencv_by_label,
    "ONNX Runtime": _onnx,
    "powerboxes": powerboxes_adapter(powerboxes.nms),
    **R_TREES,
}


def opencv_soft_nms(image, decay):
    """Label by label. It takes whole pixels only, so give it an image with rounded boxes."""
    method = getattr(cv2.dnn, f"SOFT_NMSMETHOD_SOFTNMS_{decay.upper()}")

    def suppress(boxes, scores):
        return cv2.dnn.softNMSBoxes(boxes, scores, 0.001, 0.3, 0, 0.5, method)[1]

    return label_by_label(suppress, xywh(image.boxes).astype(np.int32), image.scores, image.labels)
