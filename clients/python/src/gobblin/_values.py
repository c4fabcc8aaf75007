"""Turns whatever a program passes into values that `gobblin exec` can read."""

from __future__ import annotations

import operator
import traceback
from typing import SupportsIndex

from gobblin._report import warn_once

MAX_INTEGER = 2**63 - 1
# This is more than `exec` keeps of any text, and leaves a line well under its limit.
MAX_CHARACTERS = 32_768


def integer(value: SupportsIndex, what: str, least: int = 0) -> int | None:
    try:
        number = operator.index(value)
    except Exception:  # noqa: BLE001 - `__index__` is the program's own code.
        number = None
    if number is None or not least <= number <= MAX_INTEGER:
        bound = f", {least} or more" if least >= 0 else ""
        warn_once(what, f"{what} is ignored, as it must be an integer of 64 bits{bound}")
        return None
    return number


def _str(value: object) -> str | None:
    try:
        return str(value)[:MAX_CHARACTERS]
    except Exception:  # noqa: BLE001 - `__str__` is the program's own code.
        return None


def text(value: object) -> str:
    shown = _str(value)
    return f"<{type(value).__name__}>" if shown is None else shown


def name(value: object) -> str:
    shown = text(value)
    return shown if shown.strip() else "(unnamed)"


def cursor(value: object) -> str | None:
    """The text of a cursor, unless it would not come back as the program meant it."""
    exact = None if value is None or isinstance(value, (bytes, bytearray)) else _str(value)
    if exact is None or exact.encode(errors="replace").decode() != exact:
        warn_once("cursor", f"a cursor or checkpoint of type {type(value).__name__} is ignored; give a valid text")
        return None
    return exact


def error(value: object) -> str:
    """An exception has its type and its message first, which lists show, and then its traceback."""
    if not isinstance(value, BaseException):
        return text(value) or "failed"
    message = text(value)
    summary = f"{type(value).__name__}: {message}" if message else type(value).__name__
    if value.__traceback__ is None:
        return summary
    try:
        stack = "".join(traceback.format_exception(type(value), value, value.__traceback__, limit=-20))
    except Exception:  # noqa: BLE001 - The program's own exception must go on, whatever happens here.
        return summary
    return f"{summary}\n{stack[-MAX_CHARACTERS:].rstrip()}"
