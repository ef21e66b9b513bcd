"""What the chain of runs before a graph run has seen, and how much the data has changed since."""

import json
import logging
import math
import tomllib
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
from safetensors.numpy import load_file

from trainshed import files
from trainshed.contract import Array, Workspace
from trainshed.contract.graph_options import GraphOptions
from trainshed.data.graphs.graph import (
    GRAPH_FILE,
    SPLIT_FILE,
    Graph,
    load_graph,
    picking,
    save_arrays,
)
from trainshed.data.graphs.sample.link_split import NO_PAIRS, hold_out_edges, without_pairs
from trainshed.data.lineage import NEW, TEST, TRAIN, VALID, Lineage, combined, hashes
from trainshed.data.nodes.features import FEATURES_FILE, Features, load_features
from trainshed.data.nodes.labels import Labels, read_labels
from trainshed.data.nodes.node_ids import find_rows, load_ids
from trainshed.data.nodes.node_inputs import NodeInputs
from trainshed.data.nodes.numbers import Numbers
from trainshed.data.nodes.splits import Split, default_split, read_split
from trainshed.data.randomness import key, mix
from trainshed.data.readers.inputs import Input, inputs_of
from trainshed.data.readers.table import strings
from trainshed.formats.vectors import IDS_FILE

log = logging.getLogger(__name__)
CATEGORIES_FILE, CLASSES_FILE = "categories.json", "classes.json"
ROLES_FILE, ROOTS_FILE = "roles.safetensors", "roots.safetensors"
_ANCESTORS_FILE = "ancestors.safetensors"
_DISLIKES_FILE = "dormant-dislikes.safetensors"  # whose user or item the run lacks
_ROLES = {"train": TRAIN, "val": VALID, "test": TEST}
_LENGTH_FOR_CHANGE, _SHORTEST = 3, 0.05  # shares of a fresh run's length


class Ancestors:
    """Without `--init` there are none. Only a first start reads the parent's folder."""

    def __init__(
        self,
        options: GraphOptions,
        workspace: Workspace,
        ids: list[str],
        graph_files: Sequence[str] = (GRAPH_FILE,),
    ):
        self._options, self._workspace, self._ids = options, workspace, ids
        self._own = _Trained(workspace.assets, options, graph_files)
        self._parent = _Trained(Path(options.init or "", "assets"), options, graph_files)
        if options.init and workspace.is_new:
            workspace.asset(_ANCESTORS_FILE, lambda path: self._parent.lineage().save(path))
            dormant = {
                name: pairs[~np.isin(pairs, self._hashes).all(axis=1)]
                for name in graph_files
                for pairs in [self._parent.dislikes(name)]
            }
            if any(map(len, dormant.values())):
                workspace.asset(_DISLIKES_FILE, lambda path: save_arrays(path, **dormant))

    @cached_property
    def _lineage(self) -> Lineage:
        return self._own.ancestors() or Lineage()

    @cached_property
    def _hashes(self) -> Array:
        return hashes(self._ids)

    def _link_roles(self, pairs: Array, kind: str = "link") -> Array:
        ends = self._hashes[pairs.T]
        roles = self._lineage.roles(combined(kind, *ends))
        is_doubtful = np.minimum(*(self._lineage.roles(combined("any link", e)) for e in ends))
        return np.maximum(roles, is_doubtful)

    def trained_links(self, pairs: Array) -> Array:
        """Whether an ancestor trained on each pair of rows."""
        if not self._options.init:
            return np.zeros(len(pairs), bool)
        roles = self._link_roles(pairs)
        if not self._options.directed:
            roles = np.maximum(roles, self._link_roles(pairs[:, ::-1]))
        return np.asarray(roles == TRAIN)

    def trained_nodes(self, rows: Array, *, own_too: bool = False) -> Array:
        """Whether an ancestor trained on each node's labels."""
        roles = self._own.with_nodes(self._lineage) if own_too else self._lineage
        if not len(roles.keys):
            return np.zeros(len(rows), bool)
        return np.asarray(roles.roles(combined("node", self._hashes[rows])) == TRAIN)

    def hold_out(self, graph: Graph, share: float, part: str, label: str) -> Array:
        """The pairs that the chain holds in this `part`, and a share of the new ones."""
        if not (self._options.init and share):
            return hold_out_edges(graph, share, self._options.seed, label)[1]
        edges = _edges(graph)
        roles = np.maximum(self._link_roles(edges), self._link_roles(edges[:, ::-1]))
        is_kept = (roles == _ROLES[part.partition(".")[0]]) & (self._link_roles(edges, part) != NEW)
        kept, new = edges[is_kept], without_pairs(graph, edges[roles != NEW])
        kept = kept[np.unique(np.sort(kept), axis=0, return_index=True)[1]]
        share = share if min(share, 1 - share) * new.edges >= 1 else 0
        held = np.vstack([kept, hold_out_edges(new, share, self._options.seed, label)[1]])
        if not len(held):
            log.warning("No link is held out for %s, since --init has trained on them.", part)
        return held

    def split_nodes(self, labelled: Array) -> Split:
        """Known nodes keep their parts. A new one goes by its id, so even a few are shared out."""
        if not self._options.init:
            return default_split(labelled, self._options.seed)
        fifths = mix(self._hashes[labelled] + key(self._options.seed, "split")) % np.uint64(5)
        roles = self.node_roles(labelled, np.array([VALID, TEST, TRAIN, TRAIN, TRAIN])[fifths])
        return Split(*(labelled[roles == role] for role in _ROLES.values()))

    def node_roles(self, rows: Array, if_new: Array) -> Array:
        known = self._lineage.roles(combined("node", self._hashes[rows]))
        return np.where(known == NEW, if_new, known)

    def own_parts(self) -> tuple[Array, Array]:
        """The nodes that a stored classifier trained on, and those that it validated on."""
        return self._own.roles["train"], self._own.roles["val"]

    def keep_roles(self, split: Split, labels: Labels | Numbers) -> None:
        """For a first start of a classifier, so that its descendants know what it has seen."""
        learnt = _label_keys(labels, split.train, self._hashes)
        self._workspace.asset(
            ROLES_FILE, lambda p: save_arrays(p, **split._asdict(), labels=learnt)
        )

    def shortened(self, options: GraphOptions, ignored: Collection[str]) -> GraphOptions:
        """A length and rate that fit the change. A model may ignore "weights" or "features"."""
        unset, changes = self._workspace.unset, dict(self._own.changes(self._parent, ignored))
        share = min(1, max(_SHORTEST, _LENGTH_FOR_CHANGE * sum(changes.values())))
        lr = options.lr * (share if options.updates_gently else math.sqrt(share))
        suited = {"lr": float(f"{lr:.2g}")} if "lr" in unset else {}
        if "steps" in unset and "epochs" in unset:
            suited["epochs"] = float(f"{options.epochs * share:.2g}")
        shares = [f"{own:.1%} of the {name}" for name, own in changes.items() if own]
        told = " and ".join(f"--{name} {value:g}" for name, value in suited.items())
        log.info(
            "Changed since --init: %s%s.", ", ".join(shares) or "nothing", told and f", so {told}"
        )
        return options.replace(**suited)


def with_inherited_dislikes(graph: Graph, options: GraphOptions, name: str = GRAPH_FILE) -> Graph:
    """A dislike outlasts its row in the log. Only a link between the two takes it back."""
    parent = _Trained(Path(options.init or "", "assets"), options, [name])
    if not (options.init and len(pairs := parent.dislikes(name))):
        return graph
    order = np.argsort(own := hashes(graph.ids))
    rows = order[own.searchsorted(pairs[np.isin(pairs, own).all(axis=1)], sorter=order)]
    return graph.disliking(np.vstack([graph.disliked, rows]))


class _Trained:
    """What one run trains on and holds out, as its assets tell."""

    def __init__(self, assets: Path, today: GraphOptions, graph_files: Sequence[str]):
        self._assets, self._today, self._graph_files = assets, today, graph_files

    @cached_property
    def ids(self) -> list[str]:
        return load_ids(self._assets / IDS_FILE)

    @cached_property
    def _hashes(self) -> Array:
        return hashes(self.ids)

    def _arrays(self, name: str) -> dict[str, Array]:
        return load_file(path) if (path := self._assets / name).exists() else {}

    @cached_property
    def _held(self) -> dict[str, Array]:
        return {part: pairs for part, pairs in self._arrays(SPLIT_FILE).items() if pairs.ndim == 2}

    @cached_property
    def graphs(self) -> dict[str, Graph]:
        """Without the pairs that are held out."""
        held = np.vstack([NO_PAIRS, *self._held.values()])
        paths = [path for name in self._graph_files if (path := self._assets / name).exists()]
        return {path.name: without_pairs(load_graph(path, self.ids), held) for path in paths}

    def dislikes(self, name: str) -> Array:
        """Its own and its ancestors' in one graph, as the hashes of both ids."""
        own = self._hashes[self.graphs[name].disliked if name in self.graphs else NO_PAIRS]
        return np.vstack([own, self._arrays(_DISLIKES_FILE).get(name, own[:0])])

    def _link_keys(self, pairs: Array, kind: str = "link") -> Array:
        return combined(kind, *self._hashes[pairs.T])

    def ancestors(self) -> Lineage | None:
        kept = self._arrays(_ANCESTORS_FILE)
        return Lineage(kept["keys"], kept["roles"]) if kept else None

    def lineage(self) -> Lineage:
        """Its ancestors' and its own."""
        found = self.ancestors() or self._earlier.ancestors()
        for graph in self.graphs.values():
            found = found.including(self._link_keys(_edges(graph)), TRAIN)
        if not self.graphs:
            log.warning("--init is too old to know its links, so none between its nodes is scored.")
            found = found.including(combined("any link", self._hashes), TRAIN)
        for part, pairs in self._held.items():
            both = np.vstack([pairs, pairs[:, ::-1]])
            keys = np.concatenate([self._link_keys(both), self._link_keys(both, part)])
            found = found.including(keys, _ROLES[part.partition(".")[0]])
        return self.with_nodes(found)

    def with_nodes(self, found: Lineage) -> Lineage:
        for part in _ROLES.keys() & self.roles.keys():
            found = found.including(combined("node", self._hashes[self.roles[part]]), _ROLES[part])
        return found

    @cached_property
    def roles(self) -> dict[str, Array]:
        """A classifier's nodes by part."""
        if not (self._assets / CLASSES_FILE).exists():
            return {}
        return self._arrays(ROLES_FILE) or self._earlier.split()._asdict()

    def _labels(self) -> Array | None:
        """A key for each label that it trains on. None if they are not known."""
        if not self.roles or "labels" in self.roles:
            return self.roles.get("labels")
        labels = self._earlier.labels()
        return _label_keys(labels, self.roles["train"], self._hashes) if labels else None

    @cached_property
    def _earlier(self) -> "_EarlierRun":
        return _EarlierRun(self._assets, self._today, self._graph_files)

    def _fields(self) -> list[Features]:
        if (self._assets / "inputs").exists():
            return NodeInputs.load(self._assets / "inputs", len(self.ids)).fields
        return [load_features(path)] if (path := self._assets / FEATURES_FILE).exists() else []

    def _categories(self, field: int) -> list[str]:
        path = self._assets / CATEGORIES_FILE
        return list(json.loads(path.read_bytes())[field]) if path.exists() else []

    def _root_weights(self) -> Array | None:
        own = (graph.root_weights for graph in self.graphs.values())
        kept = self._arrays(ROOTS_FILE).get("weights"), self._arrays(SPLIT_FILE).get("root_weights")
        return next((weights for weights in (*kept, *own) if weights is not None), None)

    def changes(self, before: "_Trained", ignored: Collection[str]) -> Iterator[tuple[str, float]]:
        """For each kind of data that it trains on, the share that `before` did not have."""
        rows = find_rows(before.ids, strings(self.ids))
        known, total = (
            np.flatnonzero(rows >= 0),
            sum(len(g.neighbors) for g in self.graphs.values()),
        )
        edges = weights = 0.0
        for name, graph in self.graphs.items():
            if not (old := before.graphs.get(name)):
                edges += np.count_nonzero((rows[_edges(graph)] < 0).any(axis=1))
                continue
            keys = self._link_keys(_edges(graph)), before._link_keys(_edges(old))
            _, now, then = np.intersect1d(*keys, assume_unique=True, return_indices=True)
            edges += sum(map(len, keys)) - 2 * len(now)
            weights += _weight_change(graph.matrix().data[now], old.matrix().data[then])
        yield "edges", edges / max(1, total)
        if "weights" not in ignored:
            yield "weights", weights / max(1, total)
            roots, old_roots = self._root_weights(), before._root_weights()
            if roots is not None and old_roots is not None:
                yield (
                    "node weights",
                    _weight_change(roots[known], old_roots[rows[known]]) / len(rows),
                )
        if "features" not in ignored and (fields := self._fields()):
            moved = np.zeros(len(known))
            for n, (field, old_field) in enumerate(zip(fields, before._fields(), strict=False)):
                if (names := self._categories(n)) and (old_names := before._categories(n)):
                    old_field = old_field @ picking(
                        find_rows(names, strings(old_names)), len(names)
                    )
                moved = np.maximum(moved, _row_changes(field[known], old_field[rows[known]]))
            yield "features", moved.sum() / len(rows)
        if (labels := self._labels()) is not None:
            if (old_labels := before._labels()) is None:
                log.info("--init kept no labels to compare with, so all of them count as new.")
                old_labels = labels[:0]
            shared = len(np.intersect1d(labels, old_labels, assume_unique=True))
            yield "labels", 1 - shared / max(1, len(labels), len(old_labels))


class _EarlierRun:
    """A run of 0.2.0 or before, which kept no roles. What cannot be found out counts as trained."""

    def __init__(self, assets: Path, today: GraphOptions, graph_files: Sequence[str]):
        self._assets, self._today, self._graph_files = assets, today, graph_files

    @cached_property
    def _options(self) -> dict[str, Any]:
        return tomllib.loads(self._assets.with_name("run.toml").read_text("utf-8"))

    def ancestors(self) -> Lineage:
        if not (self._assets / "parent").exists():
            return Lineage()
        source, run = self._options["init"], self._assets.parent
        for folder in (Path(source), run.with_name(Path(source).name)):
            result = folder / "result.json"
            found = json.loads(result.read_bytes())["fingerprint"] if result.exists() else None
            if found == self._options["init_fingerprint"] and not folder.samefile(run):
                return _Trained(folder / "assets", self._today, self._graph_files).lineage()
        log.warning("%s, which --init continued, is gone. What it trained on is not known.", source)
        if not (self._assets / CLASSES_FILE).exists():
            return Lineage()
        ids = load_ids(self._assets / "parent" / IDS_FILE)
        return Lineage().including(combined("node", hashes(ids)), TRAIN)

    def split(self) -> Split:
        ids, no_rows = load_ids(self._assets / IDS_FILE), np.empty(0, np.int64)
        record = json.loads((self._assets / CLASSES_FILE).read_bytes())
        if "split" not in self._options and "node_types" in self._options:
            weights = load_file(self._assets / ROOTS_FILE)["weights"]
            return Split(np.flatnonzero(weights), no_rows, no_rows)
        if "train" in record:
            train, val = (np.array(record[part], np.int64) for part in ("train", "val"))
            labelled = labels.nodes if (labels := self.labels()) else np.arange(len(ids))
            rest = np.setdiff1d(labelled, np.union1d(train, val))
            # It tested on as many as it validated on. Any more had no label, and so no part.
            return Split(train, val, rest if len(rest) == len(val) else no_rows)
        if source := self._input("split"):
            return read_split(source, ids)
        if (roots := self._assets / "roots.npy").exists():
            return Split(np.load(roots), no_rows, no_rows)
        log.warning(
            "The --split of %s has changed or gone, so any of its nodes may have been trained on. "
            "Put %s back to score on them.",
            *(self._assets.parent, self._options.get("split", "it")),
        )
        return Split(np.arange(len(ids)), no_rows, no_rows)

    def labels(self) -> Labels | None:
        source = self._input("labels")
        return read_labels(source, load_ids(self._assets / IDS_FILE)) if source else None

    def _input(self, name: str) -> Input | None:
        """The file that it read: where it was, or where this command names the same bytes."""
        recorded = json.loads(self._assets.with_name("manifest.json").read_bytes())["inputs"]
        if len(recorded.get(name, ())) != 1:
            return None
        [file] = recorded[name]
        theirs = {k: self._options.get(k) for k in ("encoding", "columns", "literal")}
        o = self._today.replace(**theirs)
        for path in (Path(file["path"]), *(s.path for s in inputs_of(self._today, name))):
            if path.is_file() and files.input_sha256(path) == file["sha256"]:
                return Input(path, o.encoding, o.columns_of(name), file["tag"], o.literal, name, 2)
        return None


def _edges(graph: Graph) -> Array:
    return np.column_stack([graph.sources(), graph.neighbors])


def _label_keys(labels: Labels | Numbers, train: Array, id_hashes: Array) -> Array:
    if isinstance(labels, Numbers):
        kept = np.isin(labels.nodes, train)
        bits = labels.values[kept].view(np.uint32).astype(np.uint64)
        return combined("number", id_hashes[labels.nodes[kept]], bits)
    nodes, classes = np.nonzero(labels.members & np.isin(labels.nodes, train)[:, None])
    return combined("label", id_hashes[labels.nodes[nodes]], hashes(labels.classes)[classes])


def _weight_change(now: Array, before: Array) -> float:
    """The sum of each weight's relative change. A factor common to them all is none."""
    is_set = (now > 0) & (before > 0)
    now = now.astype(float)
    before = before * (np.median(now[is_set] / before[is_set]) if is_set.any() else 1.0)
    return float((np.abs(now - before) / np.maximum(np.maximum(now, before), 1e-300)).sum())


def _row_changes(now: Any, before: Any) -> Array:
    """How far each row has moved, as a share of its length. Dense columns count alike."""
    if now.shape != before.shape or scipy.sparse.issparse(now) != scipy.sparse.issparse(before):
        return np.ones(now.shape[0])
    if not scipy.sparse.issparse(now):
        mean, spread = before.mean(axis=0), np.maximum(before.std(axis=0), now.std(axis=0))
        now, before = ((x - mean) / np.where(spread > 0, spread, 1) for x in (now, before))
    moved, *sizes = (np.sqrt((x * x).sum(axis=1)) for x in (now - before, now, before))
    return np.asarray(np.minimum(1, moved / np.maximum(np.maximum(*sizes), 1e-30)))
