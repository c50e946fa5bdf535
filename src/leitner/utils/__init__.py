"""Helpers that are independent of object detection."""
