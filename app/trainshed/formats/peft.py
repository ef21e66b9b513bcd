"""A folder of LoRA adapters, as `PeftModel` loads it on top of the parent."""

from collections.abc import Mapping
from pathlib import Path

from trainshed import files
from trainshed.contract.architecture import ADAPTER, HEAD
from trainshed.formats.gpt import GptWeights
from trainshed.formats.hugging_face import outer_name, write_tensors
from trainshed.formats.hugging_face_tokenizer import Published


def write_folder(
    folder: Path, weights: GptWeights, parent: str, stand_ins: Mapping[str, int]
) -> None:
    folder.mkdir()
    trained = {k: v for k, v in weights.tensors.items() if k.endswith(ADAPTER) or k == HEAD}
    tensors = {f"base_model.model.{outer_name(weights, k)}": v.T for k, v in trained.items()}
    write_tensors(folder / "adapter_model.safetensors", tensors)
    rank = weights.tensors[f"{weights.adapted[0]}.{ADAPTER[0]}"].shape[1]
    config = {
        "peft_type": "LORA",
        "task_type": "SEQ_CLS" if HEAD in trained else "CAUSAL_LM",
        "base_model_name_or_path": parent,
        "r": rank,
        "lora_alpha": weights.lora_scale * rank,
        "lora_dropout": 0.0,
        "bias": "none",
        "fan_in_fan_out": not weights.llama,
        "target_modules": [outer_name(weights, layer) for layer in weights.adapted],
        "modules_to_save": ["score"] if HEAD in trained else None,
        "inference_mode": True,
    }
    files.write_json(folder / "adapter_config.json", config)
    Published.of(weights, stand_ins).save(folder)
