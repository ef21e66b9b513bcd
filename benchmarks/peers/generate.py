"""Greedy replies by transformers' `generate`, each timed: FOLDER LENGTH QUESTION..."""

import json
import sys
import time

import timing  # noqa: F401  It sets the threads.
import torch
import transformers

folder, length, *questions = sys.argv[1:]
tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
replies = []
for question in questions:
    began, turns = time.perf_counter(), [{"role": "user", "content": question}]
    given = tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_tensors="pt")
    [ids] = model.generate(**given, max_new_tokens=int(length), do_sample=False)
    text = tokenizer.decode(ids[given["input_ids"].shape[1] :], skip_special_tokens=True)
    replies.append((text, time.perf_counter() - began))
print(json.dumps(replies))
