import gc

import pytest


@pytest.fixture(scope="module", autouse=True)
def imports_spared_from_collection():
    """The trainers collect garbage in every run, and walking all that they import takes longer than a toy's run."""
    gc.freeze()
    yield
    gc.unfreeze()
