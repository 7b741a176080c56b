"""How much memory some steps should hold at each moment to come. Times are seconds from now."""

import bisect
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

_TREND_SECONDS = 5  # the least in which a step shows how it grows
_LEAST_SECONDS = 0.1
_LATE_SHARE = 1.05  # of the predicted time, by which a step should have ended
_LEARNING_SHARE = 0.3
_LONG_SECONDS = 60


class Course(NamedTuple):
    """One step: its memory climbs evenly to the top, and stays there until the step ends."""

    first_bytes: float
    top_bytes: float
    climb_seconds: float
    seconds: float

    @property
    def byte_seconds(self) -> float:
        unused = (self.top_bytes - self.first_bytes) * self.climb_seconds / 2
        return self.top_bytes * self.seconds - unused

    def bytes_at(self, age: float) -> float:
        if age >= self.climb_seconds:
            return self.top_bytes
        return self.first_bytes + (self.top_bytes - self.first_bytes) * age / self.climb_seconds


class Habit(NamedTuple):
    """What the steps of one kind have shown on this machine."""

    climb_share: float = 0  # of a step's time, in which its memory climbs
    pace: float = 1  # real seconds for each predicted one
    size_share: float = 0.9  # real bytes for each predicted one, which has a margin

    @staticmethod
    def guess(seconds: float) -> Habit:
        """A long compile gathers its memory kernel by kernel. A short one may take it at once."""
        return Habit(climb_share=1 if seconds >= _LONG_SECONDS else 0)

    def towards(self, seen: Habit) -> Habit:
        pairs = zip(self, seen, strict=True)
        return Habit(*(old + (new - old) * _LEARNING_SHARE for old, new in pairs))


@dataclass
class Growth:
    """How a running step has used memory so far."""

    started_at: float = 0
    predicted_bytes: int = 0
    age: float = 0
    changed_at_age: float = 0
    level_bytes: int = 0
    most_bytes: int = 0
    byte_seconds: float = 0
    was_stopped: bool = False

    def note(self, used_bytes: int, now: float) -> None:
        self.byte_seconds += used_bytes * (now - self.started_at - self.age)
        self.age, self.most_bytes = now - self.started_at, max(self.most_bytes, used_bytes)
        # A fall counts too: cicc frees its front end's memory, and then climbs again.
        if not self.level_bytes * 0.8 <= used_bytes <= self.level_bytes * 1.01:
            self.changed_at_age, self.level_bytes = self.age, used_bytes

    def rest_of(self, planned: Course, used_bytes: int) -> Course:
        """The plan holds until the step has shown a trend of its own."""
        age, top = self.age, max(planned.top_bytes, used_bytes)
        # The longer it is overdue, the longer it should still take.
        due = planned.seconds * _LATE_SHARE - age
        left = max(due, -due / 2, age * 0.05, _LEAST_SECONDS)
        if age < _TREND_SECONDS or planned.first_bytes or not used_bytes:
            return Course(used_bytes, top, max(planned.climb_seconds - age, 0), left)
        if age - self.changed_at_age > max(_TREND_SECONDS, age * 0.15):
            return Course(used_bytes, used_bytes, 0, left)
        top = max(top, used_bytes * 1.05)
        return Course(used_bytes, top, (top - used_bytes) * age / used_bytes, left)

    def habit(self, predicted_seconds: float) -> Habit | None:
        """None if the run was too short to tell, or was cut off."""
        figures = (self.most_bytes, self.predicted_bytes, predicted_seconds)
        if self.age < _TREND_SECONDS or self.was_stopped or not all(figures):
            return None
        return Habit(
            # that of an even climb with the same area under it
            climb_share=min(2 * (1 - self.byte_seconds / (self.most_bytes * self.age)), 1),
            pace=min(max(self.age / predicted_seconds, 0.25), 4),
            size_share=min(max(self.most_bytes / self.predicted_bytes, 0.7), 1),
        )


class Forecast:
    """The sum of courses. It falls only when one ends, so it peaks just before such moments."""

    def __init__(self, courses: Iterable[tuple[float, Course]], limit_bytes: float) -> None:
        """Each course comes with its start."""
        changes = []  # when, by how many bytes, and by how many bytes a second
        for start, course in courses:
            climb = min(course.climb_seconds, course.seconds)
            first, last = course.bytes_at(0), course.bytes_at(course.seconds)
            slope = (last - first) / climb if climb else 0
            changes += [(start, first, slope), (start + climb, 0, -slope)]
            changes.append((start + course.seconds, -last, 0))
        self._limit_bytes = limit_bytes
        self._times: list[float] = []
        self._before: list[tuple[float, float]] = []  # the bytes and the slope, just before each
        self._ends: list[float] = []
        at = size = slope = 0.0
        for moment, jump, bend in sorted(changes):
            size += slope * (moment - at)
            self._times.append(at := moment)
            self._before.append((size, slope))
            size, slope = size + jump, slope + bend
            if jump < 0:
                self._ends.append(moment)

    def fits(self, course: Course, start: float = 0) -> bool:
        end = start + max(course.seconds, _LEAST_SECONDS)
        during = self._ends[bisect.bisect(self._ends, start) : bisect.bisect(self._ends, end)]
        return all(
            self._bytes_before(moment) + course.bytes_at(moment - start) <= self._limit_bytes
            for moment in (*during, end)
        )

    def wait_for(self, course: Course, least: float) -> float:
        """`least`, or the first end of a step after which it fits, or else the last end."""
        starts = [least, *(end for end in self._ends if end > least)]
        return next((start for start in starts if self.fits(course, start)), starts[-1])

    def _bytes_before(self, moment: float) -> float:
        index = bisect.bisect_left(self._times, moment)
        if index == len(self._times):
            return 0
        size, slope = self._before[index]
        return size - slope * (self._times[index] - moment)
