"""Forecasts over HTTP: results, refusals, load and access."""

import asyncio
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
import torch

from tests.serve.live import httpx, metric, refusal, serving
from tests.serve.processes import wait_until
from tsrt.serve.app import create_app
from tsrt.serve.config import ServeConfig
from tsrt.serve.models import Models

FORECAST = "/v1/forecast"
BODY = {"series": [[1, 2, 3, 4]], "prediction_length": 2}
JSON = {"Content-Type": "application/json"}
LIMITS = {"body_bytes": 200_000, "series": 300, "channels": 4, "length": 9000, "horizon": 1500}
LIMITS |= {"patches": 1500, "values": 50_000}


@pytest.fixture(scope="module")
def models(forecaster):
    return Models(forecaster=forecaster)


@pytest.fixture(scope="module")
def client(models):
    with serving(models, limits=LIMITS, batch_patches=1000) as client:
        yield client


def post(client, **fields):
    return client.post(FORECAST, content=json.dumps(BODY | fields), headers=JSON)


@contextmanager
def occupied(client, gate):
    """While the model is held on one request. Yields a pool to send more from."""
    gate.clear()
    gate.batches.clear()
    with ThreadPoolExecutor(24) as pool:
        try:
            pool.submit(post, client)
            wait_until(lambda: gate.batches)
            yield pool
        finally:
            gate.set()


def waiting(client):
    return metric(client, 'tsrt_queue_fill{queue="numbers"}')


def test_results_equal_pythons_whatever_shares_the_batch(client, gate, forecaster):
    rng = np.random.default_rng(0)

    def walk(*shape):
        return (10.0 ** rng.integers(-3, 9) * rng.normal(size=shape).cumsum(-1)).tolist()

    covariates = {
        "target": walk(30),
        "past_covariates": {"sale": ["yes", "no", None] * 10, "open": [True, False] * 15},
        "future_covariates": {"sale": ["no", "new", "yes"]},
    }
    mixed = [
        {"series": [walk(96)]},
        {"series": [walk(5), [1, None, float("nan"), 4], walk(700)]},
        {"series": [[0, 0, 9, 0, 0, 0, 1]]},
        {"series": [[0, 0, 9, 0, 0, 0, 1]], "allow_negative": True},
        {"series": [walk(3, 40), walk(3, 17)]},
        {"series": [covariates, walk(20)]},
        {"series": [walk(96)], "quantile_levels": [0.75, 0.33]},
        {"series": [walk(96)], "context_length": 20},
        {"series": [walk(96)], "prediction_length": 1100},
        {"series": walk(150, 32)},  # large enough to be parsed aside
    ]
    bodies = [{"prediction_length": 3} | body for body in mixed]
    with occupied(client, gate) as pool:
        answers = []
        for body in [*bodies, {"series": [[1, 2], [None]], "prediction_length": 3}]:
            before = waiting(client)
            answers.append(pool.submit(post, client, **body))
            wait_until(lambda: waiting(client) > before)  # noqa: B023
    assert len(gate.batches[1]) > 150
    assert refusal(answers.pop().result()) == (422, "series[1]")
    for body, answer in zip(bodies, answers, strict=True):
        found, expected = answer.result().json(), forecaster.predict(**body)
        assert set(found) == {"quantile_levels", "forecasts"}
        assert found["quantile_levels"] == body.get("quantile_levels", [0.1, 0.5, 0.9])
        assert np.shape(found["forecasts"]) == expected.shape
        for ours, theirs in zip(found["forecasts"], expected, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-4 * np.abs(theirs).max())


def test_repairs_are_in_the_answer(client):
    warnings = post(client, series=[[1, 2] * 4200, [1, float("inf"), 2]]).json()["warnings"]
    assert "series 1 has 1 infinite value" in warnings[0]
    assert "last 8,192 steps" in warnings[1]


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"series": []}, "series"),
        ({"series": [1, 2, 3]}, "series[0]"),
        ({"series": "/etc/hostname"}, "series"),
        ({"series": [[1], []]}, "series[1]"),
        ({"series": [[1, "2"]]}, "series[0][1]"),
        ({"series": [[1, True]]}, "series[0][1]"),
        ({"series": [[10**400]]}, "series[0][0]"),
        ({"series": [[[1, 2], [3]]]}, "series[0]"),
        ({"series": [{"target": [1], "future_covariates": {"x": [1, 2]}}]}, "series[0]"),
        (
            {"series": [{"target": [1], "past_covariates": {"x": [[]]}}]},
            "series[0].past_covariates.x[0]",
        ),
        ({"series": [{"target": {"path": "x"}}]}, "series[0].target"),
        ({"model": "amazon/chronos-2"}, "model"),
        ({"prediction_length": 0}, "prediction_length"),
        ({"prediction_length": 2.5}, "prediction_length"),
        ({"quantile_levels": [0.5, 1]}, "quantile_levels[1]"),
        ({"quantile_levels": [0.001]}, "quantile_levels"),
        ({"context": ["A strike."]}, "context"),
        ({"series": [[1]] * 301}, "series"),
        ({"series": [[[1]] * 5]}, "series[0]"),
        ({"series": [[1], [1] * 9001]}, "series[1]"),
        ({"series": [[[1] * 8000] * 3]}, "series[0]"),
        ({"series": [[1] * 8000] * 7}, "series"),
        ({"prediction_length": 1501}, "prediction_length"),
        ({"prediction_length": 1000, "quantile_levels": [0.5] * 51}, "series"),
    ],
)
def test_a_bad_field_is_named_before_any_work(client, gate, fields, field):
    assert refusal(post(client, **fields)) == (422, field)
    assert not gate.batches


@pytest.mark.parametrize(
    ("content", "headers", "status"),
    [
        (b"", JSON, 400),
        (b'{"series": \xff}', JSON, 400),
        (b"[" * 10_000, JSON, 400),
        (b"[1]", JSON, 422),
        (b" " * 200_001, JSON, 413),
        ([b" " * 70_000] * 3, JSON, 413),  # chunked, with no length given
        (json.dumps(BODY), {"Content-Type": "text/plain"}, 415),
        (json.dumps(BODY), {}, 415),
    ],
    ids=range(8),
)
def test_a_bad_body_gets_a_json_error(client, content, headers, status):
    assert refusal(client.post(FORECAST, content=content, headers=headers))[0] == status


def test_a_flat_list_is_shown_how_to_nest(client):
    assert '"series": [[1, 2, 3]]' in post(client, series=[4, 5]).json()["error"]["message"]


def test_wrong_routes_get_json_errors(client):
    assert refusal(client.post("/v1/embed", json=BODY)) == (404, None)
    assert refusal(client.get(FORECAST)) == (405, None)


@pytest.mark.parametrize(
    ("fault", "status"), [(RuntimeError("secret"), 500), (torch.OutOfMemoryError("secret"), 503)]
)
def test_a_fault_shows_nothing_of_itself(client, forecaster, monkeypatch, fault, status):
    def fail(*_, **__):
        raise fault

    monkeypatch.setattr(forecaster, "predict_tasks", fail)
    answer = post(client)
    assert refusal(answer)[0] == status
    assert "secret" not in answer.text


def test_a_full_queue_answers_429_and_health_still_answers(models, gate):
    with serving(models, queue_batches=2, batch_patches=100) as client:
        with occupied(client, gate) as pool:
            answers = [pool.submit(post, client) for _ in range(20)]
            wait_until(lambda: sum(answer.done() for answer in answers) == 13)
            assert client.get("/health").status_code == 200
        answers = [answer.result() for answer in answers]
        assert sorted(answer.status_code for answer in answers) == [200] * 7 + [429] * 13
        assert all(int(a.headers["Retry-After"]) >= 1 for a in answers if a.status_code == 429)
        assert metric(client, 'tsrt_requests_total{endpoint="forecast",status="429"}') == 13


def raw_request(client, content, length):
    connection = socket.create_connection(("127.0.0.1", client.base_url.port), timeout=60)
    head = f"POST {FORECAST} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    connection.sendall(f"{head}Content-Length: {length}\r\n\r\n{content}".encode())
    return connection


def test_a_client_that_left_costs_nothing(client, gate):
    with occupied(client, gate):
        before, content = waiting(client), json.dumps(BODY)
        with raw_request(client, content, len(content)):
            wait_until(lambda: waiting(client) > before)
        wait_until(lambda: waiting(client) == before)
    assert post(client).status_code == 200
    assert [len(batch) for batch in gate.batches] == [1, 1]


def test_large_uploads_are_bounded_in_all_and_small_ones_pass(client, monkeypatch):
    monkeypatch.setattr("tsrt.serve.service.LARGE_BODIES", 1)
    large = json.dumps(BODY) + " " * 100_000

    def status():
        return client.post(FORECAST, content=large, headers=JSON).status_code

    assert status() == 200
    with raw_request(client, " " * 150_000, 150_001):
        assert post(client).status_code == 200
        wait_until(lambda: status() == 429, 30)
    wait_until(lambda: status() == 200, 30)


def test_a_stalled_upload_is_dropped(client, monkeypatch):
    monkeypatch.setattr("tsrt.serve.service.UPLOAD_SECONDS", 0.01)
    with raw_request(client, "{", 100) as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 408")


def test_it_is_ready_only_after_the_warm_up(models, gate):
    gate.clear()
    with serving(models, warm_first=False) as client:
        assert (client.get("/health").status_code, client.get("/ready").status_code) == (200, 503)
        gate.set()
        wait_until(lambda: client.get("/ready").status_code == 200)


def test_tight_limits_do_not_fail_the_warm_up(models):
    with serving(models, limits={"series": 1, "channels": 1, "length": 8}) as client:
        assert client.get("/ready").status_code == post(client).status_code == 200


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:8000", 200),
        ("[::1]:8000", 200),
        ("rebound.example", 403),
        ("127.0.0.1.example:8000", 403),
        ("localhost.example", 403),
    ],
)
def test_a_page_under_another_name_is_refused(client, host, status):
    assert client.post(FORECAST, json=BODY, headers={"Host": host}).status_code == status


def test_a_page_gets_no_permission_from_a_preflight(client):
    headers = {"Origin": "https://page.example", "Access-Control-Request-Method": "POST"}
    assert "access-control-allow-origin" not in client.options(FORECAST, headers=headers).headers


@pytest.mark.parametrize(("settings", "status"), [({}, 403), ({"no_auth": True}, 200)])
def test_with_no_key_another_machine_is_refused_whoever_listens(models, settings, status):
    async def ask():  # in memory: the address is only a label
        app = create_app(models, ServeConfig(**settings))
        transport = httpx.ASGITransport(app, client=("192.0.2.1", 1))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
            return (await client.get("/")).status_code

    assert asyncio.run(ask()) == status


def test_a_key_guards_all_but_the_probes_and_the_pages(models):
    with serving(models, api_key="a-key-for-tests") as client:
        for wrong in "Bearer a-key-for-test", "Basic a-key-for-tests", b"Bearer \xff":
            answer = client.post(FORECAST, json=BODY, headers={"Authorization": wrong})
            assert refusal(answer) == (401, "Authorization")
        paths = "/", "/metrics", "/health", "/ready", "/docs", "/openapi.json"
        assert [client.get(path).status_code for path in paths] == [401] * 2 + [200] * 4
        right = {"Authorization": "Bearer a-key-for-tests", "Host": "tsrt.example"}
        assert client.post(FORECAST, json=BODY, headers=right).status_code == 200
