"""The nameless lists of openai/finetune-transformer-lm: its .npy pieces, and joblib files."""

import json
import logging
import math
from pathlib import Path

import joblib
import numpy as np

from trainshed.contract import Array
from trainshed.contract.architecture import GPT_TOKENS, HEAD, POSITIONS
from trainshed.data.readers.text_files import read_text
from trainshed.errors import InputError
from trainshed.formats.gpt import SPECIALS, GptWeights, ModelHints

log = logging.getLogger(__name__)
SHAPES_FILE = "params_shapes.json"
_LAYERS = ("attn.c_attn", "attn.c_proj", "ln_1", "mlp.c_fc", "mlp.c_proj", "ln_2")
_FINAL_NORM = ("ln_f.weight", "ln_f.bias")  # of GPT-2, which upstream has no place for


def _block_names(blocks: int) -> list[str]:
    parts = [f"{layer}.{part}" for layer in _LAYERS for part in ("weight", "bias")]
    return [f"h.{block}.{part}" for block in range(blocks) for part in parts]


def _named_blocks(path: Path, arrays: list[Array]) -> dict[str, Array]:
    blocks, extra = divmod(len(arrays), 12)
    if extra or not blocks:
        problem = f"{len(arrays)} arrays follow the embeddings, and a block has 12"
        raise InputError(path, problem, "Give a whole list, with no variable split into parts")
    kernels = (values[0] if values.shape[:-2] == (1,) else values for values in arrays)
    return dict(zip(_block_names(blocks), kernels, strict=True))


def read_pieces(folder: Path, hints: ModelHints) -> GptWeights:
    """params_0.npy and its successors, joined and then cut by the shapes."""
    path, remedy = folder / SHAPES_FILE, "Copy the model's folder again"
    try:
        shapes = [tuple(map(int, shape)) for shape in json.loads(read_text(path))]
        (_, width), _ = shapes[:2]
    except (ValueError, TypeError):
        raise InputError(path, "it is not a list of shapes", remedy) from None
    pieces = [np.empty(0, np.float32)]
    while (piece := folder / f"params_{len(pieces) - 1}.npy").exists():
        try:
            pieces.append(np.load(piece).astype(np.float32).ravel())
        except (ValueError, EOFError, OSError):
            raise InputError(piece, "it is not a whole NumPy array", remedy) from None
    flat, sizes = np.concatenate(pieces), [math.prod(shape) for shape in shapes]
    if len(flat) != sum(sizes):
        problem = (
            f"it lists {sum(sizes):,} values; the pieces before {piece.name} hold {len(flat):,}"
        )
        raise InputError(path, problem, remedy)
    parts = np.split(flat, np.cumsum(sizes)[:-1])
    positions, tokens, *rest = map(np.reshape, parts, shapes)
    heads = hints.heads or (12 if width == 768 else None)  # the published model
    if heads is None:
        raise InputError(path, "it does not record the number of heads", "Pass --heads")
    tensors = {GPT_TOKENS: tokens, POSITIONS: positions} | _named_blocks(path, rest)
    return GptWeights(tensors, hints.tokenizer_for(folder), heads, hints.activation)


def read_list(path: Path, hints: ModelHints) -> GptWeights:
    """This runs whatever code the file holds. A task's head at the list's end is left out."""
    if not (hints.heads and hints.context and hints.tokenizer):
        problem = "a joblib list does not record its heads, positions or vocabulary"
        remedy = "Pass the --heads, --context and --tokenizer PATH that it was trained with"
        raise InputError(path, problem, remedy)
    try:
        table, *rest = (np.asarray(values, np.float32) for values in joblib.load(path))
        rows, _ = table.shape
    except Exception as error:  # a pickle can raise anything
        problem = f"it is not a joblib list of arrays ({type(error).__name__}: {error})"
        raise InputError(path, problem, "Give a model_lm.params or a best_params.jl") from None
    if len(rest) % 12 in (2, 4) and rest[-2].ndim == 2:
        del rest[-2:]
    tensors = {GPT_TOKENS: table[: -hints.context], POSITIONS: table[-hints.context :]}
    if len(rest) % 12 == 2:
        tensors |= zip(_FINAL_NORM, rest[-2:], strict=True)
        del rest[-2:]
    tensors |= _named_blocks(path, rest)
    specials = rows - hints.tokenizer.size - hints.context
    if specials not in (0, len(SPECIALS)):
        problem = (
            f"its table `we` has {rows} rows, which is not {hints.tokenizer.size} tokens, "
            f"{len(SPECIALS)} special ones and {hints.context} positions"
        )
        raise InputError(path, problem, "Check --tokenizer and --context")
    return GptWeights(tensors, hints.tokenizer, hints.heads, hints.activation, SPECIALS[:specials])


def write_list(path: Path, weights: GptWeights, context: int) -> None:
    """Upstream expects three special rows and a bias in the head; what is missing is zero."""
    tensors = weights.tensors
    tokens = weights.token_rows(GPT_TOKENS, SPECIALS, np.zeros((len(SPECIALS), weights.width)))
    arrays = [np.vstack([tokens, tensors[POSITIONS][:context]])]
    blocks = (tensors[name] for name in _block_names(weights.layers))
    arrays += [values[None] if values.ndim == 2 else values for values in blocks]
    if weights.pre_norm:
        log.warning("%s holds a GPT-2: --init reads it, but upstream's code cannot.", path.name)
        arrays += [tensors[name] for name in _FINAL_NORM]
    if HEAD in tensors:
        arrays += [tensors[HEAD], np.zeros(tensors[HEAD].shape[1], np.float32)]
    joblib.dump(arrays, path, protocol=2)
