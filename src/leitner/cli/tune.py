"""`leitner tune`."""

lazy from leitner.yolo.arguments import parse
lazy from leitner.yolo.model import open_model_for_command

HELP = """\
Search the hyperparameters of `leitner train`, whose arguments it takes. The first trial has the defaults, and poor
trials stop early. Writes best_hyperparameters.yaml, for `leitner train cfg=...`, and keeps the best run.

  iterations=30   the number of trials
  time=           hours for the whole search
  resume          continue the search of the same project= and name=

Example:
  leitner tune model=yolo26n.pt data=data.yaml epochs=30 time=2"""


def run(words: list[str]) -> None:
    arguments = parse(words)
    options = {key: arguments.pop(key) for key in ("iterations", "space") if key in arguments}
    model, rest = open_model_for_command(arguments)
    model.tune(**options, **rest)
