"""False-positive and detection rates of detectors on unseen domains, before and after calibration.

    python -m benchmarks.detection rewrites.jsonl continuations.jsonl --model ngram --model svm

Both files are JSON Lines of `text`, `label` (human or machine), `domain` and `group`.
"""

import argparse
import json
import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from workbench.data.examples import Examples, Task
from workbench.models import registry, threshold
from workbench.training.fitting import Fitting, NullReporter

TASK = Task("classification", ("human", "machine"))
MAX_FPR = 0.1


@dataclass(frozen=True)
class Corpus:
    examples: Examples
    domains: np.ndarray
    group_ids: np.ndarray

    def take(self, mask: np.ndarray) -> Corpus:
        rows = np.flatnonzero(mask)
        return Corpus(self.examples.take(rows), self.domains[rows], self.group_ids[rows])


def read_corpus(path: Path, fraction: float) -> Corpus:
    rows = [json.loads(line) for line in path.read_bytes().splitlines()]
    targets = TASK.encode_label_sets([(row["label"],) for row in rows])
    group_ids = np.unique([row["group"] for row in rows], return_inverse=True)[1]
    domains = np.array([row["domain"] for row in rows])
    corpus = Corpus(Examples([row["text"] for row in rows], None, targets), domains, group_ids)
    return corpus.take(np.random.default_rng(0).random(len(rows))[group_ids] < fraction)


def predict_flags(name: str, options: dict, train: Corpus, test: Corpus) -> np.ndarray:
    """Return two columns: whether each test row is flagged at 0.5, and at the model's threshold."""
    config = threshold.apply_default_fpr(registry.build_model_config(name, options), TASK)
    model = registry.get_configured_class(name, config)(config, TASK)
    domains = np.unique(train.domains, return_inverse=True)[1]
    with TemporaryDirectory() as directory:
        fitting = Fitting(
            NullReporter(),
            Path(directory),
            group_ids=train.group_ids.copy,
            domains=None if config.domain == "none" else domains.copy,
        )
        model.fit(train.examples, fitting)
    predicted = model.predict(test.examples)
    return np.stack([predicted.scores[:, 1] > 0.5, predicted.chosen[:, 1]], axis=1)


def print_rates(title: str, corpus: Corpus, flags: np.ndarray) -> None:
    is_human = corpus.examples.targets[:, 0]
    for rule, is_flagged in zip(("at 0.5", "calibrated"), flags.T, strict=True):
        domain_rates = {
            domain: is_flagged[is_human & (corpus.domains == domain)].mean()
            for domain in np.unique(corpus.domains)
        }
        excessive = [f"{name} {rate:.0%}" for name, rate in domain_rates.items() if rate > MAX_FPR]
        print(
            f"{title}, {rule}: FPR {is_flagged[is_human].mean():.1%}, "
            f"TPR {is_flagged[~is_human].mean():.1%}; "
            f"{len(excessive)} of {len(domain_rates)} domains above 10%: {', '.join(excessive)}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rewrites", type=Path)
    parser.add_argument("continuations", type=Path)
    parser.add_argument("--model", action="append", required=True)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--folds", type=int, default=7, help="of domains; 0 skips that part")
    parser.add_argument("--share", type=float, default=1, help="of the groups to use")
    parser.add_argument("--seed", type=int, default=1, help="assigns the domains to folds")
    parser.add_argument("--single-fit", action="store_true", help="calibrate as for a slow model")
    arguments = parser.parse_args()
    if arguments.single_fit:
        threshold.MAX_CROSS_VALIDATED_CHARACTERS = 0
    options = dict(assignment.split("=", 1) for assignment in arguments.set)
    rewrites = read_corpus(arguments.rewrites, arguments.share)
    continuations = read_corpus(arguments.continuations, arguments.share)
    domains = np.random.default_rng(arguments.seed).permutation(np.unique(rewrites.domains))
    for name in arguments.model:
        if arguments.folds:
            flags = np.zeros((len(rewrites.examples), 2), bool)
            for held_out in np.array_split(domains, arguments.folds):
                is_test = np.isin(rewrites.domains, held_out)
                train = rewrites.take(~is_test)
                flags[is_test] = predict_flags(name, options, train, rewrites.take(is_test))
            print_rates(f"{name}, unseen rewrite domains", rewrites, flags)
        start = time.process_time()
        flags = predict_flags(name, options, rewrites, continuations)
        print_rates(f"{name}, continuations", continuations, flags)
        print(f"{name}: {time.process_time() - start:.0f} s of CPU time for the last fit")


if __name__ == "__main__":
    main()
