"""The recognition, validation, reading and writing of data.yaml files."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from leitner.datasets.parsing import MIB, read_head, read_text
from leitner.utils.errors import LeitnerError

MAX_CLASS_COUNT = 1_000_000
CLASS_COUNT = re.compile(r"""(?:^\ufeff?|[{,]\s*)["']?nc["']?\s*:\s*["']?(\d+(?:\.\d*)?(?:[eE]\+?\d+)?)""", re.M)


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.Node:
        """Also quote the text that PyYAML leaves plain but Ultralytics' parser converts, such as 1e3, 09 and None."""
        is_plain = text[:1].isalpha() and text != "None"
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=None if is_plain else "'")


_Dumper.add_representer(str, _Dumper.represent_text)


def contains_data_yaml(yaml_files: Iterable[Path]) -> bool:
    """Whether any of `yaml_files` describes a YOLO data set. Raises if such a file fails `check_data_yaml`."""
    heads = {file: read_head(str(file), 4 * MIB) for file in yaml_files if file.is_file()}
    patterns = rb"\btrain\W?\s*:", rb"\b(names|nc)\W?\s*:"
    data_yamls = [file for file, head in heads.items() if all(re.search(pattern, head) for pattern in patterns)]
    for file in data_yamls:
        check_data_yaml(file)
    return bool(data_yamls)


def check_data_yaml(data_yaml: Path) -> None:
    """Reject what Ultralytics does not: it drops bytes that are not UTF-8, and allocates one name for each of `nc`."""
    match = CLASS_COUNT.search(read_text(str(data_yaml)))
    if match and float(match[1]) > MAX_CLASS_COUNT:
        raise LeitnerError(f"{data_yaml}: nc={match[1][:40]} is above the limit of {MAX_CLASS_COUNT:,} classes.")


def read_data_config(data_yaml: Path) -> tuple[dict[str, Any], list[str]]:
    """The content of `data_yaml` and its class names by id. Both are empty if the file does not exist."""
    if not data_yaml.exists():
        return {}, []
    text = read_text(str(data_yaml))
    try:
        names = yaml.load(text, yaml.BaseLoader)["names"]  # BaseLoader keeps names such as "no" and "007" as text
        if isinstance(names, dict):
            names = [names[str(class_id)] for class_id in range(len(names))]
        return yaml.safe_load(text), list(map(str, names))
    except (yaml.YAMLError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise LeitnerError(f"{data_yaml}: cannot read the class ids to keep from its `names`: {error!r}.") from None


def write_data_config(data_yaml: Path, config: dict[str, Any]) -> None:
    data_yaml.write_bytes(yaml.dump(config, Dumper=_Dumper, allow_unicode=True, sort_keys=False, encoding="utf-8"))
