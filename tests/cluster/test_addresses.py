"""A wrong address is refused soon, in one line, before a run folder exists."""

import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from rollick.cluster.addresses import find_head, find_job_server
from rollick.cluster.internals import using_token
from rollick.cluster.jobs import JobServer
from rollick.core.errors import RefusedError

NONSENSE = ["banana", "127.0.0.1", ":6379", "127.0.0.1:port", "127.0.0.1:99999", "127.0.0.1:0"]
NONSENSE += ["[::1", "a b:1", "127.0.0.1:6379/x", "://", "http://", "ray://", "os://127.0.0.1:1"]
CLIENT = "ray://127.0.0.1:10001"
TRAIN = ("train", "cartpole", "--out", "run")


@pytest.fixture
def closed_port():
    """The port is held, so that no other test's server takes it."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.fixture
def token():
    """Without one, Ray's client does not even try the job server."""
    with using_token("0123"):
        yield


@contextmanager
def web_server(body):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def refusal_of(command):
    assert command.process.wait(60) == 2, command.err
    (line,) = command.err.splitlines()
    return line


@pytest.mark.parametrize("address", NONSENSE)
def test_nonsense_is_refused_with_the_form_of_an_address(address):
    with pytest.raises(RefusedError, match="HOST:PORT"):
        find_head(address)
    with pytest.raises(RefusedError, match="http://HOST:8265"):
        find_job_server(address)


@pytest.mark.parametrize(
    ("words", "variables", "advice"),
    [
        ((*TRAIN, "--address", CLIENT), {}, "rollick submit --address http://127.0.0.1:8265"),
        ((*TRAIN, "--address", "auto"), {"RAY_ADDRESS": CLIENT}, "Ray Client"),
        (("compare", "cartpole", "--out", "sweep", "--address", CLIENT), {}, "Ray Client"),
        (TRAIN, {"RAY_ADDRESS": "http://127.0.0.1:8265"}, "such as 127.0.0.1:6379"),
        (("submit", "cartpole", "--address", CLIENT), {}, "--address http://127.0.0.1:8265"),
        (("runs",), {"RAY_ADDRESS": CLIENT}, "--address http://127.0.0.1:8265"),
        (("stop", "run", "--address", CLIENT), {}, "--address http://127.0.0.1:8265"),
    ],
)
def test_the_wrong_kind_of_address_is_refused_with_the_right_one(
    rollick, tmp_path, words, variables, advice
):
    assert advice in refusal_of(rollick(*words, env=variables))
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
@pytest.mark.parametrize("words", [TRAIN, ("runs",)], ids=["train", "runs"])
def test_a_port_where_nothing_listens_is_refused_soon(rollick, tmp_path, closed_port, words):
    address = f"127.0.0.1:{closed_port}"
    assert f"no Ray head answers at {address}" in refusal_of(rollick(*words, "--address", address))
    assert not (tmp_path / "run").exists()


def test_a_web_server_is_not_taken_for_a_head():
    with web_server(b"") as port, pytest.raises(RefusedError, match="no Ray head answers"):
        find_head(f"127.0.0.1:{port}", seconds=0.5)


@pytest.mark.parametrize("body", [b"<html>\n</html>", b"{}", b"[]"])
def test_a_web_server_is_not_taken_for_a_job_server(token, body):
    with web_server(body) as port, pytest.raises(RefusedError, match=f"{port} failed: .+$"):
        JobServer(f"http://127.0.0.1:{port}")


def test_a_job_server_that_never_answers_is_given_up(token, monkeypatch):
    monkeypatch.setattr("rollick.cluster.jobs.CONTACT_SECONDS", 0.2)
    silent = socket.create_server(("127.0.0.1", 0))
    with silent, pytest.raises(RefusedError, match=r"timeout=0\.2"):
        JobServer(f"http://127.0.0.1:{silent.getsockname()[1]}")
