"""The scheduler's promises, over simulated builds and in single decisions."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from replay import GIB, Task, bounds, exact_ticket, simulate
from scale import many_steps
from simulate import CHAIN, contenders, workload

from fatwood.build.history import Run
from fatwood.engine.costs import Hint
from fatwood.engine.forecast import Course, Forecast
from fatwood.engine.scheduler import Scheduler, Ticket
from fatwood.engine.steps import Step, Tool

MEMORY = 16 * GIB


def ticket(gib=0, priority=0, seconds=100, **fields):
    return Ticket(object(), priority, seconds, lambda: int(gib * GIB), **fields)


def admitted(scheduler, *tickets, now=0):
    for one in tickets:
        scheduler.submit(one)
    return scheduler.admit(now)


class Watched(Scheduler):
    """Checks each decision."""

    def admit(self, now):
        started = super().admit(now)
        if len(self.running) > 1:
            assert sum(one.cores for one in self.running) <= self.cores
            assert not any(one.alone for one in self.running)
            if started:
                assert sum(one.used_bytes for one in self.running) <= self.memory_bytes
                assert max(one.claim_bytes for one in started) <= self.memory_bytes or (
                    started[0] is next(iter(self.running))
                )
        return started

    def overflow(self):
        stopped = super().overflow()
        kept = [*self.running][: len(self.running) - len(stopped)]
        assert kept + stopped[::-1] == [*self.running]
        assert kept or not self.running
        assert len(kept) < 2 or sum(one.used_bytes for one in kept) < self.memory_bytes
        assert all(one.claim_bytes >= int(1.5 * one.used_bytes) for one in stopped)
        return stopped


@st.composite
def builds(draw):
    """Any graph, with steps larger than the machine and predictions that are far out."""
    tickets = {}
    for _ in range(draw(st.integers(1, 25))):
        after = (
            draw(st.lists(st.sampled_from([*tickets]), max_size=2, unique=True)) if tickets else []
        )
        seconds, gib = draw(st.integers(1, 60)), draw(st.integers(0, 20))
        ramp = draw(st.sampled_from([0.01, 0.5, 1]))
        task = Task("a.cu", Step(Tool.CICC, ()), seconds, gib * GIB, ramp, after)
        errors = st.sampled_from([1, 0.1, 0.5, 3])
        tickets[task] = ticket(
            gib * draw(errors),
            priority=draw(st.integers(0, 9)),
            seconds=seconds * draw(errors),
            alone=draw(st.integers(0, 9)) == 9,
        )
    return tickets


@given(builds(), st.integers(1, 8))
def test_every_step_ends_once_within_the_limits(tickets, cores):
    tasks, ended = [*tickets], []
    outcome = simulate(tasks, Watched(cores, MEMORY), tickets.get, ended.append)
    assert len(ended) == len(tasks) and set(ended) == set(tasks)
    if max(task.peak_bytes for task in tasks) <= MEMORY and outcome.peak_bytes <= MEMORY:
        assert outcome.seconds >= max(bounds(tasks, cores, MEMORY).values()) - 1e-6
    # The oldest step is never stopped, so nothing is slower than one step at a time.
    assert outcome.seconds <= sum(task.seconds for task in tasks) + 1e-6


@given(st.lists(st.integers(1, 20), min_size=1))
def test_steps_that_will_peak_together_fit_in_memory_or_run_alone(sizes):
    started = admitted(Scheduler(64, MEMORY), *map(ticket, sizes))
    margin = 1.1  # of each prediction
    assert len(started) == 1 or 0 < sum(one.claim_bytes for one in started) <= MEMORY * margin


@given(st.lists(st.integers(0, 99), min_size=1), st.integers(1, 8))
def test_the_longest_paths_go_first(paths, cores):
    tickets = [Ticket(n % 3, path, 1, lambda: 1) for n, path in enumerate(paths)]
    expected = sorted(tickets, key=lambda one: -one.priority)[:cores]
    assert admitted(Scheduler(cores, MEMORY), *tickets) == expected


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(1, 20), st.integers(1, 4)), min_size=60, max_size=60))
def test_a_stream_of_small_steps_does_not_starve_a_large_one(small):
    def task(seconds, gib, after=()):
        return Task("a.cu", Step(Tool.CICC, ()), seconds, gib * GIB, 0.4, after)

    first = task(1, 1)
    large = task(100, 14, [first])
    tickets = {one: exact_ticket(one) for one in (first, large, *(task(*s) for s in small))}
    simulate([*tickets], Watched(4, MEMORY), tickets.get)
    assert (
        tickets[large].growth.started_at <= 1 + 20
    )  # when those that ran beside the first have ended


def test_only_steps_that_cannot_delay_a_waiting_one_pass_it():
    scheduler = Scheduler(8, MEMORY)
    admitted(scheduler, ticket(8, seconds=20))
    large, slow, quick = ticket(14, 9, 20), ticket(4, 5, seconds=50), ticket(4, 1, seconds=10)
    assert admitted(scheduler, large, slow, quick) == [quick]


def test_a_step_that_must_be_alone_waits_for_an_empty_machine_and_keeps_it():
    scheduler, lonely = Scheduler(8, MEMORY), ticket(priority=9, alone=True)
    (earlier,) = admitted(scheduler, ticket())
    assert admitted(scheduler, lonely, ticket()) == []
    scheduler.release(earlier)
    assert admitted(scheduler) == [lonely]


def test_overflow_stops_the_youngest_which_then_waits_for_more_room():
    scheduler = Scheduler(8, MEMORY)
    old, middle, young = admitted(scheduler, ticket(1), ticket(1), ticket(1))
    old.used_bytes, middle.used_bytes, young.used_bytes = 6 * GIB, 6 * GIB, 4 * GIB
    assert scheduler.overflow() == [young]
    assert young.claim_bytes == 6 * GIB
    scheduler.release(young)
    assert admitted(scheduler, young, now=10) == []
    scheduler.release(old)
    assert admitted(scheduler, now=11) == [young]


def test_memory_that_a_settled_step_never_took_goes_to_another():
    scheduler, second = Scheduler(8, MEMORY), ticket(10)
    (first,) = admitted(scheduler, ticket(10), second)
    first.used_bytes = 3 * GIB
    assert admitted(scheduler, now=10) == []
    assert admitted(scheduler, now=20) == [second]


def test_many_long_steps_start_apart_and_a_few_at_once():
    def starts(count):
        tasks = [Task("a.cu", Step(Tool.CICC, ()), 100, 4 * GIB, 1) for _ in range(count)]
        tickets = {task: exact_ticket(task) for task in tasks}
        outcome = simulate(tasks, Watched(8, MEMORY), tickets.get)
        return {one.growth.started_at for one in tickets.values()}, outcome

    assert starts(3)[0] == {0}
    in_waves_of_four = 40 / 4 * 100
    assert starts(40)[1].seconds < 0.85 * in_waves_of_four


def test_a_step_that_falls_and_climbs_again_has_not_settled():
    scheduler = Scheduler(8, MEMORY)
    (first,) = admitted(scheduler, ticket(10), ticket(10))
    for now, gib in ((6, 9), (12, 1), (18, 2), (24, 3)):
        first.used_bytes = gib * GIB
        assert admitted(scheduler, now=now) == []


@pytest.mark.parametrize(("ramp", "overlap"), [(0, False), (1, True)])
def test_steps_overlap_once_their_kind_has_shown_that_it_climbs_slowly(ramp, overlap):
    tasks = [Task("a.cu", Step(Tool.CICC, ()), 100, 12 * GIB, ramp) for _ in range(6)]
    outcome = simulate(tasks, Watched(8, MEMORY), exact_ticket)
    assert (outcome.seconds < 550) == overlap
    assert outcome.peak_bytes <= MEMORY


courses = st.builds(
    lambda first, more, climb, seconds: Course(first, first + more, climb, seconds),
    *(st.integers(least, 9) for least in (0, 1, 0, 1)),
)


@given(st.lists(st.tuples(st.integers(0, 5), courses), max_size=6), courses, st.integers(0, 9))
def test_a_forecast_is_the_sum_of_its_courses(others, course, start):
    def total(moment):
        return sum(
            one.bytes_at(moment - at)
            for at, one in (*others, (start, course))
            if at < moment <= at + one.seconds
        )

    peak = max(total(start + tenth / 10) for tenth in range(1, course.seconds * 10 + 1))
    assert Forecast(others, peak + 0.01).fits(course, start)
    assert not Forecast(others, peak - 0.01).fits(course, start)


def test_the_busy_threads_of_a_step_hold_cores():
    scheduler = Scheduler(4, MEMORY)
    (threaded,) = admitted(scheduler, ticket())
    threaded.cores = 3
    assert len(admitted(scheduler, ticket(), ticket())) == 1


def test_a_changed_priority_counts_and_a_released_step_never_starts():
    scheduler, (low, high, gone) = Scheduler(8, MEMORY), (ticket(0, n) for n in (1, 2, 3))
    for one in (low, high, gone):
        scheduler.submit(one)
    scheduler.release(gone)
    low.priority = 9
    assert admitted(scheduler, low) == [low, high]


def test_ten_thousand_steps_keep_the_cores_busy():
    tasks, machine = many_steps(10_000), (16, 64 * GIB)
    outcome = simulate(tasks, Watched(*machine), exact_ticket, look_seconds=5)
    assert 1 <= outcome.seconds / max(bounds(tasks, *machine).values()) < 1.01


def test_the_benchmark_runs_and_history_beats_any_fixed_number_of_jobs():
    small = dict.fromkeys(CHAIN, Run(0, 1, 1, GIB // 4))
    files = {f"{gib}.cu": small | {Tool.CICC: Run(0, 0, 10 * gib, gib * GIB)} for gib in (1, 2, 5)}
    tasks = workload(files, architectures=1, ramps=dict.fromkeys(CHAIN, 0.5))
    hints = [Hint("*", 30, GIB)]
    cold, warm, best, own = (run for _, run in contenders(tasks, 8, MEMORY, hints))
    assert max(bounds(tasks, 8, MEMORY).values()) < warm.seconds < best.seconds < own.seconds
    assert max(cold.peak_bytes, warm.peak_bytes, best.peak_bytes) <= MEMORY
