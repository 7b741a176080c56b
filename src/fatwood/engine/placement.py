"""Gives each waiting step to the first machine that has room for it.

Every machine has a scheduler of its own. A step waits at all those that may run it.
"""

import heapq
from collections.abc import Callable, Collection, Iterator

from fatwood.engine.scheduler import Scheduler, Ticket

Places = Callable[[], Collection[Scheduler]]


class Placement:
    def __init__(self, local: Scheduler) -> None:
        self.local = local
        self.workers: Collection[Scheduler] = ()
        self._waiting: dict[Ticket, Places] = {}
        self._places: dict[Ticket, set[Scheduler]] = {}  # where each waits or runs

    @property
    def cores(self) -> int:
        return self.local.cores + sum(worker.cores for worker in self.workers)

    @property
    def seconds(self) -> float:
        """The work of all the steps that wait or run."""
        return sum(ticket.seconds for ticket in self._places)

    @property
    def longest_seconds(self) -> float:
        return max((ticket.seconds for ticket in self._places), default=0)

    def submit(self, ticket: Ticket, places: Places | None = None) -> None:
        """With no `places`, the step runs on this machine."""
        if places:
            self._waiting[ticket] = places
        self._offer(ticket, places() if places else [self.local])

    def release(self, ticket: Ticket) -> None:
        self._waiting.pop(ticket, None)
        for place in self._places.pop(ticket, ()):
            place.release(ticket)

    def reconsider(self) -> None:
        """Workers have come or gone, or predictions have changed."""
        for ticket, places in self._waiting.items():
            self._offer(ticket, places())

    def admit(self, now: float) -> Iterator[tuple[Ticket, Scheduler]]:
        """The idlest worker chooses first. This machine comes last, as it has work of its own."""
        turns = [(-one.free_cores, order, one) for order, one in enumerate(self.workers)]
        heapq.heapify(turns)
        while turns:
            _, order, worker = heapq.heappop(turns)
            for ticket in worker.admit(now, most=1):
                heapq.heappush(turns, (-worker.free_cores, order, worker))
                yield self._taken(ticket, worker)
        for ticket in self.local.admit(now):
            yield self._taken(ticket, self.local)

    def _taken(self, ticket: Ticket, place: Scheduler) -> tuple[Ticket, Scheduler]:
        self._waiting.pop(ticket, None)
        self._offer(ticket, [place])
        return ticket, place

    def _offer(self, ticket: Ticket, places: Collection[Scheduler]) -> None:
        before, after = self._places.get(ticket, set()), set(places)
        for place in before - after:
            place.release(ticket)
        for place in after - before:
            place.submit(ticket)
        self._places[ticket] = after
