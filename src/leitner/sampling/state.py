"""Stored state: plain values with a format version and a checksum."""

import io
import json
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from leitner.utils.errors import LeitnerError

FORMAT_VERSION = 1


def pack_state(settings: Mapping[str, Any], arrays: Mapping[str, Any]) -> dict[str, Any]:
    """The contents are an .npz archive, whose members carry checksums."""
    archive = io.BytesIO()
    text = json.dumps(settings, default=lambda scalar: scalar.item())
    np.savez(archive, settings=np.frombuffer(text.encode(), np.uint8), **arrays)
    return {"version": FORMAT_VERSION, "contents": archive.getvalue()}


def check_version(version: Any) -> None:
    if version != FORMAT_VERSION:
        raise LeitnerError(
            f"The stored state has format version {version}, and this Leitner reads version {FORMAT_VERSION}. "
            "Upgrade Leitner to open it."
        )


def unpack_state(state: Any) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    try:
        check_version(state["version"])
        with np.load(io.BytesIO(state["contents"])) as archive:
            arrays = dict(archive)
        return json.loads(arrays.pop("settings").tobytes()), arrays
    except LeitnerError:
        raise
    except (KeyError, TypeError, ValueError, EOFError, OSError, RuntimeError, zipfile.BadZipFile) as error:
        raise LeitnerError(f"Leitner's stored state is damaged ({error!r}).") from error
