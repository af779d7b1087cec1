"""The order of eviction, on a clock of the test's own."""

from hypothesis import given
from hypothesis import strategies as st

from inferpool_worker.engine.blocks import BlockPool
from inferpool_worker.engine.scheduler import divide
from inferpool_worker.limits import cpu_count, free_memory


def cached(pool, parent, name, priority=35, seconds=None):
    block = pool.allocate()
    block.tokens, block.parent, parent.children[name] = name, parent, block
    block.priority, block.priority_seconds = priority, seconds
    return block


def test_a_priority_ends_its_duration_after_the_last_release():
    now = 0
    pool = BlockPool(3, lambda: now)
    root = pool.root("scope")
    brief = cached(pool, root, b"brief", 90, seconds=10)
    others = [cached(pool, root, name, 50) for name in (b"older", b"newer")]
    for block in (brief, *others):
        pool.release(block)
    now = 8
    pool.acquire(brief)
    pool.release(brief)
    now = 12
    assert pool.allocate().id == others[0].id
    now = 19
    assert pool.allocate().id == brief.id


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 100)), min_size=1, max_size=30))
def test_no_block_goes_before_its_descendants(tree):
    pool = BlockPool(len(tree))
    blocks = [pool.root("scope")]
    for i, (parent, priority) in enumerate(tree):
        blocks.append(cached(pool, blocks[parent % len(blocks)], bytes([i]), priority))
    left = {block.id: block for block in blocks[:0:-1]}
    for block in left.values():
        pool.release(block)
    while left:
        lowest = min(block.priority for block in left.values() if not block.children)
        evicted = left.pop(pool.allocate().id)
        assert (evicted.children, evicted.priority) == ({}, lowest)


@given(st.integers(16, 256), st.lists(st.integers(2, 5000), min_size=1, max_size=32))
def test_a_step_is_filled_and_the_oldest_prompt_always_advances(budget, needs):
    counts = divide(budget, needs)
    assert sum(counts) == min(budget, sum(needs))
    assert counts[0] > 0
    assert all(count <= need for count, need in zip(counts, needs, strict=True))


def test_threads_and_memory_follow_the_container(tmp_path):
    (tmp_path / "cpu.max").write_text("max 100000\n")
    (tmp_path / "memory.max").write_text("max\n")
    assert cpu_count(tmp_path) == cpu_count(tmp_path / "none")
    assert free_memory(tmp_path) > 2**27
    (tmp_path / "cpu.max").write_text("150000 100000\n")
    (tmp_path / "memory.max").write_text(f"{2**27}\n")
    assert cpu_count(tmp_path) == 1
    assert free_memory(tmp_path) < 2**27
