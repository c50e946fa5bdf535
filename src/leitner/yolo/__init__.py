"""The integration with Ultralytics: its model class, arguments, trainer and datasets."""

from ultralytics import __version__
from ultralytics.utils.checks import parse_version

from leitner.utils.errors import LeitnerError

MIN_ULTRALYTICS_VERSION = "8.4.277"

if parse_version(__version__) < parse_version(MIN_ULTRALYTICS_VERSION):
    raise LeitnerError(
        f"Ultralytics {__version__} is too old: it lacks hooks that Leitner needs. "
        f'Run `pip install "ultralytics>={MIN_ULTRALYTICS_VERSION},<8.5"`.'
    )
