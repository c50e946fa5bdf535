"""The package works from its wheel and from a git URL, outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib

from support import QUICK, ROOT, tiny_model
from uv import find_uv_bin

PROGRAM = """
import json, pathlib, sys, leitner, leitner.cli, ultralytics
assert leitner.__file__.startswith(sys.argv[1]), leitner.__file__
ultralytics.YOLO(sys.argv[2], task="detect").save("yolo11n.pt")
for argv in json.loads(sys.argv[3]):
    if argv[0] == "update":
        pathlib.Path("labels/train/00003.txt").write_text("1 0.5 0.5 0.25 0.25")
    leitner.cli.run(argv)
"""


def read_notebook_commands():
    notebook = json.loads((ROOT / "examples" / "hosted_gpu.ipynb").read_text(encoding="utf-8"))
    sources = "\n".join("".join(cell["source"]) for cell in notebook["cells"])
    return [line.format(data="data.yaml").split() for line in re.findall(r"^!\{leitner} (.*)", sources, re.MULTILINE)]


def read_package_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in (directory / "leitner").rglob("*.*")}


def test_the_notebooks_commands_run_from_the_wheel_and_from_a_git_url(tmp_path, own_shapes):
    def run_uv(*argv):
        options = ["--python", sys.executable, "--no-build-isolation", "--offline", "--no-cache"]
        subprocess.run([find_uv_bin(), *argv, *options], cwd=tmp_path, check=True)

    source = tmp_path / "source"
    shutil.copytree(ROOT / "src", source / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    for argv in (["init"], ["add", "."], ["-c", "user.name=test", "-c", "user.email=test", "commit", "-m", "test"]):
        subprocess.run(["git", *argv], cwd=source, check=True, capture_output=True)
    run_uv("build", "--wheel", source, "--out-dir", "dist")
    run_uv("pip", "install", "--no-deps", "--target", "from-wheel", *tmp_path.glob("dist/*.whl"))
    run_uv("pip", "install", "--no-deps", "--target", "from-git", f"git+{source.as_uri()}")
    installed = tmp_path / "from-git"
    assert read_package_files(installed) == read_package_files(tmp_path / "from-wheel")

    directory, commands = own_shapes.parent, read_notebook_commands()
    options = [f"{key}={value}" for key, value in (QUICK | {"epochs": 1, "fraction": 8}).items()]
    commands[0] += [*options, f"project={directory / 'runs/detect'}"]
    commands[2] += [*options, "budget=1"]
    argv = [sys.executable, "-c", PROGRAM, installed, tiny_model(tmp_path), json.dumps(commands)]
    subprocess.run(argv, cwd=directory, env=os.environ | {"PYTHONPATH": str(installed)}, check=True)
    for path in ("runs/detect/train/leitner/report.html", "audit/audit.html", "runs/detect/update/weights/best.pt"):
        assert (directory / path).exists()


def test_no_opencv_distribution_is_required():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert [name for name in project["dependencies"] if "opencv" in name] == []
