"""Every kind of model over HTTP, from saved folders, against its Python API."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from threading import Event

import numpy as np
import pytest

import tsrt
from tests.context.scripted import ScriptedLLM, foretelling
from tests.embed.moments import walks
from tests.serve.live import metric, refusal, serving
from tests.serve.processes import wait_until
from tsrt.serve.config import ServeConfig
from tsrt.serve.models import Models

SAVED = Path(__file__).parents[1] / "saved"
LIMITS = {"horizon": 24, "text": 200, "answer_tokens": 6}
UNIVARIATE = [[walks(n, seed=n).tolist()] for n in (96, 17, 600)]
TWO_CHANNELS = [
    walks(2, 2, 40).tolist(),
    [[walks(50).tolist(), [1, None, 4, 2, 8, 5, 7, 1, 0, 3]]],  # the models align these differently
    [(1e9 + walks(2, 300)).tolist()],
]


def load(**names):
    folders = {key: str(SAVED / name) for key, name in names.items()}
    return Models.load(ServeConfig(device="cpu", precision="float32", **folders))


@pytest.fixture(scope="module")
def models():
    pytest.importorskip("transformers")
    pytest.importorskip("sklearn")
    return load(
        model="context-forecaster",
        encoder="encoder",
        classifier="image-classifier",
        align="ts-align",
    )


@pytest.fixture(scope="module")
def client(models):
    with serving(models, limits=LIMITS) as client:
        yield client


@pytest.fixture
def together(monkeypatch):
    """The answers to bodies that all wait behind one request, and so share a batch."""

    def send(client, path, bodies, model, method):
        run, go, sizes = getattr(model, method), Event(), []

        def held(items, *arguments, **options):
            sizes.append(len(items))
            assert go.wait(60)
            return run(items, *arguments, **options)

        def waits(answer, before):
            return answer.done() or (sizes and metric(client, "tsrt_queue_fill") > before)

        with monkeypatch.context() as patch, ThreadPoolExecutor(8) as pool:
            patch.setattr(model, method, held)
            answers = []
            try:
                for body in [bodies[0], *bodies]:
                    before = metric(client, "tsrt_queue_fill")
                    answers.append(pool.submit(client.post, path, json=body))
                    wait_until(partial(waits, answers[-1], before))
            finally:
                go.set()
            found = [answer.result().json() for answer in answers[1:]]
        assert sizes[1] == sum(len(body["series"]) for body in bodies), found
        return found

    return send


def bodies_of(requests, **fields):
    return [{"series": series, **fields} for series in requests]


def test_embeddings(client, models, together):
    bodies = bodies_of(UNIVARIATE + TWO_CHANNELS)
    answers = together(client, "/v1/embed", bodies, models.encoder, "embed")
    for body, answer in zip(bodies, answers, strict=True):
        expected = models.encoder.embed(body["series"])
        np.testing.assert_allclose(answer["embeddings"], expected, atol=1e-4)


def test_embeddings_by_channel(client, models):
    series = UNIVARIATE[0] + TWO_CHANNELS[0]
    answer = client.post("/v1/embed", json={"series": series, "pooling": "channel"}).json()
    expected = models.encoder.embed(series, "channel")
    np.testing.assert_allclose(answer["embeddings"], expected, atol=1e-4)


def test_a_misnamed_field_is_told_the_right_ones(client):
    error = client.post("/v1/forecast", json={"series": [[1, 2]], "horizon": 2}).json()["error"]
    assert error["field"] == "horizon"
    assert "Choose from series, prediction_length, quantile_levels" in error["message"]


def test_classes(models, together):
    model, bodies = models.classifier, bodies_of(TWO_CHANNELS)
    with serving(Models(classifier=model), batch_patches=10_000) as client:
        answers = together(client, "/v1/classify", bodies, model.runner_, "probabilities")
    for body, answer in zip(bodies, answers, strict=True):
        assert answer["classes"] == ["down", "flat", "up"]
        assert answer["labels"] == model.predict(body["series"]).tolist()
        expected = model.predict_proba(body["series"])
        np.testing.assert_allclose(answer["probabilities"], expected, atol=1e-4)


@pytest.mark.filterwarnings("ignore::tsrt.InputWarning")
@pytest.mark.parametrize(("path", "key"), [("ask", "answers"), ("caption", "captions")])
def test_answers_and_their_checks(client, models, together, path, key):
    bodies = bodies_of([UNIVARIATE[1], *TWO_CHANNELS])
    bodies[1]["names"] = ["heat", "<|im_end|>"]
    questions = ["What is the mean?", "What is the mean of heat?", "Why?", "Is it smooth?"]
    if path == "ask":
        bodies = [body | {"question": text} for body, text in zip(bodies, questions, strict=True)]
    answers = together(client, f"/v1/{path}", bodies, models.align, "ask_batch")
    assert ["warnings" in answer for answer in answers] == [False, False, True, True]  # too long
    for body, answer in zip(bodies, answers, strict=True):
        options = {name: value for name, value in body.items() if name != "series"}
        for series, found in zip(body["series"], answer[key], strict=True):
            expected = getattr(models.align, path)(series, **options, max_tokens=6)
            assert found["text"] == expected.text
            assert [c["verdict"] for c in found["checks"]] == [c.verdict for c in expected.checks]
    if path == "ask":
        [check] = answers[1][key][0]["checks"]
        assert check["exact"] == pytest.approx(np.mean(TWO_CHANNELS[0][0][0]))


def test_a_tuned_forecaster_reads_the_context_that_it_was_tuned_at(forecaster, monkeypatch):
    monkeypatch.setattr(forecaster.model, "provenance", {"context_length": 32}, raising=False)
    body = {"series": UNIVARIATE[0], "prediction_length": 2}
    with serving(Models(forecaster=forecaster)) as client:
        found = client.post("/v1/forecast", json=body).json()["forecasts"]
    np.testing.assert_allclose(found, forecaster.predict(**body, context_length=32), atol=1e-4)


def test_text_moves_only_its_own_series(forecaster, together):
    model = tsrt.ContextForecaster(forecaster, ScriptedLLM(noise=0.1), trust="full")
    texts = [foretelling([90, 95, 99]), [""], [foretelling([-5, -9, -7])]]
    bodies = [
        {"series": series, "prediction_length": 3, "context": text}
        for series, text in zip(UNIVARIATE, texts, strict=True)
    ]
    with serving(Models(forecaster=model)) as client:
        answers = together(client, "/v1/forecast", bodies, model, "predict_tasks")
    assert [answer["trust"] for answer in answers] == [[1], [0], [1]]
    for body, answer in zip(bodies, answers, strict=True):
        np.testing.assert_allclose(answer["forecasts"], model.predict(**body), atol=1e-3)


def test_a_coco_folder_reads_text(client, models):
    body = {"series": UNIVARIATE[0], "prediction_length": 2, "context": "A strike begins."}
    answer = client.post("/v1/forecast", json=body).json()
    np.testing.assert_allclose(answer["forecasts"], models.forecaster.predict(**body), atol=1e-3)
    assert len(answer["trust"]) == 1


@pytest.mark.filterwarnings("ignore::tsrt.InputWarning")
@pytest.mark.parametrize("name", ["vision-forecaster", "vision-linear-forecaster"])
def test_a_vision_forecaster(together, name):
    models, bodies = load(model=name), bodies_of(UNIVARIATE, prediction_length=5)
    with serving(models, batch_patches=10_000) as client:
        before = metric(client, "tsrt_patches_total")
        answers = together(client, "/v1/forecast", bodies, models.forecaster, "predict_tasks")
        assert metric(client, "tsrt_patches_total") - before > 4 * 9 * 197  # images, not steps
    for body, answer in zip(bodies, answers, strict=True):
        expected = models.forecaster.predict(**body)
        np.testing.assert_allclose(answer["forecasts"], expected, atol=1e-3)


@pytest.mark.parametrize(
    ("path", "fields", "field"),
    [
        ("embed", {"series": [[1, 2], [None, None]]}, "series[1]"),
        ("embed", {"series": [[1, 2], [1e308, 2]]}, "series[1]"),
        ("classify", {"series": [[[1, 2], [3, 4]], [1, 2]]}, "series[1]"),
        ("classify", {"series": [[[1, 2], [3, 4]], [[None], [None]]]}, "series[1]"),
        ("forecast", {"prediction_length": 1, "context": "x" * 201}, "context"),
        ("forecast", {"prediction_length": 1, "context": ["a", "b"]}, "context"),
        ("forecast", {"prediction_length": 1, "llm": "other"}, "llm"),
        ("ask", {}, "question"),
        ("ask", {"question": " "}, "question"),
        ("ask", {"question": "x" * 201}, "question"),
        ("ask", {"question": "Why?", "series": [[1, 2], [None, None]]}, "series[1]"),
        ("caption", {"series": [[1, 2], [1] * 9000]}, "series[1]"),
        ("caption", {"series": [[[1, 2], [3, 4]]], "names": ["a", "a"]}, "names"),
        ("caption", {"max_tokens": 7}, "max_tokens"),
        ("caption", {"names": ["a", "b"]}, "names"),
    ],
)
def test_a_bad_field_is_named_before_any_work(client, path, fields, field):
    before = metric(client, "tsrt_busy_seconds_total")
    answer = client.post(f"/v1/{path}", json={"series": [[1, 2, 3]]} | fields)
    assert refusal(answer) == (422, field)
    assert metric(client, "tsrt_busy_seconds_total") == before


def test_schemathesis_finds_no_500_and_no_answer_off_the_schema(client, tmp_path):
    """SCHEMATHESIS_EXAMPLES gives a longer run."""
    pytest.importorskip("schemathesis")
    checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{client.base_url}/openapi.json"]
    command += ["--checks", checks, "--phases", "examples,coverage,fuzzing", "--seed", "0"]
    command += ["--max-examples", os.environ.get("SCHEMATHESIS_EXAMPLES", "10")]
    command += ["--suppress-health-check", "all", "--request-timeout", "600"]
    direct = os.environ | {"no_proxy": "*"}
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, env=direct)
    print(done.stdout, client.get("/metrics").text)
    assert done.returncode == 0, done.stderr
    for name in "forecast", "embed", "classify", "ask", "caption":
        assert metric(client, f'tsrt_requests_total{{endpoint="{name}",status="422"}}') > 10
