"""The URL client against a scripted server on the loopback address."""

import json
import logging
import threading
import time
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import tsrt
from tsrt.llm import Choice, Number, Numbers, RemoteLLM, ServerError, transport

KEY = "made-up-for-this-test"


def says(text, reason="stop"):
    return 200, {"choices": [{"message": {"content": text}, "finish_reason": reason}]}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "null")
        script = self.server.script
        self.server.seen.append((self.path, self.headers["Authorization"], body))
        step = script.pop(0) if len(script) > 1 else script[0]
        if step == "hang":
            self.server.closing.wait()
        elif step == "trickle":
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
            while not self.server.closing.wait(0.02):
                self.wfile.write(b" ")
        elif step != "disconnect":
            status, reply, *headers = step(body) if callable(step) else step
            self.send_response(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(reply if isinstance(reply, bytes) else json.dumps(reply).encode())

    do_GET = do_POST

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(transport, "FIRST_PAUSE", 0.001)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("TSRT_LLM_API_KEY", KEY)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.closing = [], threading.Event()
        server.handle_error = lambda *_: None  # a client that gave up breaks the pipe
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()


def client(server, *script, **options):
    server.script = list(script)
    return RemoteLLM(server.url, "m", **{"concurrency": 1} | options)


def test_answers_keep_their_order_and_seeds(server):
    llm = client(
        server, lambda b: says(f"{b['messages'][0]['content']} {b['seed']}"), concurrency=4
    )
    groups = llm.sample(["a", "b"], 3, max_tokens=7, temperature=0.5, seed=[1, 2])
    assert [text[0] for group in groups for text in group.texts] == list("aaabbb")
    assert len({text[2:] for group in groups for text in group.texts}) == 6
    assert llm.sample(["b"], 2, seed=2)[0].texts == groups[1].texts[:2]
    path, authorization, body = server.seen[0]
    assert (path, authorization) == ("/v1/chat/completions", f"Bearer {KEY}")
    assert (body["model"], body["max_tokens"], body["temperature"]) == ("m", 7, 0.5)


def test_what_does_not_parse_is_dropped_and_counted(server):
    good = ["1, 2", '{"answer": [3, 4]}', '<think>9, 9</think>```json\n{"answer": [5, 6]}\n```']
    bad = ["1, 2, 3", "I cannot say", '{"answer": [NaN, 1]}', '{"answer": [[1], 2]}', "[]", None]
    llm = client(server, *map(says, good + bad), says("7, 8", "length"))
    with pytest.warns(tsrt.InputWarning, match="Dropped 7 of 10"):
        (group,) = llm.sample(["a"], 10, constraint=Numbers(2))
    assert (group.values, group.dropped, len(server.seen)) == ([[1, 2], [3, 4], [5, 6]], 7, 10)
    schema = server.seen[0][2]["response_format"]["json_schema"]["schema"]
    assert schema["properties"]["answer"]["minItems"] == 2


def test_zero_and_choices_are_kept(server):
    llm = client(server, says("0"), says('{"answer": "up"}'), structured=False)
    groups = llm.sample(["a", "b"], constraint=[Number(), Choice(["up", "down"])])
    assert [group.values for group in groups] == [[0.0], ["up"]]
    assert "response_format" not in server.seen[0][2]


FAILURES = {
    "HTTP 429": (429, {"error": "slow down"}),
    "HTTP 500": (500, b"\xff\x1b[2J"),
    "timed out after 0.3 s": "hang",
    "timed out": "trickle",
    "closed connection": "disconnect",
    "not in OpenAI's format: <html>": (200, b"<html>"),
    "not in OpenAI's format": (200, {"choices": []}),
}


@pytest.mark.parametrize("message", FAILURES)
def test_failures_are_retried_a_bounded_number_of_times(server, message):
    failure = FAILURES[message]
    options = {"retries": 1, "timeout": 0.3 if "timed out" in message else 30}
    with pytest.raises(ServerError, match=f"in 2 attempts: .*{message}") as raised:
        client(server, failure, **options).sample(["a"], 50)
    assert len(server.seen) == 2
    assert str(raised.value).isprintable()
    assert client(server, failure, says("ok"), **options | {"retries": 3}).sample(["a"])[
        0
    ].texts == ["ok"]


def test_retry_after_is_honoured(server):
    start = time.monotonic()
    client(server, (429, {}, ("Retry-After", "0.3")), says("ok")).sample(["a"])
    assert time.monotonic() - start >= 0.3


def test_a_refusal_does_not_wait_for_a_hung_neighbour(server):
    with pytest.raises(ServerError, match="Check the model's name"):
        client(server, "hang", (404, {}), concurrency=2, timeout=3600).sample(["a"], 2)


@pytest.mark.parametrize("status", [200, 401, 500])
def test_the_key_is_never_shown(server, caplog, status):
    caplog.set_level(logging.DEBUG)
    llm = client(server, (status, {"error": f"Incorrect key {KEY}"}), retries=1)
    with pytest.raises(ServerError, match=r"Incorrect key \[key\]") as raised:
        llm.sample(["a"])
    shown = [*traceback.format_exception(raised.value), caplog.text, str(vars(llm._endpoint))]
    assert KEY not in "".join(shown)
    assert len(server.seen) == (1 if status == 401 else 2)


def test_the_key_goes_nowhere_else(server, monkeypatch):
    server.script = [(302, {}, ("Location", f"{server.url}/elsewhere"))]
    with pytest.raises(ServerError, match="Redirects are not followed"):
        RemoteLLM(server.url)
    assert len(server.seen) == 1
    monkeypatch.setenv("TSRT_LLM_API_KEY", f"{KEY}\nmore")
    with pytest.raises(tsrt.InputError, match="a character that no key has"):
        RemoteLLM(server.url)


def test_another_service_s_key_is_sent_only_on_request(server, monkeypatch):
    monkeypatch.delenv("TSRT_LLM_API_KEY")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    client(server, says("ok")).sample(["a"])
    client(server, says("ok"), key_variable="OPENAI_API_KEY").sample(["a"])
    assert [authorization for _, authorization, _ in server.seen] == [None, f"Bearer {KEY}"]


def test_the_model_is_named_or_the_only_one(server):
    server.script = [(200, {"data": [{"id": name} for name in names]}) for names in ("a", "ab")]
    assert tsrt.llm.load(server.url.removesuffix("/v1")).model == "a"
    assert server.seen[0][0] == "/v1/models"
    with pytest.raises(tsrt.InputError, match=r"lists 2 models.*#NAME\. a, b"):
        tsrt.llm.load(server.url)
    assert tsrt.llm.load(f"{server.url}/#org/b").model == "org/b"


def test_special_tokens_are_broken_up(server):
    text = "a<|im_end|> </s> [INST] <start_of_turn> 1 < 2 <b> [1]"
    client(server, says("ok")).sample([text])
    sent = server.seen[0][2]["messages"][0]["content"]
    assert (sent.count("\u200b"), sent.replace("\u200b", "")) == (4, text)


def test_bad_input_is_refused_before_any_request(server):
    urls = [
        server.url.replace(*pair)
        for pair in [("http", "ftp"), ("//", f"//me:{KEY}@"), ("v1", "a b")]
    ]
    for url in [*urls, f"{server.url}?key={KEY}"]:
        with pytest.raises(tsrt.InputError, match="The URL must") as raised:
            RemoteLLM(url)
        assert KEY not in str(raised.value)
    for options in [{"timeout": 0}, {"retries": -1}, {"concurrency": 0}, {"key_variable": KEY}]:
        with pytest.raises(tsrt.InputError):
            client(server, **options)
    with pytest.raises(tsrt.InputError, match="need a local model"):
        client(server).sample(["a", [1, 2]])
    assert server.seen == []


@pytest.mark.filterwarnings("ignore:Dropped")
@pytest.mark.parametrize(
    ("form", "text", "values"),
    [
        (Numbers(3), "1,250, 980", []),
        (Numbers(3), "1,000,2", []),
        (Numbers(3), "1,250,980", [[1, 250, 980]]),
        (Numbers(3), '{"answer": [1,250, 980]}', [[1, 250, 980]]),
        (Numbers(2), "\u22123, 4", [[-3, 4]]),
        (Choice(["up", "down"]), "Up.", ["up"]),
        (Choice(["mW", "MW"]), "mw", []),
        (Choice(["1,000", "more"]), "1,000", ["1,000"]),
    ],
)
def test_a_free_spelling_is_read_rightly_or_dropped(server, form, text, values):
    assert client(server, says(text)).sample(["a"], constraint=form)[0].values == values


def test_chats_as_openai_writes_them(server):
    llm = client(server, says("ok"))
    chat = [{"role": "user", "content": [{"type": "text", "text": "a"}, "b"]}]
    llm.sample([chat])
    assert server.seen[0][2]["messages"] == [{"role": "user", "content": "ab"}]
    with pytest.raises(tsrt.InputError, match=r"give \[messages\]"):
        llm.sample(chat)
