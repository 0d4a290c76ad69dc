"""When the network is used, and what is said when a net's files cannot be had."""

import re
import shutil
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

import netcli
from netcli.pretrained import sources
from netcli.progress import Observer, watched_by
from tests.shell import write


def spec(pretrained):
    return {"input": {"pretrained": pretrained}, "layers": [2]}


def test_a_net_is_downloaded_once_with_its_size_said_first(cli, downloads, made_up):
    size = sum(file.stat().st_size for file in (made_up / "words").iterdir())
    write("net.json", spec("words"))
    said = cli("init net.json").stderr
    assert said.startswith(
        f"Note: downloading words, once: {size:,} bytes from made-up/words (MIT)"
    )
    assert "download" not in cli("init net.json").stderr + cli("init words").stderr
    assert sorted(downloads) == ["model.safetensors", "tokenizer.json"]


def test_a_download_tells_its_progress(downloads):
    seen = []

    class Watcher(Observer):
        def reading(self, task, fraction):
            seen.append((task, round(fraction, 1)))

    with watched_by(Watcher()):
        netcli.initialize("images")
    assert seen == [("Downloading images", 0.5), ("Downloading images", 1)]


@pytest.mark.parametrize(
    ("accepted", "refusal"),
    [(None, 401), (None, 403), ("Bearer made-up", 401)],
    ids=["stale", "out of scope", "required by a mirror"],
)
def test_a_token_is_used_unless_it_is_refused(
    cli, offline, made_up, monkeypatch, accepted, refusal
):
    weights = (made_up / "images/model.safetensors").read_bytes()

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            is_accepted = self.headers["Authorization"] == accepted
            self.send_response_only(200 if is_accepted else refusal)
            self.send_header("Content-Length", len(weights) if is_accepted else 0)
            self.send_header("ETag", "weights")
            self.send_header("X-Repo-Commit", "0" * 40)
            self.end_headers()
            if is_accepted and self.command == "GET":
                self.wfile.write(weights)

        do_GET = do_HEAD  # noqa: N815

    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{hub.server_port}"
        template = url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", url)
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_IMPLICIT_TOKEN", False)
        monkeypatch.setattr(sources, "CATALOGUE", made_up / "catalogue.yaml")
        monkeypatch.setenv("HF_TOKEN", "made-up")
        try:
            cli("init images")
        finally:
            hub.shutdown()
    assert next(offline.rglob("model.safetensors")).read_bytes() == weights


def test_only_init_and_train_download(cli, downloads):
    write("net.json", spec("words"))
    assert re.search(r"input.0.words +pretrained +\[8\]", cli("info net.json").stdout)
    assert "block.1.feed.up" in cli("info words").stdout
    write("bare.json", {"input": {"pretrained": "images"}, "layers": []})
    for net in ("net.json", "bare.json"):
        assert "Make a model of it first" in cli.error(f"run {net} --value good")
    assert "netcli init words" in cli.error("run words --value good")
    assert downloads == []


def test_a_folder_is_relative_to_the_spec_and_needs_no_hub(cli, downloads, made_up, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    shutil.copytree(made_up / "images", "inner/files")
    cli(["init", write("inner/net.json", spec({"type": "images", "path": "files"}))])
    cli("init images --weights inner/files")
    assert "model.safetensors" in cli.error(
        "init inner/net.json -o inner/files/model.safetensors --force"
    )
    to_file = write("file.json", spec({"type": "images", "path": "inner/files/model.safetensors"}))
    assert "this is a file. Give the folder" in cli.error(["init", to_file])
    Path("inner/files/model.safetensors").unlink()
    assert "no such file. Put it there with: `hf download made-up/images" in cli.error(
        "init inner/net.json -o new"
    )


@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.json"])
def test_a_wrong_checksum_is_refused(cli, downloads, offline, name):
    cli("init words")
    (cached,) = offline.rglob(name)
    cached.write_bytes(cached.read_bytes()[:-1] + b" ")
    for command in ("init words -o new", f"init words -o new --weights {cached.parent}"):
        assert f"{cached}: this is not the {name} of words: its checksum" in cli.error(command)


def test_offline_the_error_says_how_to_do_without(cli, offline):
    said = cli.error("init resnet18")
    assert "46.8 MB" in said
    assert 'cannot download "model.safetensors" of timm/resnet18.a1_in1k' in said
    assert "path: FOLDER" in said


@pytest.mark.parametrize("library", ["huggingface_hub", "tokenizers"])
def test_a_missing_extra_is_named_before_any_download(cli, downloads, monkeypatch, library):
    monkeypatch.setitem(sys.modules, library, None)
    write("net.json", spec("words"))
    cli("info net.json")
    assert f"needs {library}, which comes with netcli's `pretrained` extra" in cli.error(
        "init net.json"
    )
    assert downloads == []


def test_the_catalogue_is_listed_and_its_specs_have_the_published_sizes(cli, offline):
    sizes = {  # The text nets lack BERT's pooler and its table of token types.
        "resnet18": 11_689_512,
        "resnet50": 25_557_032,
        "dinov2_small": 22_056_576 - 2 * 384,  # Less the mask token and the class position.
        "minilm": 22_713_216 - 385 * 384 - 2 * 384,
        "minilm_multilingual": 117_653_760 - 385 * 384 - 2 * 384,
    }
    assert [net["name"] for net in cli.json("info --pretrained --json")] == [*sizes, "whisper_tiny"]
    assert "46.8 MB  Apache-2.0" in cli("info --pretrained").stdout
    assert {name: cli.json(f"info {name} --json")["parameters"] for name in sizes} == sizes
    labels = cli.json("info resnet18 --spec --json")["output"]["decoder"]["labels"]
    assert len({label.casefold() for label in labels}) == 1000
    assert (labels[0], labels[309], labels[-1]) == ("tench", "bee", "toilet tissue")
    cli("info", status=2)
