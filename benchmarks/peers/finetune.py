"""distilgpt2 in transformers, with batches grouped by length: TRAIN.tsv DEV.tsv WINDOW."""

import sys
from pathlib import Path

import torch
import transformers
from timing import report, steps_a_second, update
from transformers.trainer_pt_utils import get_length_grouped_indices

NAME, BATCH = "distilbert/distilgpt2", 32
tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
tokenizer.pad_token = tokenizer.eos_token


def grouped(path: str) -> list[dict]:
    rows = [line.split("\t") for line in Path(path).read_text().splitlines()[1:]]
    lengths = [len(ids) for ids in tokenizer([text.strip() for text, _ in rows])["input_ids"]]
    order, found = get_length_grouped_indices(lengths, BATCH), []
    for first in range(0, len(order), BATCH):
        texts, labels = zip(*(rows[n] for n in order[first : first + BATCH]), strict=True)
        batch = tokenizer([text.strip() for text in texts], padding=True, return_tensors="pt")
        found.append({**batch, "labels": torch.tensor(list(map(int, labels)))})
    return [found[n] for n in torch.randperm(len(found))]  # so that windows of steps are alike


train, dev = map(grouped, sys.argv[1:3])
model = transformers.AutoModelForSequenceClassification.from_pretrained(
    NAME, num_labels=2, pad_token_id=tokenizer.eos_token_id
).train()
optimizer = torch.optim.AdamW(model.parameters(), 6.25e-5, fused=True)
schedule = transformers.get_linear_schedule_with_warmup(optimizer, 0, len(train))
rate = steps_a_second(
    lambda batch: update(model(**batch).loss, optimizer, schedule, clip=1), train, int(sys.argv[3])
)
with torch.no_grad():
    right = torch.cat([model.eval()(**b).logits.argmax(1) == b["labels"] for b in dev])
report(rate=rate, quality=right.float().mean().item())
