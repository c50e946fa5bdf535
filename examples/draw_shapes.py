"""Draws a small data set for the other examples.

python examples/draw_shapes.py shapes
"""

import argparse
from pathlib import Path

from leitner.shapes import draw

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--images", type=int, default=200)
    args = parser.parse_args()
    print(draw(args.folder, train=args.images, val=0))
