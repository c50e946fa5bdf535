import re
import subprocess
import sys

import pytest
from support import ROOT, command, quick_words, table, tiny_model

from leitner import YOLO, LeitnerError
from leitner.cli import COMMANDS, run
from leitner.yolo.arguments import parse


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example_and_loads_nothing_heavy(name):
    program = f"import sys, leitner.cli; leitner.cli.run([{name!r}, '--help']); print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert f"  leitner {name} " in output
    assert not {"torch", "numpy"} & set(output.split())


def test_a_run_reports_each_epoch_and_where_the_time_went(tmp_path, shapes):
    done = command("detect", "train", *quick_words(tmp_path, shapes(), policy="random"), "random.share", "=", "0.25")
    assert done.returncode == 0
    assert len(re.findall(r"epoch \d: 48 hard, 0 moderate, 0 easy; 12 samples, 25% of the data", done.stdout)) == 3
    assert re.search(r"start-up .*training .*scoring .*validation .*saving", done.stdout)
    assert table(tmp_path / "run", "epochs")["samples"].to_list() == [12] * 3


def test_an_error_is_one_line_and_no_traceback():
    done = command("trian", "epochs=3")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "Did you mean 'train'?" in done.stderr


def test_an_ultralytics_older_than_declared_is_refused():
    program = "import ultralytics, leitner.cli; ultralytics.__version__ = '8.4.99'; leitner.cli.main()"
    done = subprocess.run([sys.executable, "-c", program, "train"], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "Ultralytics 8.4.99 is too old" in done.stderr
    assert re.search('pip install (".*")', done.stderr)[1] in (ROOT / "pyproject.toml").read_text()


def test_all_of_stocks_forms_are_read(tmp_path):
    (tmp_path / "settings.yaml").write_text("epochs: 7\nimgsz: 320\nnbs: 64\npolicy: rde\n")
    words = ["segment", "--batch=4,", "classes=[0,", "2]", "imgsz", "=", "96", "rect", f"cfg={tmp_path}/settings.yaml"]
    expected = {
        "task": "segment",
        "batch": 4,
        "classes": [0, 2],
        "imgsz": 96,
        "rect": True,
        "epochs": 7,
        "policy": "rde",
    }
    assert parse(words) == expected


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("policy=afs", "Did you mean 'afss'"),
        ("polcy=afss", "Did you mean 'policy'"),
        ("epoch=3", "Did you mean 'epochs'"),
        ("engine=fats", "Did you mean 'fast'"),
        ("optimizer=adamww", "Did you mean 'AdamW'"),
        ("policy=afss afss.esy=0.9", "Did you mean 'afss.easy'"),
        ("policy=afss affs.easy=0.9", "Did you mean 'afss.easy'"),
        ("policy=afss afss.easy=2", "afss.easy=2"),
        ("budget=-1", "budget=-1"),
        ("mosaic=3", "mosaic=3"),
        ("epochs=ten", "epochs=ten"),
        ("epochs=0", "epochs=0"),
        ("epochs", "needs a value"),
        ("data=nowhere.yaml", "nowhere.yaml"),
        ("model=nowhere.pt", "nowhere.pt"),
        ("cfg=nowhere.yaml", "nowhere.yaml"),
        ("resume", "no checkpoint"),
    ],
)
def test_a_mistake_is_named_before_any_training(tmp_path, shapes, mistake, message):
    with pytest.raises(LeitnerError, match=message):
        run(["train", *quick_words(tmp_path, shapes()), *mistake.split()])
    assert not list(tmp_path.rglob("*.csv"))


def test_an_empty_set_is_named(tmp_path, own_shapes):
    for image in (own_shapes.parent / "images" / "train").iterdir():
        image.unlink()
    with pytest.raises(LeitnerError, match=r"data\.yaml.*No images found"):
        YOLO(tiny_model(tmp_path)).train(data=own_shapes, project=tmp_path)


def test_a_damaged_model_file_is_named(tmp_path, shapes):
    (tmp_path / "cut.pt").write_bytes(b"PK\x03\x04 and no more")
    with pytest.raises(LeitnerError, match=r"cut\.pt"):
        run(["train", *quick_words(tmp_path, shapes(), model=tmp_path / "cut.pt")])
