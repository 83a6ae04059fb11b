import os
import signal
import socket
import subprocess
import sys
import time
from email.utils import formatdate
from itertools import pairwise
from pathlib import Path

import httpx
import pytest

from jobs.errors import UserError
from tests.corpus.conftest import API_KEY, make_completion
from tests.screens.driver import open_app

SMALL_CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture
def news(workspace, jsonl):
    rows = [
        {"text": f"story {n}", "highlights": f"note {{n}} {n}", "label": "a"} for n in range(12)
    ]
    return workspace.import_data(jsonl(rows), "news")


@pytest.fixture
def generate(workspace, news, chat):
    def generate(name="made", **options):
        options = {"prompt": "{text}", "model": "m", "endpoint": chat.url, **options}
        return workspace.generate("news", name, **options).to_arrow().to_pydict()

    return generate


def test_replies_stay_with_their_rows_and_are_marked(workspace, generate, chat):
    chat.delay = 0.05
    chat.faults = {
        "story 1": [(200, make_completion("It br", "length"), {})],
        "story 2": [(200, make_completion(None), {})],
        "story 3": [(200, make_completion(None, refusal="No."), {})],
        "story 4": [(200, make_completion("I'm sorry, but I can't help with that."), {})],
        "story 5": [(400, {"error": {"message": "too long"}}, {})],
        "story 6": [(503, {}, {}), (None, {}, {})],
    }
    generated = generate(concurrency=3)
    assert generated["status"][:7] == [
        "ok",
        "truncated",
        "empty",
        "refused",
        "refused",
        "failed",
        "ok",
    ]
    assert generated["text"][6:] == [text.upper() for text in generated["original"][6:]]
    assert set(generated["generated_by"]) == {"m"} and chat.max_in_flight == 3

    chat.request_log.clear()
    assert generate()["status"][5] == "ok" and len(chat.request_log) == 1
    with pytest.raises(UserError, match="cannot mark generated rows"):
        workspace.dataset("made").export("made.ft")
    workspace.dataset("made").split().correct(0, {"excluded": True})
    notes = []
    detection = workspace.transform("made", "detect", notes.append, detection=True)
    rows = detection.to_arrow().to_pydict()
    assert rows["text"][:2] == ["story 5", "STORY 5"] and rows["label"][:2] == ["human", "machine"]
    assert rows["generated_by"][:2] == [None, "m"] and len(set(rows["pair_id"])) == 7
    assert detection.manifest.columns.group == "pair_id" and notes[0].endswith("not ok: 4.")


def test_only_an_extension_of_the_same_generation_replaces_a_dataset(generate):
    generate(limit=3)
    with pytest.raises(UserError, match="There is a dataset named made"):
        generate(prompt="opposite")
    with pytest.raises(UserError, match="has 3 rows already"):
        generate(limit=2)


def test_empty_and_machine_written_originals_are_never_labelled_human(workspace, jsonl, chat):
    workspace.import_data(jsonl([("one", "human"), (" ", "human"), ("two", "AI")]), "mixed")
    generated = workspace.generate("mixed", "made", model="m", endpoint=chat.url)
    assert (
        generated.to_arrow()["status"].to_pylist() == ["ok", "failed", "ok"]
        and len(chat.request_log) == 2
    )
    detection = workspace.transform("made", "detect", print, detection=True)
    assert len(detection.split()) == 2 and detection.split().row(0).text == "one"


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_delays_every_request(generate, chat, as_date):
    class LazyHeaders(dict):
        def keys(self):
            self["Retry-After"] = formatdate(time.time() + 2.5, usegmt=True) if as_date else "1.5"
            return super().keys()

        def __iter__(self):
            return iter(self.keys())

    chat.faults = {"story 1": [(429, {}, LazyHeaders())]}
    assert set(generate(concurrency=2, rate=600)["status"]) == {"ok"}
    gaps = [after[1] - before[1] for before, after in pairwise(chat.request_log)]
    assert max(gaps) >= 1.45 and sum(gaps) - max(gaps) > 0.9


def test_a_wrong_key_stops_at_the_first_row_and_no_key_is_stored(
    workspace, generate, chat, monkeypatch
):
    generate(limit=2)
    chat.key = "another"
    chat.request_log.clear()
    with pytest.raises(UserError, match=r"WORKBENCH_API_KEY was refused.*401.*\[key\].*again: 2"):
        generate()
    assert len(chat.request_log) == 1 and len(workspace.dataset("made").split()) == 2
    files = filter(Path.is_file, workspace.root.rglob("*"))
    assert not any(API_KEY.encode() in path.read_bytes() for path in files)

    monkeypatch.delenv("WORKBENCH_API_KEY")
    monkeypatch.setenv("OPENAI_API_KEY", API_KEY)
    with pytest.raises(UserError, match="A key is needed"):
        generate()
    assert chat.request_log[-1][2] is None


def test_an_unreachable_endpoint_fails_immediately_with_its_url(generate):
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        with pytest.raises(UserError, match=r"Cannot reach http://127\.0\.0\.1"):
            generate(endpoint=f"http://127.0.0.1:{unlistening_socket.getsockname()[1]}")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prompt": "{titel}"}, "'titel'. Choose from: text, highlights"),
        ({"prompt": "{text.__class__}"}, "No column for the template"),
        ({"prompt": "{text"}, "In the template"),
        ({"prompt": "Write {words} words"}, "names no column"),
        ({"prompt": "parafrase"}, "article, paraphrase, opposite"),
        ({"endpoint": "http://me:secret@127.0.0.1/v1"}, "can hold no key"),
        ({"key_env": API_KEY}, r"^Bad generate option key_env\. The environment variable [^-]*$"),
        ({"budget": 1}, "needs input_price"),
        ({"name": "news"}, "There is a dataset named news"),
    ],
)
def test_an_invalid_option_is_rejected_before_any_job(workspace, generate, options, message):
    with pytest.raises(UserError, match=message):
        generate(**options)
    assert not workspace.jobs()


def test_the_estimate_sends_no_request_and_the_budget_is_never_exceeded(workspace, generate, chat):
    options = {"prompt": "article", "input_price": 1e6, "output_price": 2e6, "max_tokens": 9}
    planned = workspace.generation("news", model="m", endpoint=chat.url, **options)
    assert planned.estimate().to_do == 12 and planned.estimate().cost > 0 and not chat.request_log
    partial_result = generate(budget=380, **options)
    assert (
        0 < len(partial_result["text"]) == len(chat.request_log) < 12
        and 20 * len(chat.request_log) <= 380
    )
    assert "note {n} 0" in chat.request_log[0][0] and "roughly 2 words" in chat.request_log[0][0]
    assert planned.estimate().to_do == 12 - len(partial_result["text"])
    assert len(generate(budget=1000, **options)["text"]) == len(chat.request_log) == 12


@pytest.mark.parametrize(
    ("signal_number", "max_repeats"), [(signal.SIGTERM, 0), (signal.SIGKILL, 1)]
)
def test_a_stopped_job_resumes_without_repeating_completed_requests(
    workspace, news, chat, signal_number, max_repeats
):
    chat.delay = 0.1
    options = {"prompt": "{text}", "model": "m", "endpoint": chat.url, "concurrency": 1}
    job = workspace.generation("news", **options).submit(workspace, "made")
    while len(chat.request_log) < 4:
        time.sleep(0.01)
    os.kill(workspace.queue.get(job.id).pid, signal_number)
    assert workspace.queue.wait(job.id).state != "done"
    workspace.queue.resume(job.id)
    assert workspace.queue.wait(job.id).state == "done"
    assert (
        len(workspace.dataset("made").split()) == 12 and len(chat.request_log) <= 12 + max_repeats
    )


def test_local_generation_is_batch_invariant(workspace, jsonl, tiny_base):
    texts = ["the film", "we saw Ada near the red pear of Oslo", "a", "plum " * 200]
    workspace.import_data(jsonl([{"text": text} for text in texts]), "few")
    options = {"prompt": "{text}", "model": tiny_base("llama"), "temperature": 0, "max_tokens": 4}
    unbatched, batched = (
        workspace.generate("few", f"by{size}", batch_size=size, seed=size, **options).to_arrow()
        for size in (1, 4)
    )
    assert unbatched.equals(batched) and unbatched["status"].to_pylist()[2:] == [
        "truncated",
        "failed",
    ]
    assert "/" not in unbatched["generated_by"][0].as_py()


async def test_pairs_are_generated_read_side_by_side_and_rejected_in_the_app(workspace, news, chat):
    async with open_app() as user:
        await user.wait_for_text("rows ·")
        await user.press("n")
        await user.wait_for_text("Generate from news")
        fields = {field.key: field.control for field in user.app.screen.query("Field")}
        fields["prompt"].value, fields["model"].value = "{text}", "m"
        fields["endpoint"].value = chat.url
        await user.wait_for_text("12 requests for 12 rows")
        await user.press("enter")
        await user.wait_for_text("news-generated/train", "STORY 0")
        await user.press("x")
        await user.wait_for_text("original", "│ STORY 0", "row 0 of 12")
        await user.press("x", "x", "u")
        await user.wait_for_text("│ STORY 1", "1 rejected")
    assert workspace.dataset("news-generated").to_arrow()["text"][0].as_py() == "STORY 1"


def test_a_real_server_replies_and_reports_truncation(workspace, jsonl, monkeypatch):
    from huggingface_hub import snapshot_download

    try:
        model = snapshot_download(
            SMALL_CHAT_MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"]
        )
    except OSError as error:
        pytest.skip(f"{SMALL_CHAT_MODEL} cannot be downloaded: {error}")
    with socket.create_server(("127.0.0.1", 0)) as port_socket:
        port = port_socket.getsockname()[1]
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    command = [Path(sys.executable).with_name("transformers"), "serve", model, "--device", "cpu"]
    server = subprocess.Popen([*command, "--host", "127.0.0.1", "--port", str(port)])
    try:
        while True:
            assert server.poll() is None
            try:
                httpx.get(f"http://127.0.0.1:{port}/health")
                break
            except httpx.TransportError:
                time.sleep(0.2)
        texts = ["What is the capital of France?", "Write a long story about a fox."]
        workspace.import_data(jsonl([{"text": text} for text in texts]), "asked")
        options = {"prompt": "{text}", "temperature": 0, "max_tokens": 16, "model": model}
        generated = workspace.generate(
            "asked", "said", endpoint=f"http://127.0.0.1:{port}/v1", **options
        )
    finally:
        server.kill()
        server.wait()
    rows = generated.to_arrow().to_pydict()
    assert "Paris" in rows["text"][0] and rows["status"] == ["ok", "truncated"]


@pytest.mark.parametrize("column", ["", "reply"])
def test_pretokenised_sentences_are_rewritten(workspace, working_directory, chat, column):
    (working_directory / "a.conll").write_text("Oslo\tB-place\nsleeps\tO\n\nHello\tO\n")
    workspace.import_data("a.conll", "tagged")
    options = {"prompt": "{text}", "model": "m", "endpoint": chat.url, "column": column}
    generated = workspace.generate("tagged", "made", **options)
    assert sorted(prompt for prompt, *_ in chat.request_log) == ["Hello", "Oslo sleeps"]
    assert generated.to_arrow().num_rows == 2
    assert generated.task.kind == ("tagging" if column else "text")
