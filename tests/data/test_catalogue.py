import io
import socket
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from jobs.errors import UserError
from workbench.data.catalogue import fetch_dataset
from workbench.data.columns import ImportOptions

SLIDE_BODY = b'{"text": "Hei", "languages": ["nb", "nn"]}\n{"text": "Hello", "languages": []}\n'


class MirrorHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        fault = self.server.fault if "test_data" in self.path else None
        body = self.server.body
        self.server.paths.append(self.path)
        self.send_response(404 if fault == "404" else 200)
        self.send_header("Content-Length", str(len(body) * (2 if fault == "closed" else 1)))
        self.end_headers()
        self.wfile.write(b"<" * len(body) if fault == "JSON" else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def mirror(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), MirrorHandler) as server:
        server.fault = None
        server.body = SLIDE_BODY
        server.paths = []
        monkeypatch.setenv("WORKBENCH_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_slide_has_three_splits_and_an_empty_list_means_other(mirror, tmp_path):
    fractions = []
    results = fetch_dataset("slide", tmp_path, ImportOptions(), fractions.append)
    assert [result.split for result in results] == ["train", "dev", "test"]
    part = results[0].part
    assert [part.label_sets[code] for code in part.codes] == [("nb", "nn"), ("other",)]
    assert part.source["languages"].to_pylist() == [["nb", "nn"], ["other"]]
    assert set(tmp_path.iterdir()) == {result.part.directory for result in results}
    assert fractions == sorted(fractions) and fractions[-1] == pytest.approx(1)


SQUAD_BODY = b'{"data": [{"paragraphs": [{"context": "c", "qas": [{"question": "q"}]}]}]}'


@pytest.mark.parametrize(
    ("dataset_id", "body", "kinds"),
    [
        ("wnut17", b"Oslo\tB-location\n", ["tagging"] * 3),
        ("squad", SQUAD_BODY, ["qa"] * 2),
        ("squad2", SQUAD_BODY, ["qa"] * 2),
        ("xquad", SQUAD_BODY, ["qa"]),
    ],
)
def test_span_datasets_have_the_expected_task_kind(mirror, tmp_path, dataset_id, body, kinds):
    mirror.body = body
    assert [
        result.part.kind for result in fetch_dataset(dataset_id, tmp_path, ImportOptions())
    ] == kinds


def test_liar_splits_are_extracted_from_one_download(mirror, tmp_path):
    with pytest.raises(UserError, match=r"train\.tsv.*not a zip"):
        fetch_dataset("liar", tmp_path, ImportOptions())
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name in ("train", "valid", "test"):
            archive.writestr(f"{name}.tsv", f"1.json\tfalse\tA {name} claim\n")
    mirror.body = buffer.getvalue()
    mirror.paths = []
    _, dev, _ = fetch_dataset("liar", tmp_path, ImportOptions())
    assert (dev.split, dev.part.label_sets) == ("dev", [("false",)])
    assert dev.part.source["text"].to_pylist() == ["A valid claim"]
    assert len(mirror.paths) == 1


@pytest.mark.parametrize("fault", ["404", "closed", "JSON"])
def test_a_failed_download_names_its_cause_and_leaves_nothing(mirror, tmp_path, fault):
    mirror.fault = fault
    with pytest.raises(UserError, match=f"test_other.*{fault}"):
        fetch_dataset("slide", tmp_path, ImportOptions())
    assert not list(tmp_path.iterdir())


def test_a_refused_connection_suggests_the_mirror_variable(mirror, monkeypatch, tmp_path):
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        monkeypatch.setenv("WORKBENCH_MIRROR", f"http://127.0.0.1:{bound_socket.getsockname()[1]}")
        with pytest.raises(UserError, match=r"refused.*WORKBENCH_MIRROR"):
            fetch_dataset("slide", tmp_path, ImportOptions())


def test_an_unknown_id_or_split_lists_the_choices(mirror, tmp_path):
    with pytest.raises(UserError, match="slide"):
        fetch_dataset("slid", tmp_path, ImportOptions())
    with pytest.raises(UserError, match="train, dev, test"):
        fetch_dataset("slide", tmp_path, ImportOptions(split="valid"))


def test_a_hub_dataset_keeps_its_splits_and_class_names(monkeypatch, tmp_path):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.chdir(tmp_path)
    repository = tmp_path / "owner" / "name"
    repository.mkdir(parents=True)
    with pytest.raises(UserError, match="Could not load owner/name"):
        fetch_dataset("owner/name", tmp_path / "parts", ImportOptions())

    classes = datasets.ClassLabel(names=["neg", "pos"])
    for split, labels in {"train": [1, 0], "test": [-1, -1]}.items():
        rows = datasets.Dataset.from_dict({"text": ["a", "b"], "label": labels})
        rows.cast_column("label", classes).to_parquet(repository / f"{split}.parquet")
    train, test = (
        result.part for result in fetch_dataset("owner/name", tmp_path / "parts", ImportOptions())
    )
    assert [train.label_sets[code] for code in train.codes] == [("pos",), ("neg",)]
    assert test.codes.tolist() == [-1, -1]
    (test_result,) = fetch_dataset(
        "owner/name:default", tmp_path / "parts", ImportOptions(split="test")
    )
    assert test_result.split == "test"
    (tmp_path / "stanfordnlp").mkdir()
    repository.rename(tmp_path / "stanfordnlp" / "imdb")
    assert len(fetch_dataset("imdb", tmp_path / "parts", ImportOptions())) == 2
