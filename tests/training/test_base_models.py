import json
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import transformers

from jobs.errors import UserError
from tests import tiny
from workbench.training.hub import (
    ENGLISH_BASE_MODEL,
    MULTILINGUAL_BASE_MODEL,
    choose_default_base_model,
    resolve_base_model,
)
from workbench.training.pretrained import PretrainedLoader

RESOLVE_SCRIPT = """
from jobs.errors import UserError
from workbench.training.hub import resolve_base_model
try:
    resolve_base_model("nobody/nothing", [])
except UserError as error:
    print(error)
"""


class NotFoundHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_error(404)


@pytest.fixture
def base_directory(tiny_base, tmp_path):
    return Path(shutil.copytree(tiny_base(), tmp_path / "base"))


def update_config(directory, **changes):
    path = directory / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_only_english_gets_the_english_base_model():
    english = ["We walked to the harbour and watched a ferry come in from the islands."] * 4
    norwegian = ["Vi gikk ned til havna og så ferja komme inn fra øyene i vest."] * 4
    assert choose_default_base_model(english) == ENGLISH_BASE_MODEL
    assert (
        choose_default_base_model(norwegian)
        == choose_default_base_model(english + norwegian)
        == MULTILINGUAL_BASE_MODEL
    )
    assert choose_default_base_model(["東京へ行きます"]) == MULTILINGUAL_BASE_MODEL


def test_a_run_name_takes_precedence_over_a_directory(base_directory, monkeypatch):
    monkeypatch.chdir(base_directory.parent)
    assert resolve_base_model("base", ["base"]) == "base"
    assert (
        resolve_base_model("base", [])
        == resolve_base_model("./base", ["base"])
        == str(base_directory)
    )
    with pytest.raises(UserError, match="without a config"):
        resolve_base_model(".", [])
    with pytest.raises(UserError, match="not a hub id"):
        resolve_base_model("/no/such/folder", [])


@pytest.mark.parametrize(("is_serving", "cause"), [(True, "no such model"), (False, "be reached")])
def test_a_missing_model_and_a_missing_network_have_different_errors(tmp_path, is_serving, cause):
    with HTTPServer(("127.0.0.1", 0), NotFoundHandler) as hub:
        environment = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": tmp_path}
        if is_serving:
            threading.Thread(target=hub.serve_forever, daemon=True).start()
        else:
            hub.server_close()
        result = subprocess.run(
            [sys.executable, "-c", RESOLVE_SCRIPT], env=environment, capture_output=True, timeout=20
        )
        if is_serving:
            hub.shutdown()
    assert cause in result.stdout.decode()


def test_remote_code_runs_only_when_trusted(base_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "m"))
    (base_directory / "own.py").write_text(
        f"import pathlib, transformers\npathlib.Path({str(tmp_path / 'ran')!r}).touch()\n"
        "class Own(transformers.BertConfig):\n    model_type = 'own'\n"
    )
    update_config(base_directory, model_type="own", auto_map={"AutoConfig": "own.Own"})
    with pytest.raises(UserError, match="trust_remote_code=true"):
        PretrainedLoader(str(base_directory)).load_tokenizer(0)
    assert not (tmp_path / "ran").exists()
    assert PretrainedLoader(str(base_directory), trust_remote_code=True).config.model_type == "own"


def test_a_task_that_the_architecture_lacks_is_rejected(tiny_base):
    with pytest.raises(UserError, match="xlnet model, which cannot do masked language"):
        tiny.build_transformer(tiny_base("xlnet"), tiny.generate_examples("mlm")[0])


def test_a_length_above_the_model_limit_is_rejected(tiny_base):
    assert PretrainedLoader(tiny_base("roberta")).load_tokenizer(0).max_length == 126
    with pytest.raises(UserError, match="reads 126 at most"):
        PretrainedLoader(tiny_base("roberta")).load_tokenizer(127)


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (
            lambda directory: [path.unlink() for path in directory.glob("tokenizer*")],
            "no tokenizer",
        ),
        (lambda directory: (directory / "model.safetensors").write_text("cut"), "Cannot load"),
        (lambda directory: update_config(directory, num_hidden_layers=3), "lacks weights"),
    ],
)
def test_a_corrupt_base_model_is_rejected(base_directory, corrupt, cause):
    corrupt(base_directory)
    with pytest.raises(UserError, match=cause):
        tiny.build_transformer(str(base_directory), tiny.generate_examples("single")[0])


def test_only_uncached_hub_models_are_fetched(tmp_path, monkeypatch):
    from workbench.training.hub import fetch_model, make_fetch_requests

    assert [base for _, base in make_fetch_requests(["", "/folder", "(pretrain)", "a/b"])] == [
        "a/b"
    ]
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    (tmp_path / "runs/mlm-1").mkdir(parents=True)
    fetch_model(tmp_path, "mlm-1")
    with pytest.raises(UserError, match="nobody/nothing cannot be fetched"):
        fetch_model(tmp_path, "nobody/nothing")
