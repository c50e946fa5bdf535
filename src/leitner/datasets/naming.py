"""What the names of files and folders say."""

import re
import unicodedata
from functools import lru_cache
from urllib.parse import unquote

IMAGE_SUFFIXES = {"avif", "bmp", "jp2", "jpeg", "jpg", "mpo", "png", "tif", "tiff", "webp"}
LABEL_SUFFIXES = {"json", "txt", "xml"}
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "minival"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def normalize_name(text: str) -> str:
    """The same for names that differ only in case, in how accents are stored, or in the kind of slash."""
    return normalize_unicode(text).casefold().replace("\\", "/")


def normalize_unicode(text: str) -> str:
    """NFC, with the surrogate escapes that an ASCII locale gives UTF-8 file names and arguments decoded."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", text.encode(errors="surrogateescape").decode(errors="surrogateescape"))


def get_base_name(path: str) -> str:
    return path.replace("\\", "/").rpartition("/")[2]


def get_directory(path: str) -> str:
    return path[: max(path.rfind("/"), path.rfind("\\"), 0)]


def get_suffix(path: str) -> str:
    return path.rpartition(".")[2].lower()


def get_stem(path: str) -> str:
    """The base name without an image or label suffix. Other dots stay, as in the list entry 'a_jpg.rf.1f'."""
    name = get_base_name(path)
    stem, dot, suffix = name.rpartition(".")
    return stem if dot and (suffix.lower() in IMAGE_SUFFIXES or suffix.lower() in LABEL_SUFFIXES) else name


def sanitize_stem(stem: str) -> str:
    """A key that is equal for a stem, its percent-encoded form, and the form that Django stores an upload under."""
    return re.sub(r"[^-\w.]", "", normalize_name(unquote(stem)).replace(" ", "_"))


@lru_cache(maxsize=4096)
def infer_split(path: str) -> str | None:
    """The split that the innermost telling part of a path names, as in 'valid/' or 'instances_val2017.json'."""
    for part in reversed(normalize_name(path).split("/")):
        named = {SPLIT_WORDS.get(word) for word in re.findall(r"[^\W\d_]+", part)}
        for split in ("train", "val", "test"):
            if split in named:
                return split
    return None
