"""Decides which steps run: the longest path first, within the cores and the memory.

It starts and stops nothing itself, and is told the time, so that it can also be simulated.
"""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from fatwood.engine.forecast import Course, Forecast, Growth, Habit

_SURE_SHARE = 0.88  # of the memory. Claims that fit in this need no forecast.
_ROOM_AFTER_STOP = 1.5
_SLOW_CLIMB_SHARE, _SLOW_CLIMB_SECONDS = 0.3, 20


@dataclass(eq=False)
class Ticket:
    """A step's claim on the machine."""

    kind: Hashable  # steps of one kind are alike in size
    priority: float  # the seconds of work that wait for it, its own included
    seconds: float
    predict_bytes: Callable[[], int]  # asked late, as siblings keep teaching us
    cores: int = 1
    alone: bool = False
    least_bytes: int = 0  # learnt from its own earlier runs
    used_bytes: int = 0
    peak_bytes: int = 0
    stops: int = field(default=0, init=False)
    growth: Growth = field(default_factory=Growth, init=False)  # of its latest run

    @property
    def claim_bytes(self) -> int:
        return max(self.predict_bytes(), self.least_bytes, self.used_bytes)

    def is_like(self, other: Ticket) -> bool:
        return self.kind == other.kind and self.seconds / 3 <= other.seconds <= self.seconds * 3

    def give_room(self, used_bytes: int) -> None:
        """It was stopped at that size."""
        self.least_bytes = int(max(self.least_bytes, used_bytes * _ROOM_AFTER_STOP))
        self.stops += not self.growth.was_stopped  # It may take several looks to die.
        self.growth.was_stopped = True

    def course(self, habit: Habit, *, is_running: bool) -> Course:
        """What is left of it, or what it would do if it were started."""
        top = max(self.predict_bytes() * habit.size_share, self.least_bytes)
        seconds = self.seconds * habit.pace
        if self.stops > 1:  # No more bets: it gets all its room at once.
            planned = Course(self.claim_bytes, self.claim_bytes, 0, seconds)
        else:
            planned = Course(0, top, seconds * habit.climb_share, seconds)
        return self.growth.rest_of(planned, self.used_bytes) if is_running else planned


class Scheduler:
    def __init__(self, cores: int, memory_bytes: int) -> None:
        self.cores = cores
        self.memory_bytes = memory_bytes
        self.other_bytes = 0  # held by the build system and by fatwood itself
        self.running: dict[Ticket, None] = {}  # oldest first
        self._waiting: dict[Ticket, int] = {}
        self._queues: defaultdict[Hashable, list[tuple[float, int, Ticket]]] = defaultdict(list)
        self._habits: dict[Hashable, Habit] = {}
        self._serial = itertools.count()

    @property
    def free_cores(self) -> int:
        return self.cores - sum(ticket.cores for ticket in self.running)

    @property
    def spare_bytes(self) -> int:
        claimed = sum(ticket.claim_bytes for ticket in self.running)
        return self.memory_bytes - self.other_bytes - claimed

    @property
    def stop_bytes(self) -> float:
        """The rest of the memory absorbs growth between two looks."""
        return max(self.memory_bytes * 0.94, self.memory_bytes * 0.985 - 2**29)

    def could_hold(self, ticket: Ticket) -> bool:
        """Whether the step should fit with nothing beside it."""
        return ticket.claim_bytes <= self.memory_bytes - self.other_bytes

    def submit(self, ticket: Ticket) -> None:
        serial = self._waiting[ticket] = next(self._serial)
        size_class = int(ticket.claim_bytes**0.25) // 16
        heapq.heappush(self._queues[ticket.kind, size_class], (-ticket.priority, serial, ticket))

    def release(self, ticket: Ticket) -> None:
        """The step has ended, or is no longer wanted."""
        if ticket in self.running:
            del self.running[ticket]
            if seen := ticket.growth.habit(ticket.seconds):
                self._habits[ticket.kind] = self._habits.get(ticket.kind, seen).towards(seen)
        self._waiting.pop(ticket, None)

    def admit(self, now: float, most: int | None = None) -> list[Ticket]:
        """The steps to start now."""
        for each in self.running:
            each.growth.note(each.used_bytes, now)
        started: list[Ticket] = []
        while len(started) != most and (ticket := self._next()):
            del self._waiting[ticket]
            ticket.growth = Growth(now, ticket.predict_bytes())
            ticket.used_bytes = 0
            self.running[ticket] = None
            started.append(ticket)
        return started

    def overflow(self) -> list[Ticket]:
        """The youngest steps, which must stop and be queued again so that the others fit."""
        used = self.other_bytes + sum(ticket.used_bytes for ticket in self.running)
        stopped = []
        for ticket in reversed([*self.running][1:]):
            if used <= self.stop_bytes:
                break
            used -= ticket.used_bytes
            ticket.give_room(ticket.used_bytes)
            stopped.append(ticket)
        return stopped

    def _next(self) -> Ticket | None:
        if self.free_cores <= 0 or any(ticket.alone for ticket in self.running):
            return None
        heads = self._heads()
        if not heads or not self.running:
            return heads[0] if heads else None
        first, *others = heads
        if first.alone:
            return None
        limit_bytes, course = self.stop_bytes - self.other_bytes, self._course(first)
        pause = self._pause(first, course, limit_bytes)
        sure_bytes = self.spare_bytes - self.memory_bytes * (1 - _SURE_SHARE)
        if not pause and first.claim_bytes <= sure_bytes:
            return first
        # Steps are not all at their peaks at once. If this bet is lost, the youngest is stopped.
        courses = [(0.0, self._course(one)) for one in self.running]
        forecast = Forecast(courses, limit_bytes)
        if not pause and forecast.fits(course):
            return first
        others = [one for one in others if not one.alone and not (pause and one.is_like(first))]
        if not (passing := [one for one in others if forecast.fits(self._course(one))]):
            return None
        # Others may go ahead if they do not delay it.
        forecast = Forecast([*courses, (forecast.wait_for(course, pause), course)], limit_bytes)
        return next((one for one in passing if forecast.fits(self._course(one))), None)

    def _pause(self, ticket: Ticket, course: Course, limit_bytes: float) -> float:
        """Steps that start together peak together. Spaced out, up to twice as many fit."""
        if course.climb_seconds < max(course.seconds * _SLOW_CLIMB_SHARE, _SLOW_CLIMB_SECONDS):
            return 0
        rivals = len([*itertools.islice(filter(ticket.is_like, self._waiting), self.cores)])
        ages = [one.growth.age for one in self.running if ticket.is_like(one)]
        if not ages or rivals * course.top_bytes <= limit_bytes:
            return 0
        # Each end frees a whole step's memory at once, so half of that is idle on average.
        usable_bytes = max(limit_bytes - course.top_bytes / 2, course.top_bytes, 1)
        return max(course.byte_seconds / usable_bytes - min(ages), 0)

    def _course(self, ticket: Ticket) -> Course:
        habit = self._habits.get(ticket.kind) or Habit.guess(ticket.seconds)
        return ticket.course(habit, is_running=ticket in self.running)

    def _heads(self) -> list[Ticket]:
        """The most urgent step of each queue, most urgent first."""
        for queue in self._queues.values():
            while queue and self._waiting.get(queue[0][2]) != queue[0][1]:
                heapq.heappop(queue)
        return [ticket for *_, ticket in sorted(q[0] for q in self._queues.values() if q)]
