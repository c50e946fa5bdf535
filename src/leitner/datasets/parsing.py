"""Parsing of label files, with errors that name the file and the cause."""

import codecs
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Annotated, Any

import msgspec
lazy from lxml import etree

from leitner.datasets.naming import normalize_unicode
from leitner.utils.errors import LeitnerError

MIB = 2**20
SMALL_FILE_MIB = 64  # one image's labels, or a list of names
MAX_MAGNITUDE = 1e9
WHITESPACE = re.compile(r"[\s\x00-\x1f]+")

Number = Annotated[float, msgspec.Meta(ge=-MAX_MAGNITUDE, le=MAX_MAGNITUDE)]
type Element = etree._Element


def read_bytes(file: str, limit_mib: int = SMALL_FILE_MIB) -> bytes:
    with open(file, "rb", buffering=0) as stream:  # noqa: PTH123
        if os.fstat(stream.fileno()).st_size > limit_mib * MIB:
            raise LeitnerError(f"{file}: larger than the limit of {limit_mib} MiB for such a file.")
        return stream.readall().removeprefix(codecs.BOM_UTF8)


def read_head(file: str, byte_count: int) -> bytes:
    """The first bytes of `file`, for format recognition.

    NUL bytes and byte-order marks are removed, so that a UTF-16 file reaches its reader instead of being ignored.
    """
    with open(file, "rb", buffering=0) as stream:  # noqa: PTH123
        return stream.read(byte_count).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xfe\xff")


def read_text(file: str) -> str:
    content = read_bytes(file)
    try:
        return content.decode()
    except UnicodeDecodeError as error:
        line_number = content.count(b"\n", 0, error.start) + 1
        raise LeitnerError(
            f"{file}: not UTF-8 text (byte 0x{content[error.start]:02x} in line {line_number}). Save it as UTF-8."
        ) from None


def read_lines(file: str) -> list[tuple[str, str]]:
    """(location, line) for each line that is not blank. The location is "FILE, line N"."""
    lines = enumerate(read_text(file).splitlines(), 1)
    return [(f"{file}, line {line_number}", stripped) for line_number, line in lines if (stripped := line.strip())]


def read_json(file: str, schema: Any, format_title: str, limit_mib: int = SMALL_FILE_MIB) -> Any:
    """Decode `file` into the msgspec type `schema`. Numbers may be quoted."""
    content = read_bytes(file, limit_mib)
    try:
        return msgspec.json.decode(content, type=schema, strict=False)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        offset = re.search(r"byte (\d+)\)", str(error))
        excerpt = f", at {content[int(offset[1]) :][:20].decode(errors='replace')!r}" if offset else ""
        cause = "its nesting is too deep" if isinstance(error, RecursionError) else error
        raise LeitnerError(f"{file}: not {format_title} in UTF-8: {cause}{excerpt}.") from None


def read_xml(file: str, root_tag: str, limit_mib: int = SMALL_FILE_MIB) -> Element:
    """Parse `file` in its declared encoding."""
    parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)
    try:
        root = etree.fromstring(read_bytes(file, limit_mib).lstrip(), parser)
    except etree.XMLSyntaxError as error:
        raise LeitnerError(f"{file}: not valid XML: {error.msg}.") from None
    if root.tag != root_tag:
        raise LeitnerError(f"{file}: expected <{root_tag}> as the root element, found <{root.tag}>.")
    if (entity := next(root.iter(etree.Entity), None)) is not None:
        raise LeitnerError(f"{file}: the entity {entity.text} is not expanded. Replace it with its text.")
    return root


@contextmanager
def locate_errors(location: str) -> Iterator[None]:
    """Convert a ValueError or RecursionError into a LeitnerError that starts with `location`."""
    try:
        yield
    except LeitnerError:
        raise
    except (ValueError, RecursionError) as error:
        cause = "its nesting is too deep" if isinstance(error, RecursionError) else error
        raise LeitnerError(f"{location}: {cause}.") from None


def parse_number(text: str | None, field: str, location: str) -> float:
    if text is None:
        raise LeitnerError(f"{location}: {field} is missing.")
    try:
        value = float(text)
    except ValueError:
        raise LeitnerError(f"{location}: {field} is {text[:40]!r}, which is not a number such as 12 or 12.5.") from None
    if not -MAX_MAGNITUDE <= value <= MAX_MAGNITUDE:
        raise LeitnerError(f"{location}: {field} is {text[:40]!r}, not a number within +/-{MAX_MAGNITUDE:g}.")
    return value


def parse_numbers(texts: Iterable[str], field: str, location: str) -> list[float]:
    return [parse_number(text, field, location) for text in texts]


def parse_class_name(text: str | None, location: str) -> str:
    """One spelling for names that differ only in whitespace or Unicode normalization."""
    if not (name := _normalize_class_name(text or "")):
        raise LeitnerError(f"{location}: a class has no name.")
    return name


@lru_cache(maxsize=4096)
def _normalize_class_name(text: str) -> str:
    return normalize_unicode(WHITESPACE.sub(" ", text).strip())
