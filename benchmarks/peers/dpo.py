"""SmolLM2 in TRL's DPOTrainer, with LoRA: TRAIN.jsonl VALID.jsonl RATE THREADS.

It departs from TRL's defaults to do Trainshed's work: one epoch at the same rate, in float32, and
with no block computed twice. Its batch of 8 is taken in halves, which would otherwise need 5 GB.
"""

import sys
import tempfile
from contextlib import redirect_stdout

import datasets
import peft
import torch
import trl
from timing import report

torch.set_num_threads(int(sys.argv[4]))
train, valid = (datasets.Dataset.from_json(path) for path in sys.argv[1:3])
with tempfile.TemporaryDirectory() as out, redirect_stdout(sys.stderr):
    settings = trl.DPOConfig(
        out,
        learning_rate=float(sys.argv[3]),
        num_train_epochs=1,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=2,
        per_device_eval_batch_size=4,
        bf16=False,
        gradient_checkpointing=False,
        model_init_kwargs={"dtype": torch.float32},
        use_cpu=True,
        report_to="none",
    )
    trainer = trl.DPOTrainer(
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        args=settings,
        train_dataset=train,
        eval_dataset=valid,
        peft_config=peft.LoraConfig(r=8, lora_alpha=16, target_modules="all-linear"),
    )
    trainer.train()
    trainer.evaluate()
found = trainer.state.log_history[-1]
report(
    val_preference_accuracy=found["eval_rewards/accuracies"],
    val_preference_margin=found["eval_rewards/margins"],
    val_loss=found["eval_loss"],
)
