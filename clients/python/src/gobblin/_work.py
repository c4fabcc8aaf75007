"""Jobs, stages and tasks.

Counts wait in memory until a later call finds them due. A thread that wrote them would make `fork` unsafe.
"""

from __future__ import annotations

import atexit
import contextvars
import os
import sys
import threading
import time
from types import TracebackType
from typing import SupportsIndex, TypeVar

from gobblin import _values
from gobblin._report import append, warn_once

WRITE_COUNTS_EVERY = 0.25
MAX_ATTEMPT = 2**32 - 1

_AnyPart = TypeVar("_AnyPart", bound="_Part")


class _Process:
    """What a forked child must not share with its parent."""

    def __init__(self) -> None:
        # A signal's handler may report while the thread that it has interrupted holds this.
        self.lock = threading.RLock()
        self.unwritten: set[Work] = set()
        self.is_exiting = False


_process = _Process()


class _Figures:
    """What has yet to be written."""

    __slots__ = ("bytes", "counts", "high_watermark", "records")

    def __init__(self) -> None:
        self.records = 0
        self.bytes = 0
        self.counts: dict[str, int] = {}
        self.high_watermark: int | None = None

    def as_line(self) -> dict[str, object]:
        amounts = {"records": self.records, "bytes": self.bytes, "counts": self.counts}
        line: dict[str, object] = {key: amount for key, amount in amounts.items() if amount}
        if self.high_watermark is not None:
            line["high_watermark"] = self.high_watermark
        return line


class Work:
    """A task, a stage, or whatever the `exec` itself stands for. Threads and child processes may share it."""

    def __init__(self, names: dict[str, object]) -> None:
        # The keys that each of its lines has.
        self._names = names
        self._is_running = False
        # The process that will write its figures at the end. Any other may be killed without notice, as a pool's are.
        self._owner: _Process | None = None
        self._figures = _Figures()
        self._figures_of = _process
        self._due = 0.0

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "_owner": None, "_figures": None, "_figures_of": None}

    def add_records(self, records: SupportsIndex = 1, *, size: SupportsIndex = 0) -> None:
        """Counts records, which have `size` bytes in all."""
        number = _values.integer(records, "a count") or 0
        size = _values.integer(size, "a count") or 0
        with _process.lock:
            figures = self._own_figures()
            figures.records += number
            figures.bytes += size
            self._write_if_due()

    def add_bytes(self, size: SupportsIndex) -> None:
        """Counts bytes."""
        self.add_records(0, size=size)

    def count(self, name: str, amount: SupportsIndex = 1) -> None:
        """Adds to a named counter, such as `rejected`."""
        name = _values.name(name)
        number = _values.integer(amount, "a count") or 0
        with _process.lock:
            counts = self._own_figures().counts
            counts[name] = counts.get(name, 0) + number
            self._write_if_due()

    def set_high_watermark(self, watermark: SupportsIndex) -> None:
        """Says how far in its source the work has come. The greatest value wins, and counts once the run commits."""
        number = _values.integer(watermark, "a watermark", least=-_values.MAX_INTEGER - 1)
        if number is None:
            return
        with _process.lock:
            figures = self._own_figures()
            if figures.high_watermark is None or figures.high_watermark < number:
                figures.high_watermark = number
            self._write_if_due()

    def set_cursor(self, cursor: object) -> None:
        """Says where the next run resumes if this one commits, as a text of up to 4 KiB. The last one wins."""
        self._write({"cursor": _values.cursor(cursor)})

    def checkpoint(self, cursor: object) -> None:
        """Says where the next run resumes, whatever becomes of this one. The work before it must be safely done."""
        self._write({"checkpoint": _values.cursor(cursor)})

    def set_expected_records(self, records: SupportsIndex) -> None:
        """Says how many records the work has in all, for its progress."""
        self._write({"expected_records": _values.integer(records, "a count")})

    def set_property(self, key: str, value: object) -> None:
        """Gives the work a property."""
        self._write({"properties": {_values.name(key): _values.text(value)}})

    def fail(self, error: object) -> None:
        """Makes the work fail with this text or exception, however it then ends."""
        self._write({"error": _values.error(error)})

    def _own_figures(self) -> _Figures:
        # Those that a child has inherited are its parent's to write.
        if self._figures_of is not _process:
            self._figures = _Figures()
            self._figures_of = _process
        return self._figures

    def _may_wait(self) -> bool:
        return self._owner is _process and self._is_running and not _process.is_exiting

    def _write_if_due(self) -> None:
        if time.monotonic() < self._due and self._may_wait():
            _process.unwritten.add(self)
        else:
            self._write({})

    def _write(self, news: dict[str, object]) -> None:
        with _process.lock:
            figures = self._own_figures()
            self._figures = _Figures()
            _process.unwritten.discard(self)
            self._due = time.monotonic() + WRITE_COUNTS_EVERY
            line = {**figures.as_line(), **news}
            if not self._is_running:
                warn_once("not running", "a task or a stage is used outside its `with` block, which is not reported")
            elif line:
                append({**self._names, **line})


class _Program(Work):
    """The job, stage or task of the `exec` itself."""

    def __init__(self) -> None:
        super().__init__({})
        self._is_running = True
        self._owner = _process

    def _may_wait(self) -> bool:
        # A process that `multiprocessing` has spawned imports this afresh, and cannot count on `atexit` either.
        parent_process = getattr(sys.modules.get("multiprocessing"), "parent_process", None)
        return super()._may_wait() and (parent_process is None or parent_process() is None)


class _Part(Work):
    """Work that has a start and an end of its own."""

    def __init__(self, names: dict[str, object], attempt: SupportsIndex) -> None:
        number = min(_values.integer(attempt, "an attempt", least=1) or 1, MAX_ATTEMPT)
        super().__init__({**names, "attempt": number})
        self._started = 0.0
        self._outer: Work | None = None

    def start(self: _AnyPart) -> _AnyPart:  # noqa: PYI019 - `Self` needs Python 3.11.
        """Starts the work where `with` does not fit, as in a callback. It fails unless `end` follows."""
        with _process.lock:
            if not self._is_running:
                self._names = {**self._names, "id": os.urandom(8).hex()}
                self._is_running = True
                self._owner = _process
                self._started = time.monotonic()
                self._write({"state": "running", "start": time.time_ns() // 1_000_000})
        return self

    def end(self) -> None:
        """Ends the work as a success, unless `fail` was called."""
        self._end({"state": "successful"})

    def cancel(self, reason: object) -> None:
        """Ends the work as cancelled."""
        self._end({"state": "cancelled", "error": _values.error(reason)})

    def _end(self, ending: dict[str, object]) -> None:
        with _process.lock:
            # A forked child may leave the block that its parent has entered.
            if self._is_running and self._owner is _process:
                duration_ms = round((time.monotonic() - self._started) * 1000, 3)
                self._write({**ending, "duration": duration_ms})
                self._is_running = False

    def __getstate__(self) -> dict[str, object]:
        return {**super().__getstate__(), "_outer": None}

    def __enter__(self: _AnyPart) -> _AnyPart:  # noqa: PYI019 - `Self` needs Python 3.11.
        self._outer = _current.get()
        _current.set(self)
        return self.start()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        # A generator may be closed in another context than that in which it began.
        if _current.get() is self:
            _current.set(self._outer)
        if error is None:
            self.end()
        elif isinstance(error, Exception) or (isinstance(error, SystemExit) and error.code not in (0, None)):
            self._end({"state": "failed", "error": _values.error(error)})
        else:
            # Ctrl-C, a cancelled coroutine and `sys.exit(0)` all leave the block unfinished.
            self.cancel(f"stopped by {type(error).__name__}")


class Task(_Part):
    """A part of a run. See `task`."""


class Stage(_Part):
    """A named step of a run. See `stage`."""

    def task(self, name: object, *, attempt: SupportsIndex = 1) -> Task:
        """A task of this stage, on any thread."""
        return Task({"stage": self._names["stage"], "task": _values.name(name)}, attempt)


_program = _Program()
_current: contextvars.ContextVar[Work | None] = contextvars.ContextVar("gobblin", default=None)


def current() -> Work:
    """The task or stage whose `with` block this thread or coroutine is in, or else the work of the `exec` itself."""
    return _current.get() or _program


def task(name: object, *, attempt: SupportsIndex = 1) -> Task:
    """A task, in the current stage if there is one. An exception that leaves its `with` block fails it.

    A higher `attempt` replaces the failed task of the same name.
    """
    names: dict[str, object] = {"task": _values.name(name)}
    if "stage" in current()._names:
        names["stage"] = current()._names["stage"]
    return Task(names, attempt)


def stage(name: object, *, attempt: SupportsIndex = 1) -> Stage:
    """A stage. An exception that leaves its `with` block fails it.

    A higher `attempt` replaces all that lower ones did.
    """
    return Stage({"stage": _values.name(name)}, attempt)


def _write_the_rest() -> None:
    with _process.lock:
        _process.is_exiting = True
        for work in list(_process.unwritten):
            work._write({})


def _after_fork() -> None:
    global _process
    _process = _Process()


atexit.register(_write_the_rest)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
