"""SmolLM2-135M-Instruct itself, a Llama."""

from tests.llm.tiny import greedy
from tsrt.llm import Choice, Number


def test_greedy_equals_transformers(smollm):
    model, llm = smollm
    (group,) = llm.sample(["Why do sales rise in December?"], max_tokens=24, temperature=0)
    assert group.tokens[0].tolist() == greedy(model, group.prompt, 24)


def test_constraints_keep_what_the_model_meant(smollm):
    def echo(word):
        turns = [("user", "Say 7"), ("assistant", "7"), ("user", "Say hot"), ("assistant", "hot")]
        return [{"role": r, "content": text} for r, text in [*turns, ("user", f"Say {word}")]]

    forms = [Number(), Number(), Choice(["up", "down"])]
    groups = smollm[1].sample(
        [echo(x) for x in ("120", "3.25", "down")], temperature=0, constraint=forms
    )
    assert [group.values for group in groups] == [[120.0], [3.25], ["down"]]
