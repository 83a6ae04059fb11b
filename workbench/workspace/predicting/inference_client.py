"""Low-latency inference for the app, in a long-lived subprocess outside the job queue."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from workbench.workspace.predicting.rpc import RpcSubprocess, serve

if TYPE_CHECKING:
    from workbench.data.examples import Links
    from workbench.graph.retrieval import RetrievalMethod
    from workbench.models.contract import Model
    from workbench.workspace.run import Run

RESPONSE_CACHE_SIZE = 256

# For each word: its start, its end, and its attribution to each label in log-odds.
WordAttributions = list[tuple[int, int, dict[str, float]]]


@dataclass(frozen=True)
class InferenceRequest:
    """A request to predict or explain one text.

    Attributes:
        kind: `verdict` for a prediction record, `words` for `WordAttributions`, or `evidence` for
            the faster and coarser `explain_scores`.
        links: A claim's graph links.
        method: A retrieval method that overrides the model's.
        fold: The fold that the model held out; 0 is the final model.
    """

    kind: Literal["verdict", "evidence", "words"]
    run: "Run"
    text: str
    pair: str | None = None
    _: KW_ONLY
    links: "Links | tuple[()]" = ()
    method: str | None = None
    fold: int = 0

    @property
    def arguments(self) -> list[Any]:
        """The RPC arguments and cache key. The job id is included since run names can be reused."""
        run = [str(self.run.directory.path), self.run.job_id, self.fold]
        return [self.kind, *run, self.text, self.pair, self.links, self.method]


class InferenceClient:
    """The client of the inference subprocess, with a cache of recent responses."""

    def __init__(self) -> None:
        self._subprocess = RpcSubprocess(__name__)
        self._response_cache: OrderedDict[str, Any] = OrderedDict()

    def get_cached_response(self, request: InferenceRequest) -> Any:
        """Return the cached response to `request`, or None."""
        return self._response_cache.get(repr(request.arguments))

    async def fetch_response(self, request: InferenceRequest) -> Any:
        """Return the response to `request`, from the cache or from the subprocess."""

        def cache_response(response: Any) -> None:
            self._response_cache[repr(request.arguments)] = response
            if len(self._response_cache) > RESPONSE_CACHE_SIZE:
                self._response_cache.popitem(last=False)

        cached = self.get_cached_response(request)
        return (
            await self._subprocess.call(request.arguments, cache_response)
            if cached is None
            else cached
        )

    def close(self) -> None:
        self._subprocess.close()


@lru_cache(maxsize=1)
def _get_model_loader(run_path: str, job_id: int) -> "Callable[[int], Model[Any]]":
    """Return a function from a fold to its model. Only the latest run's models stay in memory."""
    from workbench.workspace.run_files import RunDirectory

    return cache(RunDirectory(Path(run_path)).load_model)


def _handle_request(
    kind: str,
    run_path: str,
    job_id: int,
    fold: int,
    text: str,
    pair: str | None,
    links: list[Any],
    method: "RetrievalMethod",
) -> object:
    from workbench.data.examples import Examples, Links
    from workbench.models.attribution import attribute_words, explain_scores
    from workbench.workspace.predicting.records import iter_records

    model = _get_model_loader(run_path, job_id)(fold)
    if kind == "verdict":
        model.pop_warnings()
        if model.task.graph:
            from workbench.workspace.predicting.triple_attribution import predict_claim

            claim_links = Links(tuple(links[0]), tuple(links[1]), links[2]) if links else Links()
            return {
                **predict_claim(model, text, claim_links, method),
                "notes": model.pop_warnings(),
            }
        predicted = model.predict(Examples([text], None if pair is None else [pair]))
        return {**next(iter_records(model.task, [text], predicted)), "notes": model.pop_warnings()}
    if kind == "evidence":
        return explain_scores(model, text, pair)
    words = attribute_words(model, text, pair, extended_budget=True)
    return [word.to_json(model.task.labels) for word in words]


if __name__ == "__main__":
    serve(_handle_request)
