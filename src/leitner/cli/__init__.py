"""The `leitner` command. Each subcommand is imported only when it runs."""

import sys
from importlib import import_module
from importlib.metadata import version

from leitner.utils.errors import LeitnerError, unknown

COMMANDS = {
    "train": ("leitner.cli.train", "train a model, with the arguments of `yolo train`"),
    "update": ("leitner.cli.update", "learn what has changed in the data since a run"),
    "tune": ("leitner.cli.tune", "search hyperparameters"),
    "compare": ("leitner.cli.compare", "compare Leitner with stock training on your data"),
    "report": ("leitner.cli.report", "write a run's report.html, also while it is training"),
    "audit": ("leitner.cli.audit", "find the images that a model gets wrong, and labels that may be wrong"),
    "apply": ("leitner.cli.apply", "write a copy of a dataset with the corrections accepted in an audit"),
    "import": ("leitner.datasets.command", "convert COCO, VOC, CVAT, LabelMe and other labels to YOLO format"),
    "demo": ("leitner.cli.demo", "a short comparison on drawn shapes; needs no download and no GPU"),
}
HELP = "\n".join(
    [
        "Train object detectors to the same accuracy in a fraction of the time.\n",
        "Usage: leitner COMMAND [key=value ...]\n",
        *(f"  {name:<9}{summary}" for name, (_, summary) in COMMANDS.items()),
        "\nExample: leitner train model=yolo11n.pt data=data.yaml epochs=100",
        "Run `leitner COMMAND --help` for a command's options.",
    ]
)
HELP_WORDS = {"-h", "--help", "help"}


def run(words: list[str]) -> None:
    if not words or words[0] in HELP_WORDS:
        print(HELP)
    elif words[0] in {"--version", "version"}:
        print(version("leitner"))
    else:
        # As with `yolo`, the command may stand anywhere: `detect train ...`, `mode=train ...`.
        names = [word.removeprefix("mode=") for word in words]
        position = next((i for i, name in enumerate(names) if name in COMMANDS), None)
        if position is None:
            raise unknown("command", next((name for name in names if "=" not in name), words[0]), COMMANDS)
        command = import_module(COMMANDS[names[position]][0])
        rest = words[:position] + words[position + 1 :]
        if HELP_WORDS & set(rest):
            print(command.HELP)
        else:
            command.run(rest)


def main() -> None:
    try:
        run(sys.argv[1:])
    except (LeitnerError, OSError) as error:
        sys.exit(f"leitner: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
