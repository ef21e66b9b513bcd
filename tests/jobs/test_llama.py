"""Llama's family from Hugging Face's folders, against NumPy, and the exports that lead back."""

import json
import shutil

import gguf
import numpy as np
import pytest
from safetensors.numpy import load_file

from support import llama_reference as reference
from support.commands import trainshed
from support.gpt_reference import log_softmax
from support.jobs import build_job, initialised
from support.llama_reference import CHATML, TOKENIZER, TYPES, random_model, write_model
from trainshed.contract import SampleOptions
from trainshed.engine.results import export
from trainshed.errors import UsageError
from trainshed.formats.dtypes import dtype_in
from trainshed.jobs.gpt_lm.chat import Chat
from trainshed.jobs.gpt_lm.requests import ChatOptions

TURNS = [("to be", "or not"), ("be", "to"), ("not to be", "or to be not")]
TOKENS = np.random.default_rng(0).integers(TOKENIZER.size, size=(2, 19), dtype=np.int32)


def chats(path):
    path.write_text("".join(json.dumps({"prompt": q, "completion": a}) + "\n" for q, a in TURNS))
    return str(path)


def started(folder, kind="llama", changes=None, **given):
    model = random_model(kind, **changes or {})
    data, parent = chats(folder / "chats.jsonl"), write_model(folder / "parent", *model)
    return build_job("gpt-lm", folder, data=data, valid=data, init=parent, **given), model


def logits_of(job, model):
    def forward(params, batch):
        return {"logits": job.net.logits(params, job.net.hidden(params, batch["tokens"]))}

    return next(model.run(forward, [{"tokens": TOKENS}]))["logits"]


@pytest.mark.parametrize("kind", TYPES)
def test_each_type_gives_the_logits_of_its_numpy_statement(kind, placement, tmp_path):
    job, stated = started(tmp_path, kind)
    expected = [reference.logits(*stated, row) for row in TOKENS]
    np.testing.assert_allclose(logits_of(job, initialised(job, placement)[1]), expected, atol=1e-4)


def test_the_loss_of_packed_conversations_is_that_of_each_reply_alone(placement, tmp_path):
    job, stated = started(tmp_path, lora_rank=2)
    assert len(job.corpus.valid) < len(TURNS)
    losses = []
    for question, answer in TURNS:
        prompt = job.corpus.template.prompt([{"role": "user", "content": question}])
        reply = [*TOKENIZER.encode(answer), TOKENIZER.specials["<|im_end|>"]]
        scores = log_softmax(reference.logits(*stated, prompt + reply))[len(prompt) - 1 : -1]
        losses += list(-scores[range(len(reply)), reply])
    found = job.evaluate(initialised(job, placement)[1])["val_loss"]
    assert found == pytest.approx(np.mean(losses), rel=1e-5)


@pytest.mark.parametrize("kind", ["mistral", "qwen2"])
def test_a_chat_remembers_its_turns_in_a_cache(kind, placement, tmp_path):
    job, stated = started(tmp_path, kind, {"max_position_embeddings": 256}, lora_rank=1)
    model, turns, streamed = initialised(job, placement)[1], [], 0
    chat, end = Chat(job.writer(model), ChatOptions(length=9)), TOKENIZER.specials["<|im_end|>"]
    for question, _ in TURNS:
        turns.append({"role": "user", "content": question})
        tokens = reference.greedy(*stated, job.corpus.template.prompt(turns), 9, end)
        pieces = list(chat(question))
        assert "".join(pieces) == TOKENIZER.decode(tokens)
        turns.append({"role": "assistant", "content": "".join(pieces)})
        streamed += len(pieces)
    assert streamed > len(TURNS)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"attention_bias": True}, "attention_bias is True, which is not implemented"),
        ({"mlp_bias": True}, "mlp_bias"),
        ({"hidden_act": "gelu"}, "hidden_act is gelu"),
        ({"use_sliding_window": True}, "use_sliding_window"),
        ({"layer_types": ["sliding_attention"]}, "layer_types"),
        ({"rope_scaling": {"type": "yarn"}}, "rope_type is yarn"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"hidden_size": "wide"}, "hidden_size is wide"),
    ],
)
def test_a_setting_that_is_not_implemented_is_named(changes, named, tmp_path):
    with pytest.raises(UsageError, match=f"config.json.*{named}"):
        started(tmp_path, changes=changes)


def test_lora_trains_adapters_alone_and_keeps_the_rest_in_bfloat16(tmp_path):
    job, _ = started(tmp_path, lora_rank=3, freeze="layers.0,mlp")
    trained = {name: p.shape for name, p in job.parameters().items() if not p.frozen}
    assert trained == {
        f"layers.1.self_attn.{part}_proj.lora_{side}.weight": shape
        for part, outputs in {"q": 32, "k": 16, "v": 16, "o": 32}.items()
        for side, shape in {"A": (32, 3), "B": (3, outputs)}.items()
    }
    matrices = [p for p in job.parameters().values() if p.frozen and len(p.shape) == 2]
    assert {p.dtype for p in matrices} == {"bfloat16"}


@pytest.mark.parametrize(
    ("pattern", "message"), [("mpl", "matches no parameter.*up_proj"), ("*", "nothing to train")]
)
def test_a_pattern_that_cannot_be_meant_is_refused(pattern, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        started(tmp_path, freeze=pattern)[0].parameters()


@pytest.fixture(scope="module")
def tuned(placement, tmp_path_factory):
    """Every export of a model with random adapters, and the logits that they should give."""
    folder = tmp_path_factory.mktemp("tuned")
    job, parent = started(folder, lora_rank=2, lora_alpha=3, context=32, export_dtype="float32")
    placed, model = initialised(job, placement)
    adapters = {name: p.shape for name, p in job.parameters().items() if not p.frozen}
    random = np.random.default_rng(1)
    placed.assign((name, 0.2 * random.standard_normal(s, "f")) for name, s in adapters.items())
    (folder / "export").mkdir()
    export(job, placed, model, folder / "export")
    for kind in ("transformers", "peft", "gguf"):
        job.conversions()[kind](model, folder / "export")
    return folder / "export", parent, logits_of(job, model)[0]


def test_the_transformers_export_has_the_adapters_merged(tuned):
    folder, (parents_config, parent), expected = tuned
    config = json.loads((folder / "transformers/config.json").read_text())
    assert config.items() >= parents_config.items()
    tensors = load_file(folder / "transformers/model.safetensors")
    assert tensors.keys() == parent.keys()
    np.testing.assert_allclose(reference.logits(config, tensors, TOKENS[0]), expected, atol=1e-4)
    assert np.abs(reference.logits(config, parent, TOKENS[0]) - expected).max() > 0.5


def test_the_peft_export_adds_up_to_the_same_model(tuned):
    folder, (config, parent), expected = tuned
    told = json.loads((folder / "peft/adapter_config.json").read_text())
    adapters, tensors = load_file(folder / "peft/adapter_model.safetensors"), dict(parent)
    for layer in told["target_modules"]:
        a, b = (adapters.pop(f"base_model.model.{layer}.lora_{side}.weight") for side in "AB")
        tensors[f"{layer}.weight"] = (
            parent[f"{layer}.weight"] + told["lora_alpha"] / told["r"] * b @ a
        )
    assert not adapters
    np.testing.assert_allclose(reference.logits(config, tensors, TOKENS[0]), expected, atol=1e-4)


@pytest.mark.parametrize(("name", "kind", "error"), [("f16", "F16", 1e-3), ("q8_0", "Q8_0", 0.01)])
def test_a_gguf_file_holds_the_weights_the_tokenizer_and_the_template(name, kind, error, tuned):
    file = gguf.GGUFReader(tuned[0] / f"gguf/model-{name}.gguf")
    assert file.fields["tokenizer.chat_template"].contents() == CHATML
    tokens = file.fields["tokenizer.ggml.tokens"].contents()
    assert {token: id_ for id_, token in enumerate(tokens)} == TOKENIZER.inner.get_vocab()
    assert tokens[file.fields["tokenizer.ggml.eos_token_id"].contents()] == "<|im_end|>"
    [stored] = (tensor for tensor in file.tensors if tensor.name == "blk.1.attn_k.weight")
    assert stored.tensor_type.name == kind
    merged = load_file(tuned[0] / "transformers/model.safetensors")
    paired = [8 * head + n for head in (0, 1) for n in (0, 4, 1, 5, 2, 6, 3, 7)]
    expected = merged["model.layers.1.self_attn.k_proj.weight"][paired]
    np.testing.assert_allclose(
        gguf.dequantize(stored.data, stored.tensor_type), expected, atol=error
    )


@pytest.mark.parametrize("source", ["", "transformers", "peft"])
def test_a_tuned_model_is_a_parent_too(source, tuned, placement, tmp_path):
    job = build_job("gpt-lm", tmp_path, init=str(tuned[0] / source))
    model = initialised(job, placement)[1]
    np.testing.assert_allclose(logits_of(job, model)[0], tuned[2], atol=1e-4)
    assert job.sample(model, SampleOptions.parse({"prompt": "to", "length": 3})).startswith("to")


@pytest.mark.slow
def test_from_conversations_to_a_chat_with_neither_the_data_nor_the_parent(tmp_path):
    data = chats(tmp_path / "chats.jsonl")
    parent = write_model(tmp_path / "parent", *random_model("llama"))
    told = trainshed("inspect", "gpt-lm", data=data, init=parent, context=16).stdout
    assert "<|im_start|>user\nto be<|im_end|>\n<|im_start|>assistant\n[[or not<|im_end|>]]" in told
    assert "cut to --context 16" in told

    settings = {"lora_rank": 8, "steps": 80, "lr": 0.01, "out": (run := tmp_path / "run")}
    trainshed("train", "gpt-lm", data=data, valid=data, init=parent, **settings)
    for file in run.glob("checkpoints/*/*.safetensors"):
        assert all("lora_" in name for name, v in load_file(file).items() if v.ndim == 2)
    shutil.rmtree(parent)
    (tmp_path / "chats.jsonl").unlink()
    assert trainshed("chat", run, stdin="to be\n").stdout == "or not\n"
    trainshed("export", run)
    assert {path.name for path in (run / "export").iterdir() if path.is_dir()} == {
        "transformers",
        "peft",
    }
    assert dtype_in(run / "export/transformers") == "bfloat16"
    trainshed("export", run, format="transformers", dtype="float32")
    assert dtype_in(run / "export/transformers") == "float32"
    trainshed("export", run, format="gguf", out=tmp_path / "served")
    assert {path.suffix for path in (tmp_path / "served").rglob("*.*")} == {".gguf", ".md"}
