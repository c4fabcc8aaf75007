"""Prints, as JSON, the times at which cronsim runs each schedule: FROM UNTIL (ZONE SCHEDULE)..."""

import json
import sys
from datetime import datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim


def times(zone: str, schedule: str, first: int, end: int) -> list[int]:
    """The seconds since the epoch, after `first` and before `end`."""
    found: list[int] = []
    for time in CronSim(schedule, datetime.fromtimestamp(first, ZoneInfo(zone))):
        second = int(time.timestamp())
        if second >= end:
            break
        # In a repeated hour, cronsim may give a time that has passed.
        if second > (found[-1] if found else first):
            found.append(second)
    return found


def main() -> None:
    first, end, *cases = sys.argv[1:]
    pairs = zip(cases[::2], cases[1::2], strict=True)
    print(json.dumps([times(zone, schedule, int(first), int(end)) for zone, schedule in pairs]))


main()
