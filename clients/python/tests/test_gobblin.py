"""Runs small programs and reads the lines that they write. The Rust suite runs the package beneath a real `exec`."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import textwrap
import unittest
from pathlib import Path
from typing import Any

Lines = list[dict[str, Any]]


def run(program: str, report: str | None = "report") -> tuple[Lines, str]:
    """The lines and the stderr of a program, which must succeed."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "report").touch()
        (folder / "program.py").write_text("import gobblin\n" + textwrap.dedent(program), encoding="utf-8")
        environment = {name: value for name, value in os.environ.items() if name != "GOBBLIN_REPORT"}
        if report:
            environment["GOBBLIN_REPORT"] = str(folder / report)
        command = [sys.executable, "-W", "error", str(folder / "program.py")]
        finished = subprocess.run(command, env=environment, capture_output=True, text=True, check=False, timeout=120)
        assert (finished.returncode, finished.stdout) == (0, ""), finished.stderr
        lines = (folder / "report").read_bytes().splitlines()
        return [json.loads(line) for line in lines], finished.stderr


def records(lines: Lines, task: str | None) -> int:
    return sum(line.get("records", 0) for line in lines if line.get("task") == task)


def endings(lines: Lines) -> list[tuple[str, str, str]]:
    ended = [line for line in lines if "duration" in line]
    return [(line["task"], line["state"], line.get("error", "").split("\n")[0]) for line in ended]


class Reporting(unittest.TestCase):
    def test_a_hot_loop_on_many_threads_is_counted_exactly_in_few_lines(self) -> None:
        lines, stderr = run("""
            from concurrent.futures import ThreadPoolExecutor
            def count(task):
                for number in range(10_000):
                    task.add_records(size=3)
                    task.count("seen")
                    task.set_high_watermark(-number)
                    gobblin.current().add_records()
            with gobblin.task("eu") as task, ThreadPoolExecutor(4) as pool:
                list(pool.map(count, [task] * 4))
        """)
        self.assertEqual((records(lines, "eu") + records(lines, None), stderr), (80_000, ""))
        self.assertEqual(sum(line.get("bytes", 0) for line in lines), 120_000)
        self.assertEqual(sum(line.get("counts", {}).get("seen", 0) for line in lines), 40_000)
        self.assertEqual(max(line.get("high_watermark", -1) for line in lines), 0)
        self.assertLess(len(lines), 400)

    @unittest.skipUnless(hasattr(os, "fork"), "needs fork")
    def test_child_processes_lose_no_count_and_repeat_none(self) -> None:
        for method in ["fork", "spawn"]:
            with self.subTest(method):
                lines, stderr = run(f"""
                    import multiprocessing, os, sys
                    program = gobblin.current()
                    def count(shared):
                        with gobblin.task("own") as own:
                            for _ in range(10):
                                for work in [own, shared, program]:
                                    work.add_records()
                    if __name__ == "__main__":
                        with gobblin.task("shared") as shared:
                            for work in [shared, program] * 2:
                                work.add_records(500)
                            if os.fork() == 0:
                                shared.add_records()
                                sys.exit()
                            os.wait()
                            with multiprocessing.get_context("{method}").Pool(2) as pool:
                                pool.map(count, [shared] * 4)
                """)
                self.assertEqual([records(lines, task) for task in ["own", "shared", None]], [40, 1041, 1040], stderr)
                self.assertEqual(endings(lines), [("own", "successful", "")] * 4 + [("shared", "successful", "")])
                self.assertEqual(len({line["id"] for line in lines if "id" in line}), 5)

    def test_an_exception_goes_on_unchanged_and_gives_the_ending(self) -> None:
        lines, stderr = run("""
            import asyncio
            class Unprintable(Exception):
                def __str__(self):
                    raise RuntimeError
            for error in [KeyError("id"), Unprintable(), SystemExit(2), SystemExit(0), asyncio.CancelledError()]:
                try:
                    with gobblin.task("eu"):
                        raise error
                except BaseException as caught:
                    assert caught is error and caught.__context__ is None
                else:
                    raise AssertionError("it was hidden")
        """)
        expected = [
            ("eu", "failed", "KeyError: 'id'"),
            ("eu", "failed", "Unprintable: <Unprintable>"),
            ("eu", "failed", "SystemExit: 2"),
            ("eu", "cancelled", "stopped by SystemExit"),
            ("eu", "cancelled", "stopped by CancelledError"),
        ]
        self.assertEqual((endings(lines), stderr), (expected, ""))
        self.assertIn("raise error", lines[1]["error"])

    def test_a_checkpoint_is_written_before_the_call_returns(self) -> None:
        lines, _ = run("""
            import os
            with gobblin.stage("extract"), gobblin.task("eu", attempt=2) as task:
                for page in range(10):
                    task.add_records()
                    task.checkpoint(page)
                os._exit(0)
        """)
        self.assertEqual(
            [lines[-1][key] for key in ["stage", "task", "attempt", "checkpoint"]], ["extract", "eu", 2, "9"]
        )
        self.assertEqual(records(lines, "eu"), 10)

    MISUSE = r"""
        with gobblin.task("", attempt=0) as task:
            for bad in [None, "7", 1.5, -1, 2**64]:
                task.add_records(bad)
            for bad in [None, b"x", "\udc80"]:
                task.checkpoint(bad)
            task.set_property("file", "\udc80" + "x" * 2_000_000)
        task.add_records(1)
        task.end()
    """

    def test_bad_values_draw_one_warning_of_each_kind_and_reach_no_line(self) -> None:
        lines, stderr = run(self.MISUSE)
        self.assertEqual(len(stderr.splitlines()), 4, stderr)
        self.assertEqual(endings(lines), [("(unnamed)", "successful", "")])
        self.assertFalse(any(line.get("records") or line.get("checkpoint") for line in lines))
        self.assertLess(len(json.dumps(lines)), 50_000)

    def test_outside_exec_nothing_happens(self) -> None:
        self.assertEqual(run(self.MISUSE, report=None), ([], ""))

    def test_a_file_that_cannot_be_written_draws_one_warning(self) -> None:
        _, stderr = run("for n in range(3):\n    with gobblin.task(n): pass", report="missing")
        self.assertRegex(stderr, r"\Agobblin: .*GOBBLIN_REPORT cannot be written.*\n\Z")
