"""Reports a program's tasks, counts and cursors to the `gobblin exec` that runs it.

    with gobblin.task("eu") as task:
        task.add_records(500)

Outside `exec` it does nothing. It never raises an exception of its own, and never hides one.
"""

from gobblin._work import Stage, Task, Work, current, stage, task

__all__ = ["Stage", "Task", "Work", "current", "stage", "task"]
