"""What the progress line says of the work that is left."""

from fatwood.engine.journal import Journal, StepRecord
from fatwood.engine.steps import Tool


def test_calls_that_are_announced_and_not_yet_made_count_like_the_others():
    journal = Journal()
    journal.announce(100)
    for call in "ab":
        journal.plan(StepRecord(call, Tool.PREPROCESS, "", 1, 0), call)
        journal.plan(StepRecord(call, Tool.HOST, "", 9, 0), call)
    progress = journal.progress(cores=2, memory_bytes=0)
    assert (progress.done, progress.total, progress.seconds_left) == (0, 200, 500)
