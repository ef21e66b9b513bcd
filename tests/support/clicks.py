"""A log of clicks by users who keep to their own half of the items, and each graph job on it."""

import numpy as np
import pytest

USERS, ITEMS = 40, 60
_SAGE = {"fanouts": "3", "id_dim": 8, "select_every": "never", "hold_out": 0}
OPTIONS = {
    "deepwalk": {"walks": 30, "walk_length": 8, "window": 3},
    "line": {"epochs": 100, "lr": 0.1},
    "hetero-walk": {"epochs": 60},
    "sdne": {"epochs": 100, "lr": 0.03},
    "sdne:sampled": {"epochs": 100, "lr": 0.03, "zeros": 50, "hidden": "none"},
    "gcn": {"hidden": "8", "epochs": 60, "hold_out": 0},
    "graphsage": _SAGE | {"steps": 100},
    "decgcn": _SAGE | {"steps": 100, "co_attention": False},
    "lightgcn": {"epochs": 30, "negatives": 16},
}


def each_job(*quick):
    return [
        pytest.param(name, marks=[pytest.mark.thorough] * (name not in quick)) for name in OPTIONS
    ]


def clicks(count=500, seed=0, users=range(USERS)):
    random = np.random.default_rng(seed)
    chosen = random.choice(users, count)
    return [(user, user % 2 + 2 * random.integers(ITEMS // 2)) for user in chosen]


def write(path, pairs):
    rows = (f"{user},{item},{1_700_000_000 + n}\n" for n, (user, item) in enumerate(pairs))
    path.write_text("".join(["user,item,time\n", *rows]))
    return path


def tagged(name, path):
    relations = ("sim:", "cor:") if name == "decgcn" else ("",)
    return [f"{relation}user:item={path}" for relation in relations]


def options(name, path, **more):
    return {"data": tagged(name, path), "dim": 8, "threads": 2, **OPTIONS[name], **more}


def half(id_):
    return int(id_.partition(":")[2]) % 2
