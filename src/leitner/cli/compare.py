"""`leitner compare`."""

lazy from leitner.compare.session import compare_runs
lazy from leitner.yolo.arguments import parse

HELP = """\
Time several ways of training on your data, and recommend one. Takes all arguments of `leitner train`, and these:

  arms=stock,short,auto   stock is plain Ultralytics; short is stock with fewer epochs, matched to the fastest
                          policy's time; random is a random subset, matched to its samples; or any policy
  seeds=0,1,2
  margin=1                the largest change in mAP50-95, in points, that counts as equivalent
  arm.NAME="key=value ..."        an arm's own arguments; policy= says what a new name is, and may be stock or short
  command.NAME="program {args}"   an outside arm, which must leave a run directory at {project}/{name}
  parallel=1              runs at a time, each on its own cores and, with device=0,1,..., its own GPU
  project=runs name=compare       the output directory; run the same command again to continue a stopped comparison

Example:
  leitner compare model=yolo11n.pt data=data.yaml epochs=100 arms=stock,short,afss,auto seeds=0,1,2"""


def run(argv: list[str]) -> None:
    print(f"\n{compare_runs(**parse(argv)).describe()}")
