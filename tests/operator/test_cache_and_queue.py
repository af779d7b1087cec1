"""The two parts that make news, in whatever order it comes, into one reconcile at a time."""

import asyncio

from hypothesis import given
from hypothesis import strategies as st

from inferpool_operator.kube.cache import Cache
from inferpool_operator.kube.kinds import POOL
from inferpool_operator.objects import Key
from inferpool_operator.work_queue import AT_ONCE, WorkQueue

KEY = Key("team", "chat")


def version(number, key=KEY):
    return {"metadata": key._asdict() | {"resourceVersion": str(number)}}


@given(st.lists(st.booleans(), min_size=1, max_size=6), st.randoms())
def test_the_latest_change_wins_in_any_order(deletions, random):
    history = list(enumerate(deletions, start=1))
    cache = Cache()
    for number, deleted in random.sample(history, len(history)):
        (cache.remove if deleted else cache.put)(POOL, version(number))
    assert cache.get(POOL, KEY) == (None if deletions[-1] else version(len(deletions)))


def test_a_list_drops_what_a_watch_missed_but_nothing_newer_or_elsewhere():
    cache, newer, elsewhere = Cache(), Key("team", "newer"), Key("other", "chat")
    for obj in (version(1), version(9, newer), version(2, elsewhere)):
        cache.put(POOL, obj)
    cache.keep_only(POOL, "team", set(), 5)
    assert {Key.of(obj) for obj in cache.all(POOL)} == {newer, elsewhere}


async def test_wakes_during_a_run_make_one_more_run_and_a_failure_is_retried():
    runs, done = [], asyncio.Event()

    async def work(key):
        runs.append(key)
        if len(runs) == 1:
            for _ in range(5):
                queue.wake(key)
        elif len(runs) == 2:
            raise TimeoutError
        else:
            done.set()

    queue = WorkQueue(work)
    queue.wake(KEY)
    await asyncio.wait_for(done.wait(), 30)
    await asyncio.sleep(0.01)
    assert runs == [KEY] * 3


async def test_urgent_work_passes_a_backlog_and_the_backlog_is_finished():
    keys = [Key("team", str(index)) for index in range(3 * AT_ONCE)]
    started, may_finish = [], asyncio.Event()

    async def work(key):
        started.append(key)
        await may_finish.wait()

    queue = WorkQueue(work)
    for key in keys:
        queue.wake(key)
    queue.wake(keys[-1], urgent=True)
    await asyncio.sleep(0)
    assert started == [*keys[:AT_ONCE], keys[-1]]
    may_finish.set()
    for _ in keys:
        await asyncio.sleep(0)
    assert sorted(started) == sorted(keys)
