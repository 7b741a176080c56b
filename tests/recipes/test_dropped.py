"""A server that hangs up or falls silent gives a clear error, and nothing of it is kept."""

import socket
from http.server import SimpleHTTPRequestHandler

import pytest
from machine.local_index import publish, serving
from recipes.projects import SETUP, write_tar

from fatwood.errors import FatwoodError
from fatwood.recipes.sources import fetch_source


@pytest.mark.parametrize(
    ("by_url", "states_length", "kind"),
    [
        (False, True, "download-failed"),
        (False, False, "hash-mismatch"),
        (True, False, "bad-archive"),
    ],
)
def test_a_download_that_is_cut_off(index, monkeypatch, by_url, states_length, kind):
    sdist = write_tar(index / "my-ext/my_ext-1.0.tar.gz", {"e-1.0/setup.py": SETUP})
    publish(sdist)
    whole = SimpleHTTPRequestHandler.do_GET

    def cut_off(handler):
        if not handler.path.endswith(".gz"):
            return whole(handler)
        handler.send_response(200)
        if states_length:
            handler.send_header("Content-Length", sdist.stat().st_size)
        handler.end_headers()
        return handler.wfile.write(sdist.read_bytes()[:-4])

    with serving(index) as server:
        monkeypatch.setenv("PIP_INDEX_URL", server.url)
        spec = f"{server.url}/my-ext/{sdist.name}" if by_url else "my-ext"
        with monkeypatch.context() as patch, pytest.raises(FatwoodError) as caught:
            patch.setattr(SimpleHTTPRequestHandler, "do_GET", cut_off)
            fetch_source(spec, print)
        assert caught.value.findings[0].kind == kind
        assert (fetch_source(spec, print).project / "setup.py").read_text() == SETUP


def test_a_git_server_that_never_answers(monkeypatch):
    monkeypatch.setenv("GIT_HTTP_LOW_SPEED_TIME", "1")
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(FatwoodError) as caught:
        fetch_source(f"git+http://127.0.0.1:{silent.getsockname()[1]}/repo", print)
    assert "too slow" in caught.value.findings[0].evidence[-1].text
