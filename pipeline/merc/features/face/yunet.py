"""Runs YuNet (Wu et al. 2023) in ONNX Runtime, which gives OpenCV's results in half the time."""

import math
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np

STRIDES = (8, 16, 32)
OUTPUT_HEADS = ("cls", "obj", "bbox", "kps")
NMS_IOU_THRESHOLD = 0.3


@cache
def _load_session(path: Path) -> Any:
    import onnx

    from merc.io.onnx import create_onnx_session

    # The file declares a 640 x 640 input, although its layers accept any size.
    model = onnx.load(path)
    graph = model.graph
    for value in (*graph.input, *graph.output):
        value.type.tensor_type.ClearField("shape")
    graph.input[0].CopyFrom(
        onnx.helper.make_tensor_value_info("input", onnx.TensorProto.FLOAT, [1, 3, "h", "w"])
    )
    del graph.value_info[:]
    return create_onnx_session(model.SerializeToString())


def detect_faces(model_path: Path, image: np.ndarray, min_score: float) -> np.ndarray:
    """Detect the faces in a (height, width, 3) BGR `image`.

    Returns:
        (face_count, 9): x, y, width, height, the x and y of each eye, all in pixels, and the score.
    """
    height, width = image.shape[:2]
    max_stride = STRIDES[-1]
    padded_height = math.ceil(height / max_stride) * max_stride
    padded_width = math.ceil(width / max_stride) * max_stride
    batch = np.zeros((1, 3, padded_height, padded_width), np.float32)
    batch[0, :, :height, :width] = image.transpose(2, 0, 1)
    output_names = [f"{head}_{stride}" for stride in STRIDES for head in OUTPUT_HEADS]
    outputs = iter(_load_session(model_path).run(output_names, {"input": batch}))

    detections = []
    for stride in STRIDES:
        class_scores, objectness, boxes, landmarks = (next(outputs)[0] for _ in OUTPUT_HEADS)
        scores = np.sqrt(class_scores.clip(0, 1) * objectness.clip(0, 1))
        cells = np.flatnonzero(scores >= min_score)
        grid_width = padded_width // stride
        anchors = np.column_stack([cells % grid_width, cells // grid_width])
        sizes = np.exp(boxes[cells, 2:])
        eyes = landmarks[cells, :4] + np.tile(anchors, 2)
        coordinates = np.hstack([anchors + boxes[cells, :2] - sizes / 2, sizes, eyes])
        detections.append(np.hstack([stride * coordinates, scores[cells]]))
    faces = np.vstack(detections)
    kept_indices = cv2.dnn.NMSBoxes(
        faces[:, :4].astype(int).tolist(), faces[:, -1].tolist(), min_score, NMS_IOU_THRESHOLD
    )
    return faces[list(kept_indices)]
