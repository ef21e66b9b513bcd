"""Finds out what `--init` names, and reads it."""

import logging
import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from trainshed.contract.architecture import POSITIONS
from trainshed.data.readers.text_files import first_bytes
from trainshed.data.text import tokenizer as tokenizers
from trainshed.errors import InputError
from trainshed.formats import gpt, hugging_face, openai_gpt
from trainshed.formats.gpt import GptWeights, ModelHints
from trainshed.formats.hugging_face_tokenizer import ROLES_FILE, SETTINGS_FILE, TEMPLATE_FILE

log = logging.getLogger(__name__)
_KINDS = "Give a gpt-lm run, a Hugging Face name or folder, OpenAI's folder, or a joblib list"
_HUB_FILES = [
    *(hugging_face.CONFIG_FILE, hugging_face.INDEX_FILE, "model*.safetensors"),
    *(tokenizers.FILE, "vocab.json", "merges.txt", ROLES_FILE, SETTINGS_FILE, TEMPLATE_FILE),
]


def read_weights(source: str, hints: ModelHints, *, trust_pickle: bool) -> GptWeights:
    path = Path(source) if Path(source).exists() else _from_hub(source)
    if path.is_file() and path.suffix in (".json", ".safetensors", ".npy"):
        path = path.parent
    weights = _read_folder(path, hints) if path.is_dir() else _read_file(path, hints, trust_pickle)
    for name in weights.tables + (() if weights.llama else (POSITIONS,)):
        if np.ndim(weights.tensors.get(name, 0)) != 2:
            raise InputError(source, f"it has no matrix {name}", _KINDS)
    rows, needed = len(weights.token_table), weights.tokenizer.size + len(weights.specials)
    if rows < needed:
        problem = f"{weights.tables[0]} has {rows} rows, and the tokenizer has {needed} tokens"
        raise InputError(source, problem, "Use the tokenizer that the weights were trained with")
    if rows > needed and not weights.llama:
        log.warning(
            "Leaving out %d rows of %s that no token names.", rows - needed, weights.tables[0]
        )
    for name, values in weights.tensors.items():
        if not np.isfinite(values).all():
            raise InputError(source, f"{name} is not finite", "Use other weights")
    return weights


def _read_folder(folder: Path, hints: ModelHints) -> GptWeights:
    for export in (folder, folder / "export"):
        if (export / gpt.NETWORK_FILE).exists():
            return gpt.read_export(export)
    if (folder / hugging_face.CONFIG_FILE).exists():
        return hugging_face.read_folder(folder, hints)
    for model in (folder, folder / "model"):
        if (model / openai_gpt.SHAPES_FILE).exists():
            return openai_gpt.read_pieces(model, hints)
    if (folder / "run.toml").exists():
        remedy = f"If it is an unfinished gpt-lm run, `trainshed export {folder}` comes first"
        raise InputError(folder, "this run has exported no GPT", remedy)
    raise InputError(folder, "it holds no model", _KINDS)


def _read_file(path: Path, hints: ModelHints, trust_pickle: bool) -> GptWeights:
    first_bytes(path)  # explains an unreadable file
    if not trust_pickle:
        problem = "a single file is read as a joblib list, which is a pickle and can run any code"
        raise InputError(path, problem, "Pass --trust-pickle if you trust its source")
    return openai_gpt.read_list(path, hints)


def _from_hub(name: str) -> Path:
    """The hub's local cache comes first, so a model that is there needs no network."""
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name):
        raise InputError(name, "no such file", _KINDS)
    import huggingface_hub as hub  # slow to import

    with suppress(Exception):  # whatever is wrong with the cached copy, a download mends it
        folder = Path(hub.snapshot_download(name, allow_patterns=_HUB_FILES, local_files_only=True))
        needed = [folder / hugging_face.CONFIG_FILE, *hugging_face.weight_files(folder)]
        if tokenizers.find(folder) and all(path.exists() for path in needed):
            return folder
    try:
        hugging_face.read_config(Path(hub.hf_hub_download(name, hugging_face.CONFIG_FILE)))
        log.info("Downloading %s from Hugging Face.", name)
        return Path(hub.snapshot_download(name, allow_patterns=_HUB_FILES))
    except InputError:
        raise
    except Exception as error:  # the hub passes on those of its HTTP library
        problem = f"no such path, and Hugging Face did not supply it ({type(error).__name__})"
        remedy = (
            f"Check the name. With no network, as under --local-cluster, run `hf download {name}` "
            "beforehand, or give the model's folder"
        )
        raise InputError(name, problem, remedy) from None
