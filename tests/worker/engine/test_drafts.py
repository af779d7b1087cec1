from inferpool_worker.arrays import as_tokens
from inferpool_worker.engine.drafts import Drafter

TEXT = list(range(100, 130))


def guess(drafter, tail, boldly=True):
    return drafter.propose(as_tokens([*TEXT, 7, *tail]), boldly=boldly).tolist()


def test_a_longer_match_earns_a_longer_guess():
    assert [guess(Drafter(), TEXT[:n]) for n in (1, 2, 4)] == [[], [102], [104, 105, 106]]
    assert [guess(Drafter(), TEXT[:n], boldly=False) for n in (7, 8)] == [[], [108, 109]]


def test_a_sure_guess_doubles_after_a_hit_and_halves_after_a_miss():
    drafter, lengths = Drafter(), []
    for hit in (True, True, True, False, False, False, False):
        lengths.append(len(guess(drafter, TEXT[:8])))
        drafter.learn(lengths[-1], lengths[-1] * hit)
    assert lengths == [2, 4, 8, 8, 4, 2, 1]


def test_short_matches_rest_after_many_misses():
    drafter = Drafter()
    for _ in range(8):
        drafter.learn(len(guess(drafter, TEXT[:2])), 0)
    assert guess(drafter, TEXT[:2]) == []
    drafter.learn(len(guess(drafter, TEXT[:8])), 1)
    assert guess(drafter, TEXT[:2]) == [102]
