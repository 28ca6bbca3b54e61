from hypothesis import given
from hypothesis import strategies as st

from sqai_defs.protocol.grants import LEAST_TO_START, Verdict, offer
from sqai_defs.protocol.usage import Usage

usages = st.builds(Usage, *[st.integers(0, 50) | st.integers(0, 10**9)] * 5)


@given(spent=usages, unspent=usages, more=usages, free=usages, contenders=st.integers(1, 64), others=st.booleans())
def test_a_grant_covers_what_was_spent_and_never_exceeds_what_is_free(spent, unspent, more, free, contenders, others):
    held, need = spent.plus(unspent), spent.plus(more)
    answer = offer(need=need, spent=spent, held=held, free=free, contenders=contenders, others_running=others)
    assert spent.within(answer.held)
    assert answer.held.within(held.plus(free))
    if need.within(held.plus(free)):
        assert answer.verdict is Verdict.GRANTED
        assert need.within(answer.held)
    else:
        assert answer.verdict is (Verdict.WAIT if others else Verdict.SPENT)


def test_a_long_read_asks_only_a_few_times():
    held, asked, free = Usage(), 0, Usage(10**6, 10**11, 0, 0, 10**9)
    for requests in range(1, 10_000):
        if not (need := Usage(requests, duration_ms=1)).within(held):
            held = offer(need=need, spent=held, held=held, free=free, contenders=1, others_running=False).held
            asked += 1
    assert asked <= 11


def test_a_first_grant_is_a_small_share():
    free = Usage(400, 4000, 0, 0, 40_000)
    answer = offer(need=LEAST_TO_START, spent=Usage(), held=Usage(), free=free, contenders=10, others_running=False)
    assert answer.held == Usage(11, 100, 0, 0, 1001)
