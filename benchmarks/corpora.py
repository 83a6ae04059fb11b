"""Time profiling against a loop over the texts, and generation against row-by-row `pipeline`.

python -m benchmarks.corpora ARTICLES.csv [profile] [generation]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections import Counter
from itertools import cycle
from pathlib import Path

import psutil
import pyarrow as pa
from vaderSentiment.vaderSentiment import SentimentIntensityAnalyzer

from workbench import Workspace
from workbench.corpus.profile.measures import count_syllables, is_sentence_end
from workbench.models.preprocessing import WORD_PATTERN

WORD_COUNT = 9_000_000
WORDS_PER_TEXT = 359
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT_COUNT = 32
MAX_TOKENS = 64
PIPELINE_SCRIPT = f"""
import sys, torch, transformers
from workbench.training.device import get_default_device, resolve_dtype
dtype = resolve_dtype("auto", get_default_device())
pipeline = transformers.pipeline("text-generation", "{MODEL}", dtype=dtype)
for prompt in sys.argv[1:]:
    messages = [dict(role="user", content=prompt)]
    pipeline(messages, max_new_tokens={MAX_TOKENS}, do_sample=True, temperature=0.7)
"""


def benchmark_profile(workspace: Workspace, articles: list[str]) -> None:
    """Profile the articles' words, repeated, in texts of the synthetic-text study's mean length."""
    stream = cycle(" ".join(articles).split())
    texts = [
        " ".join(next(stream) for _ in range(WORDS_PER_TEXT))
        for _ in range(WORD_COUNT // WORDS_PER_TEXT)
    ]
    workspace.import_data(pa.table({"text": texts}), "corpus")
    peak_rss = 0

    def wait_and_track_memory(job):
        nonlocal peak_rss
        while (job := workspace.queue.get(job.id)).active:
            if job.pid and psutil.pid_exists(job.pid):
                peak_rss = max(peak_rss, psutil.Process(job.pid).memory_info().rss)
            time.sleep(0.1)
        return job

    start = time.perf_counter()
    workspace.profile("corpus", grammar=False, wait=wait_and_track_memory)
    seconds = time.perf_counter() - start
    start = time.perf_counter()
    vader = SentimentIntensityAnalyzer()
    vocabulary = Counter()
    for text in texts[::10]:
        vocabulary.update(words := WORD_PATTERN.findall(text.lower()))
        sum(map(count_syllables, words)), sum(map(is_sentence_end, text.split())), len(set(words))
        vader.polarity_scores(text)
    baseline_seconds = (time.perf_counter() - start) * 10
    print(
        f"Profile of {WORD_COUNT:,} words: {seconds:.1f} s and {peak_rss / 1e6:.0f} MB; "
        f"the loop {baseline_seconds:.0f} s, from every tenth text; "
        f"{baseline_seconds / seconds:.1f}×"
    )


def benchmark_generation(workspace: Workspace, articles: list[str]) -> None:
    prompts = [
        f"Continue this story: {' '.join(text.split()[:60])}" for text in articles[:PROMPT_COUNT]
    ]
    workspace.import_data(pa.table({"text": prompts}), "prompts")
    start = time.perf_counter()
    workspace.generate("prompts", "made", model=MODEL, prompt="{text}", max_tokens=MAX_TOKENS)
    seconds = time.perf_counter() - start
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-c", PIPELINE_SCRIPT, *prompts], check=True, capture_output=True
    )
    baseline_seconds = time.perf_counter() - start
    print(
        f"{PROMPT_COUNT} replies: workbench {seconds:.1f} s; pipeline {baseline_seconds:.1f} s; "
        f"{baseline_seconds / seconds:.1f}×"
    )


def main() -> None:
    parts = {"profile": benchmark_profile, "generation": benchmark_generation}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("articles", type=Path, help="any file with a column named article")
    parser.add_argument("parts", nargs="*", help=f"by default all of: {', '.join(parts)}")
    arguments = parser.parse_args()
    for name in arguments.parts or parts:
        with tempfile.TemporaryDirectory() as directory:
            workspace = Workspace.open(directory)
            articles = workspace.import_data(arguments.articles, "articles", text="article")
            parts[name](workspace, articles.to_arrow()["article"].to_pylist())


if __name__ == "__main__":
    main()
