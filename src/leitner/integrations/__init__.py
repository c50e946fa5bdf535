"""A schedule in training loops other than Ultralytics'."""
