import itertools

import pytest
from import_sources import Imported


@pytest.fixture
def source(tmp_path):
    return tmp_path / "data" / "set" / "source"


@pytest.fixture
def imported(source, tmp_path):
    """Imports `source`, or the given path, into a new folder."""
    numbers = itertools.count()
    return lambda *options, path=source: Imported(path, tmp_path / f"out{next(numbers)}", *options)
