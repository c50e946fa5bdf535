"""Command-line words, for the commands that take none of Ultralytics' arguments."""

from collections.abc import Iterable


def split(words: Iterable[str]) -> tuple[list[str], dict[str, str]]:
    """Separate positional words from `key=value` options. A path that holds `=` after a slash is positional."""
    positional, options = [], {}
    for word in words:
        key, equals, value = word.removeprefix("--").partition("=")
        if equals and key.isidentifier():
            options[key] = value
        else:
            positional.append(word)
    return positional, options
