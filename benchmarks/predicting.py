"""Arguments that make stock's `predict` find what its validator does. Its own defaults differ."""

from leitner.yolo.scoring.predictor import NMS_IOU

AS_VALIDATED = {"iou": NMS_IOU, "max_det": 300, "verbose": False}
