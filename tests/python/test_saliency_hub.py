"""`retrograd saliency` when the Hub is out of reach. A server of the test's own stands in for it."""

import http.server
import threading

import huggingface_hub.constants
import pytest
import timm
from PIL import Image

from retrograd import cli
from retrograd._saliency import hub

IN_PYTORCH = "test_efficientnet.r160_in1k"


class BrokenHub(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append(self.path)
        if self.server.fault == "silence":
            self.server.closing.wait()
        elif self.server.fault != "hang up":
            self.send_response(self.server.fault)
            self.send_header("X-Error-Code", "RepoNotFound" if self.server.fault == 404 else "")
            self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), BrokenHub) as server:
        server.requests, server.closing, server.fault = [], threading.Event(), "hang up"
        constants, address = huggingface_hub.constants, f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        hub._outage.cache_clear()
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.closing.set()
        server.shutdown()
        hub._outage.cache_clear()


def saliency(tmp_path, model):
    Image.new("RGB", (40, 30), "tan").save(tmp_path / "a.png")
    return cli.main(["saliency", str(tmp_path / "a.png"), "-o", str(tmp_path / "out.png"), "--model", model])


@pytest.mark.parametrize(("fault", "cause"), [("hang up", "connect"), (503, "503"), (429, "429")])
@pytest.mark.parametrize(
    ("model", "status"),
    [("timm/resnet18.a1_in1k", 0), ("test_resnet.r160_in1k", 0), (IN_PYTORCH, 0), ("someone/something", 1)],
)
def test_a_hub_that_is_down_is_asked_once(tmp_path, capsys, server, fault, cause, model, status):
    server.fault = fault
    assert saliency(tmp_path, model) == status
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert ("seeded weights" in line) == (status == 0)
    assert len(server.requests) == 1
    assert not huggingface_hub.constants.HF_HUB_OFFLINE


def test_a_hub_that_never_answers_is_given_up(tmp_path, capsys, monkeypatch, server):
    server.fault = "silence"
    monkeypatch.setenv("HF_HUB_ETAG_TIMEOUT", "0.3")
    assert saliency(tmp_path, IN_PYTORCH) == 0
    assert "seeded weights" in capsys.readouterr().err
    assert len(server.requests) <= 1


def test_an_unknown_model_is_no_outage(tmp_path, capsys, server):
    server.fault = 404
    assert saliency(tmp_path, "timm/resnet18.a9") == 1
    assert "has no model timm/resnet18.a9" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("model", "repository"),
    [(IN_PYTORCH, f"timm--{IN_PYTORCH}"), ("someone/something", "someone--something")],
)
def test_a_model_in_the_cache_needs_no_hub(tmp_path, capsys, server, model, repository):
    folder, commit = tmp_path / "cache" / f"models--{repository}", "a" * 40
    (folder / "refs").mkdir(parents=True)
    (folder / "refs" / "main").write_text(commit)
    snapshot = folder / "snapshots" / commit
    timm.models._hub.save_for_hf(timm.create_model(IN_PYTORCH), snapshot, safe_serialization=True)
    assert saliency(tmp_path, model) == 0
    assert capsys.readouterr().err == ""
    assert server.requests == []
