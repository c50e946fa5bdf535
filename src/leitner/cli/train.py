"""`leitner train`."""

import time

lazy from leitner.yolo.arguments import parse
lazy from leitner.yolo.model import train

HELP = """\
Train a YOLO model. Takes all arguments of `yolo train`, and these:

  policy=auto      what each epoch trains on: auto, afss, rde, uniform, random, curriculum, selfpaced, pruning
  POLICY.OPTION=   an option of the policy, such as afss.easy=0.9
  budget=          spend this share of stock's training compute, such as 0.5; without it, auto decides
  engine=fast      `stock` turns off the faster arithmetic, and validates and saves after every epoch

Examples:
  leitner train model=yolo11n.pt data=data.yaml epochs=100
  leitner train resume model=runs/detect/train/weights/last.pt"""


def run(words: list[str]) -> None:
    start_time = time.time()  # before the lazy imports, which take seconds
    train(parse(words), start_time)
