from hypothesis import given, settings
from hypothesis import strategies as st

from tsrt.models.batching import plan_batches


@settings(deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.integers(1, 4), st.integers(3, 600)), min_size=1, max_size=200),
    st.integers(10, 3000),
    st.none() | st.integers(1, 9),
)
def test_every_task_runs_once_within_the_budget(tasks, budget, max_rows):
    rows, tokens = zip(*tasks, strict=True)
    batches = list(plan_batches(rows, tokens, budget, max_rows))
    assert sorted(i for batch in batches for i in batch.members) == list(range(len(tasks)))
    for batch in batches:
        assert batch.tokens == sum(rows[i] * tokens[i] for i in batch.members)
        assert len({rows[i] == 1 for i in batch.members}) == 1
        if len(batch.members) > 1:
            assert batch.tokens <= budget
            assert max_rows is None or sum(rows[i] for i in batch.members) <= max_rows
