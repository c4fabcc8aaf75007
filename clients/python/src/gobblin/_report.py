"""Appends lines to the file that `gobblin exec` reads."""

from __future__ import annotations

import contextlib
import json
import os
import sys

VARIABLE = "GOBBLIN_REPORT"

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
_warned: set[str] = set()


def append(line: dict[str, object]) -> None:
    path = os.environ.get(VARIABLE)
    if not path:
        return
    data = (_encode(line) + "\n").encode(errors="replace")
    try:
        # A descriptor that was kept could be closed by the program, and its number given to one of the program's files.
        descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | getattr(os, "O_BINARY", 0))
        try:
            # One write keeps the line apart from those of other threads and processes.
            written = os.write(descriptor, data)
        finally:
            os.close(descriptor)
    except OSError as error:
        warn_once("write", f"tasks and counts go unreported, as {VARIABLE} cannot be written: {error}")
        return
    if written < len(data):
        warn_once("write", f"tasks and counts go unreported, as there is no room in {VARIABLE}")


def warn_once(topic: str, message: str) -> None:
    """Writes to stderr, and not through `warnings`, which a program may have turned into exceptions."""
    if topic in _warned or not os.environ.get(VARIABLE):
        return
    _warned.add(topic)
    with contextlib.suppress(Exception):
        sys.stderr.write(f"gobblin: {message}\n")
