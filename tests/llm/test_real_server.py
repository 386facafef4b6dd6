"""The URL client against llama.cpp's server, serving SmolLM2-135M-Instruct."""

import shutil

import pytest

import tsrt
from tests.llm.llama_server import serving
from tsrt.llm import Choice, Number, Numbers, ServerError

pytestmark = pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama-server")
KEY = "made-up-for-this-test"
QUESTION = "Why do sales rise in December?"


@pytest.fixture(scope="module")
def remote(smollm, tmp_path_factory):
    (model, local), folder = smollm, tmp_path_factory.mktemp("llama-server")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setenv("TSRT_LLM_API_KEY", KEY)
        options = ["--api-key", KEY, "--threads", 1, "--ctx-size", 1024]
        with serving(model, local.chat.tokenizer, folder, *options) as url:
            yield tsrt.llm.load(url)


def test_greedy_equals_the_local_model(remote, smollm):
    found, expected = (
        x.sample([QUESTION], max_tokens=8, temperature=0)[0] for x in (remote, smollm[1])
    )
    assert (found.texts, found.finished) == (expected.texts, [False])


def test_the_server_keeps_to_the_schema(remote):
    forms = [Numbers(3), Choice(["hot", "cold"]), Number()]
    prompts = ["Continue 10, 12, 14.", "Is ice hot or cold?", "What is 2 + 2?"]
    lists, words, numbers = remote.sample(prompts, temperature=0, constraint=forms)
    assert len(lists.values[0]) == 3
    assert words.values[0] in ("hot", "cold")
    assert isinstance(numbers.values[0], float)


def test_seeds_reach_the_server(remote):
    first, again, other = (remote.sample([QUESTION], max_tokens=6, seed=s)[0] for s in (1, 1, 2))
    assert first.texts == again.texts != other.texts


def test_its_refusals_are_passed_on(remote, monkeypatch):
    with pytest.raises(ServerError, match="context"):
        remote.sample(["up " * 2000])
    monkeypatch.setenv("TSRT_LLM_API_KEY", "wrong")
    with pytest.raises(ServerError, match="Put a valid key in"):
        remote.sample(["up"])
