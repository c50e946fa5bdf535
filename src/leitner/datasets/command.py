"""`leitner import SOURCE out=DIR`."""

from leitner.utils.argv import split
from leitner.utils.errors import LeitnerError
lazy from leitner.datasets.importer import import_dataset
lazy from leitner.datasets.report import print_message

HELP = """\
leitner import SOURCE out=DIR [key=value ...]

Convert a COCO, VOC, KITTI, DOTA, DIOR-R, roLabelImg, Darknet, CVAT, LabelMe or Label Studio data set to YOLO format,
with DIR/data.yaml. SOURCE is the data set's directory, its label directory, or one label file. It is never modified.

  out=DIR          a new or empty directory
  overwrite=false  true replaces an earlier import in DIR, and keeps its class ids and the labels edited there
  edits=auto       if a label file was edited in both DIR and SOURCE: auto stops, keep uses DIR's;
                   discard drops all edits in DIR
  task=            detect, segment, pose or obb (default: obb if any box is rotated, else detect)
  format=          coco, voc, kitti, dota, darknet, cvat, labelme or label-studio, if SOURCE contains several
                   (DIOR-R and roLabelImg are voc)
  labels=A,B       only the label files whose path contains A or B; * matches anything
  images=DIR       the image directory (default: in SOURCE, or beside it)
  names=A,B        the classes to keep, in this order; for Darknet labels with no class list, the name of each id
  val=0.2 seed=0   the validation split to create if SOURCE has none
  difficult=keep   drop excludes the objects marked difficult
  crowds=auto      keep or drop COCO's iscrowd annotations; auto keeps only CVAT's brush masks
  one_based=false  true reads VOC boxes as inclusive 1-based pixel indices, as VOC's development kit does
  tile= overlap=   cut larger images into tiles (default for DOTA: 1024 and 200; tile=0 disables tiling)
  exif=auto        upright or stored: the orientation in which EXIF-rotated images were labelled
  size=auto        image or label: which to trust when they disagree on the image size

Example:
  leitner import ~/data/coco out=coco-seg task=segment
  leitner train model=yolo11n-seg.pt data=coco-seg/data.yaml
"""


def run(argv: list[str]) -> None:
    sources, options = split(argv)
    output_directory = options.pop("out", "")
    if len(sources) != 1:
        problem = f"Found {len(sources)} sources; quote a path that has spaces" if sources else "No source given"
        raise LeitnerError(f"{problem}. Usage: leitner import SOURCE out=DIR")
    if not output_directory:
        raise LeitnerError(f"The output directory is required: leitner import {sources[0]} out=DIR")
    if "source" in options:
        raise LeitnerError("The source is positional, not source=. Usage: leitner import SOURCE out=DIR")
    print_message(str(import_dataset(sources[0], output_directory, **options)))
