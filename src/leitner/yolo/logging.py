"""Leitner's lines in stock's log."""

from ultralytics.utils import LOGGER, colorstr


def log_info(message: str) -> None:
    LOGGER.info(f"{colorstr('leitner:')} {message}")


def log_warning(message: str) -> None:
    LOGGER.warning(f"{colorstr('leitner:')} {message}")


class Notices:
    """Logs each message once, for conditions that are checked in every epoch."""

    def __init__(self) -> None:
        self.messages: set[str] = set()

    def log_once(self, message: str) -> None:
        if message not in self.messages:
            self.messages.add(message)
            log_info(message)
