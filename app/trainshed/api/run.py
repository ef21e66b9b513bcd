"""`trainshed.train` and `trainshed.load`, for scripts and notebooks."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
from threadpoolctl import threadpool_limits

from trainshed.api import catalog, places, run_status, search, settings, trainer
from trainshed.api.children import run_child
from trainshed.api.trained_run import TrainedRun
from trainshed.contract import Array, SampleOptions
from trainshed.engine import hardware
from trainshed.engine.hooks import Hooks
from trainshed.errors import UsageError
from trainshed.formats.rankings import SCHEMA
from trainshed.runs.folder import RunFolder
from trainshed.storage import urls


class Run:
    """A run, in a folder or a bucket. Keywords are the flags of the command of the same name."""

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
        return run_status.status(self._folder)

    @property
    def fingerprint(self) -> str | None:
        return self._folder.result().fingerprint

    @property
    def metrics(self) -> dict[str, float]:
        return self._folder.result().metrics

    @property
    def history(self) -> list[dict[str, Any]]:
        return self._folder.history()

    @cached_property
    def ids(self) -> list[str]:
        """The node that each row of `vectors` belongs to."""
        return search.exported_vectors(self._folder)[0]

    @cached_property
    def vectors(self) -> Array:
        """float32 [nodes, dim], mapped from its file and read-only."""
        return search.exported_vectors(self._folder)[1]

    def neighbors(
        self, node: str, top: int = 10, relation: str | None = None, **options: Any
    ) -> list[tuple[str, float]]:
        return search.pairs(self._search(False, [node], top=top, relation=relation, **options))

    def recommend(self, node: str, top: int = 10, **options: Any) -> list[tuple[str, float]]:
        return search.pairs(self._search(True, [node], top=top, **options))

    def neighbors_table(self, ids: Iterable[str] | None = None, **options: Any) -> pa.Table:
        """Arrow's table of `id, rank, other, score`, for some nodes or for all."""
        return pa.Table.from_batches(self._search(False, ids, **options), SCHEMA)

    def recommend_table(self, ids: Iterable[str] | None = None, **options: Any) -> pa.Table:
        """Likewise."""
        return pa.Table.from_batches(self._search(True, ids, **options), SCHEMA)

    def _search(
        self, for_links: bool, ids: Iterable[str] | None, **options: Any
    ) -> Iterator[pa.RecordBatch]:
        own = {k: options.pop(k) for k in search.Question.__annotations__ if k in options}
        named = None if ids is None else list(map(str, [ids] if isinstance(ids, str) else ids))
        question = search.Question(for_links, named, **own, new_nodes=_plain(options))
        return search.search(self._folder, question, lambda: self._trained)

    @cached_property
    def _trained(self) -> TrainedRun:
        return TrainedRun(self._folder, self._place, self._job)

    def parameter(self, name: str) -> Array:
        if name not in (known := self._trained.job.parameters()):
            raise UsageError(f"The run has no parameter {name}; it has: {', '.join(known)}.")
        return self._trained.model.read(name)

    def sample(self, prompt: str = "", **options: Any) -> str:
        return self._trained.sample(SampleOptions.parse({"prompt": prompt, **options}))

    def predict(self, data: str | Path, **options: Any) -> list[str]:
        """The lines that the command prints for the file `data`."""
        request = self._trained.spec.predict_options.parse(_plain({"data": data, **options}))
        return list(self._trained.predict(request))

    def chat(self, text: str, **options: Any) -> str:
        """The reply to one line, with no memory of any other."""
        return "".join(self.conversation(**options)(text))

    def conversation(self, **options: Any) -> Callable[[str], Iterator[str]]:
        """A function that takes each line of one conversation, and yields the reply in pieces."""
        return self._trained.conversation(self._trained.spec.chat_options.parse(options))

    def evaluate(self, **inputs: Any) -> dict[str, float]:
        given = self._place | _plain(inputs)
        return TrainedRun(self._folder, given, self._job, to_evaluate=True).evaluate()

    def export(self, out: str | Path | None = None, format: str | None = None) -> Path | str:
        return _shown(self._trained.export(urls.place(out) if out else None, format))


def train(job: str | Path, *, out: str | Path, **options: Any) -> Run:
    """Starts, resumes or just opens the run in `out`, as `trainshed train` does."""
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
    """`job` is the file of a job of one's own. `place` may hold `device` and its like."""
    return Run(run, job, **place)


def _shown(where: urls.Place) -> Path | str:
    return where if isinstance(where, Path) else str(where)


def _plain(options: Mapping[str, Any]) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(plain, value))
        return str(value) if isinstance(value, Path) else value

    return {name: plain(value) for name, value in options.items() if value is not None}
