"""Decides which steps run: the longest path first, within the cores and the memory.

It starts and stops nothing itself, and is told the time, so that it can also be simulated.
"""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field

_ADMIT_SHARE = 0.88  # of the memory; the rest absorbs wrong predictions
_STOP_SHARE = 0.94  # and this, growth between two looks
_ROOM_AFTER_STOP = 1.5
_AHEAD_SECONDS = tuple(2 * 1.3**n for n in range(24))  # when memory is forecast for
_TREND_SECONDS = 5  # the least in which a step shows how it grows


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
    started_at: float = field(default=0, init=False)
    grown_at: float = field(default=0, init=False)
    grown_to_bytes: int = field(default=0, init=False)

    @property
    def claim_bytes(self) -> int:
        return max(self.predict_bytes(), self.least_bytes, self.used_bytes)

    def give_room(self, used_bytes: int) -> None:
        """It was stopped at that size."""
        self.least_bytes = int(max(self.claim_bytes, used_bytes * _ROOM_AFTER_STOP))

    def forecast(self, now: float | None) -> Iterator[float]:
        """Its bytes at each of `_AHEAD_SECONDS` until it should end. No `now`: if started."""
        age, used = (0, 0) if now is None else (now - self.started_at, self.used_bytes)
        top = max(self.claim_bytes, used * 1.05)
        if self.least_bytes:  # It has proved us wrong once, so it gets all its room at once.
            bytes_a_second = top
        elif now is None or age < _TREND_SECONDS:
            bytes_a_second = top / min(max(self.seconds * 0.4, 1), 120)
        else:
            has_settled = now - self.grown_at > max(_TREND_SECONDS, age * 0.15)
            bytes_a_second = 0 if has_settled else used / age
        seconds_left = max(self.seconds - age, age * 0.2)
        for ahead in _AHEAD_SECONDS:
            if ahead <= seconds_left + _AHEAD_SECONDS[0]:
                yield min(top, used + bytes_a_second * ahead)


class Scheduler:
    def __init__(self, cores: int, memory_bytes: int) -> None:
        self.cores = cores
        self.memory_bytes = memory_bytes
        self.other_bytes = 0  # held by the build system and by fatwood itself
        self.running: dict[Ticket, None] = {}  # oldest first
        self._waiting: dict[Ticket, int] = {}
        self._queues: defaultdict[Hashable, list[tuple[float, int, Ticket]]] = defaultdict(list)
        self._serial = itertools.count()

    @property
    def free_cores(self) -> int:
        return self.cores - sum(ticket.cores for ticket in self.running)

    @property
    def spare_bytes(self) -> int:
        claimed = sum(ticket.claim_bytes for ticket in self.running)
        return self.memory_bytes - self.other_bytes - claimed

    def could_hold(self, ticket: Ticket) -> bool:
        """Whether the step should fit with nothing beside it."""
        return ticket.claim_bytes <= self.memory_bytes - self.other_bytes

    def submit(self, ticket: Ticket) -> None:
        serial = self._waiting[ticket] = next(self._serial)
        size_class = int(ticket.claim_bytes**0.25) // 16
        heapq.heappush(self._queues[ticket.kind, size_class], (-ticket.priority, serial, ticket))

    def release(self, ticket: Ticket) -> None:
        """The step has ended, or is no longer wanted."""
        self.running.pop(ticket, None)
        self._waiting.pop(ticket, None)

    def admit(self, now: float, most: int | None = None) -> list[Ticket]:
        """The steps to start now."""
        for each in self.running:
            if each.used_bytes > each.grown_to_bytes * 1.01:
                each.grown_at, each.grown_to_bytes = now, each.used_bytes
        started: list[Ticket] = []
        while len(started) != most and (ticket := self._next(now)):
            del self._waiting[ticket]
            ticket.started_at = ticket.grown_at = now
            ticket.used_bytes = ticket.grown_to_bytes = 0
            self.running[ticket] = None
            started.append(ticket)
        return started

    def overflow(self) -> list[Ticket]:
        """The youngest steps, which must stop and be queued again so that the others fit."""
        used = self.other_bytes + sum(ticket.used_bytes for ticket in self.running)
        stopped = []
        for ticket in reversed([*self.running][1:]):
            if used <= self.memory_bytes * _STOP_SHARE:
                break
            used -= ticket.used_bytes
            ticket.give_room(ticket.used_bytes)
            stopped.append(ticket)
        return stopped

    def _next(self, now: float) -> Ticket | None:
        if self.free_cores <= 0 or any(ticket.alone for ticket in self.running):
            return None
        heads = self._heads()
        if not heads or not self.running:
            return heads[0] if heads else None
        first, *others = heads
        if first.alone:
            return None
        free_bytes = self.memory_bytes * _ADMIT_SHARE - self.other_bytes
        free_bytes -= sum(ticket.claim_bytes for ticket in self.running)
        if first.claim_bytes <= free_bytes:
            return first
        # Steps are not all at their peaks at once. If this bet is lost, the youngest is stopped.
        room = self._room_ahead(now)
        if _fits(first, room):
            return first
        # Others may go ahead if they do not delay it: they end in time, or leave it enough room.
        wait, spare_bytes = self._room_for(first, free_bytes, now)
        for ticket in others:
            is_harmless = ticket.seconds <= wait or ticket.claim_bytes <= spare_bytes
            may_pass = is_harmless and not ticket.alone
            if may_pass and (ticket.claim_bytes <= free_bytes or _fits(ticket, room)):
                return ticket
        return None

    def _room_ahead(self, now: float) -> list[float]:
        """The bytes that should be free at each of `_AHEAD_SECONDS`."""
        room = [self.memory_bytes * _STOP_SHARE - self.other_bytes] * len(_AHEAD_SECONDS)
        for ticket in self.running:
            for moment, size in enumerate(ticket.forecast(now)):
                room[moment] -= size
        return room

    def _heads(self) -> list[Ticket]:
        """The most urgent step of each queue, most urgent first."""
        for queue in self._queues.values():
            while queue and self._waiting.get(queue[0][2]) != queue[0][1]:
                heapq.heappop(queue)
        return [ticket for *_, ticket in sorted(q[0] for q in self._queues.values() if q)]

    def _room_for(self, ticket: Ticket, free_bytes: float, now: float) -> tuple[float, float]:
        """The seconds until it fits, and the memory that will be left beside it."""
        wait = 0.0
        for other in sorted(self.running, key=lambda one: one.started_at + one.seconds):
            if free_bytes >= ticket.claim_bytes:
                break
            wait = other.started_at + other.seconds - now
            free_bytes += other.claim_bytes
        return wait, free_bytes - ticket.claim_bytes


def _fits(ticket: Ticket, room: list[float]) -> bool:
    return all(size <= free for size, free in zip(ticket.forecast(None), room, strict=False))
