"""`trainshed.train`, `load` and `verify`, for scripts and notebooks."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import pyarrow as pa
from threadpoolctl import threadpool_limits

from trainshed.api import catalog, places, run_status, search, trainer
from trainshed.api.language_model import LanguageModel
from trainshed.api.pretrained_model import writes_replies
from trainshed.api.processes.children import run_child
from trainshed.api.search import SCHEMA
from trainshed.api.starting import settings
from trainshed.api.tools import verifying
from trainshed.api.trained_run import TrainedRun
from trainshed.contract import Array, JobSpec, SampleOptions
from trainshed.engine import hardware
from trainshed.engine.hooks import Hooks
from trainshed.errors import UsageError
from trainshed.runs.folder import RunFolder
from trainshed.storage import urls


class Run:
    """A training run in a folder or a bucket, as `train` and `load` return it.

    Most methods do what the command of the same name does, and take its flags as keywords:
    `--top-k 40` is `top_k=40`.
    """

    def __init__(self, path: str | Path, job: str | Path | None = None, **place: Any):
        self._job, self._place, self._where = job, _plain(place), urls.place(path)
        self.path = _shown(self._folder.place)

    @property
    def _folder(self) -> RunFolder:
        """As it is now, also in a bucket."""
        return places.run_at(self._where, self._place).existing()

    def __repr__(self) -> str:
        return f"<Run {self.path}: {self._folder.manifest.job}, {self.status()['status']}>"

    def status(self) -> dict[str, Any]:
        """What `trainshed status --json` prints: the state, step, metrics and checkpoints."""
        return run_status.status(self._folder)

    @property
    def fingerprint(self) -> str | None:
        """The SHA-256 of the last step's parameters, once the run has finished."""
        return self._folder.result().fingerprint

    @property
    def metrics(self) -> dict[str, float]:
        """The scores of the exported model, by name."""
        return self._folder.result().metrics

    @property
    def history(self) -> list[dict[str, Any]]:
        """Every logged training step and evaluation, as in `metrics.jsonl`."""
        return self._folder.history()

    @cached_property
    def ids(self) -> list[str]:
        """The node that each row of `vectors` belongs to."""
        return search.exported_vectors(self._folder)[0]

    @cached_property
    def vectors(self) -> Array:
        """A graph run's embeddings: a read-only float32 array of shape [nodes, dim]."""
        return search.exported_vectors(self._folder)[1]

    def neighbors(
        self, node: str, top: int = 10, relation: str | None = None, **options: Any
    ) -> list[tuple[str, float]]:
        """The nodes whose embeddings are most like that of `node`, as (id, score) pairs."""
        return search.pairs(self._search(False, [node], top=top, relation=relation, **options))

    def recommend(
        self, node: str | None = None, top: int = 10, **options: Any
    ) -> list[tuple[str, float]]:
        """The likeliest new links of `node`, as (id, score) pairs.

        In place of a node, `basket` may list the items of a session. `only` and `exclude` each
        take a file, a list of items, or a dictionary of each user's items.
        """
        if node is None and options.get("basket") is None:
            raise UsageError("Name a node, or list some items as basket=[...].")
        ids = None if node is None else [node]
        return search.pairs(self._search(True, ids, top=top, **options))

    def neighbors_table(self, ids: Iterable[str] | None = None, **options: Any) -> pa.Table:
        """`neighbors` for the given nodes, or for all, as an Arrow table.

        Its columns are `id`, `rank`, `other` and `score`.
        """
        return pa.Table.from_batches(self._search(False, ids, **options), SCHEMA)

    def recommend_table(self, ids: Iterable[str] | None = None, **options: Any) -> pa.Table:
        """`recommend` for the given nodes, or for all, in the same kind of table."""
        return pa.Table.from_batches(self._search(True, ids, **options), SCHEMA)

    def _search(
        self, for_links: bool, ids: Iterable[str] | None, **options: Any
    ) -> Iterator[pa.RecordBatch]:
        if (basket := options.pop("basket", None)) is not None:
            if ids is not None:
                raise UsageError("A basket asks in place of any node. Leave one of them out.")
            ids, options["basket"] = basket, True
        own = {k: options.pop(k) for k in search.Question.__annotations__ if k in options}
        named = None if ids is None else list(map(str, [ids] if isinstance(ids, str) else ids))
        question = search.Question(for_links, named, **own, new_nodes=_plain(options))
        return search.search(self._folder, question, lambda: self._trained)

    @cached_property
    def _trained(self) -> TrainedRun:
        return TrainedRun(self._folder, self._place, self._job)

    @cached_property
    def _spec(self) -> JobSpec:
        return catalog.job_of(self._folder, self._job)

    @cached_property
    def _model(self) -> Any:
        """Either kind samples, predicts and chats, each with its own requests."""
        if writes_replies(self._spec):
            return LanguageModel(self._folder, self._place)
        return self._trained

    def parameter(self, name: str) -> Array:
        """The value of one parameter of the trained model, as a NumPy array."""
        if name not in (known := self._trained.job.parameters()):
            raise UsageError(f"The run has no parameter {name}; it has: {', '.join(known)}.")
        return self._trained.model.read(name)

    def sample(self, prompt: str = "", **options: Any) -> str:
        """Text that a language model generates from `prompt`."""
        return str(self._model.sample(SampleOptions.parse({"prompt": prompt, **options})))

    def predict(self, data: str | Path, **options: Any) -> list[str]:
        """The lines that `trainshed predict` prints for the file `data`."""
        request = self._spec.predict_options.parse(_plain({"data": data, **options}))
        return list(self._model.predict(request))

    def chat(self, text: str, **options: Any) -> str:
        """The reply to one line, with no memory of any other."""
        return "".join(self.conversation(**options)(text))

    def conversation(self, **options: Any) -> Callable[[str], Iterator[str]]:
        """Starts a conversation, and returns a function to call with each of your messages.

        The function yields the reply in pieces. With a gpt-lm run, it remembers earlier turns.
        """
        request = self._spec.chat_options.parse(options)
        return cast("Callable[[str], Iterator[str]]", self._model.conversation(request))

    def evaluate(self, **inputs: Any) -> dict[str, float]:
        """Scores the model again, or on other files, such as `valid="new.csv"`."""
        if writes_replies(self._spec):
            return LanguageModel(self._folder, self._place).evaluate(_plain(inputs))
        given = self._place | _plain(inputs)
        return TrainedRun(self._folder, given, self._job, to_evaluate=True).evaluate()

    def export(
        self, out: str | Path | None = None, format: str | None = None, dtype: str | None = None
    ) -> Path | str:
        """Writes the run's exports, or one `format`, and returns the folder that holds them."""
        given = {**self._place, "export_dtype": dtype}
        trained = TrainedRun(self._folder, given, self._job) if dtype else self._trained
        return _shown(trained.export(urls.place(out) if out else None, format))


def train(job: str | Path, *, out: str | Path, **options: Any) -> Run:
    """Trains a job as `trainshed train` does, and returns the finished run.

    `job` is the name of a built-in job or the path of your own. `options` are the command's flags
    as keywords, and give the same bytes. If `out` already holds the run, the call resumes it, or
    just opens it if it has finished.
    """
    spec = catalog.find(job)
    flags = {
        key if key in ("config", "preset") else spec.options.name_of(key): value
        for key, value in _plain(options).items()
    }
    given = {name: v for name, v in settings.gather(spec, flags).items() if name != "out"}
    if hardware.uses_cluster(spec.resolve(given)):
        # Recovering from a lost task replaces the process, which must not be the caller's.
        run_child(["train", spec.argument], given | {"out": out}, cold=True).relay()
    else:
        with threadpool_limits(1, "blas"):  # as in the command: their number could change a sum
            trainer.train(spec, out, given, Hooks())
    return Run(out, job, **{k: given[k] for k in ("device", "devices", "cache_dir") if k in given})


def load(run: str | Path, job: str | Path | None = None, **place: Any) -> Run:
    """Opens an existing run, from its folder or URL.

    For a run of your own job, `job` is that job's file. `place` takes options that say where to
    compute, such as `device="cpu"`.
    """
    return Run(run, job, **place)


def verify(
    folder: str | Path, replay: bool = False, job: str | Path | None = None, **inputs: Any
) -> list[str]:
    """Checks a run or an export as `trainshed verify` does, and returns what it found.

    `inputs` are the command's flags, such as `data="a.txt"`. If a check fails, it raises
    `TrainshedError`, so a call that returns has passed.
    """
    subject = verifying.subject_at(folder)
    with threadpool_limits(1, "blas"):
        return list(verifying.verify(subject, job, _plain(inputs), Hooks(), replay=replay))


def _shown(where: urls.Place) -> Path | str:
    return where if isinstance(where, Path) else str(where)


def _plain(options: Mapping[str, Any]) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(plain, value))
        return str(value) if isinstance(value, Path) else value

    return {name: plain(value) for name, value in options.items() if value is not None}
