"""Fine-tunes a Hugging Face language model on the paragraphs of a text file.

tally train --servers 2 --workers 2 -- python language_model.py TEXT_FILE
"""

import argparse
from pathlib import Path
from typing import Any

import tally
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, get_linear_schedule_with_warmup

parser = argparse.ArgumentParser()
parser.add_argument("text", type=Path)
parser.add_argument("--model", default="distilbert/distilgpt2")
parser.add_argument("--epochs", type=int, default=2)
parser.add_argument("--save", default="tuned")
arguments = parser.parse_args()

tally.seed(1)
device = "cuda" if torch.cuda.is_available() else "cpu"
tokenizer = AutoTokenizer.from_pretrained(arguments.model)
tokenizer.pad_token = tokenizer.eos_token
model = AutoModelForCausalLM.from_pretrained(arguments.model).to(device).train()

paragraphs = [" ".join(each.split()) for each in arguments.text.read_text().split("\n\n")]
paragraphs = [each for each in paragraphs if each]
train_set, eval_set = torch.utils.data.random_split(paragraphs, [0.85, 0.15])  # type: ignore[arg-type, var-annotated]


def collate(texts: list[str]) -> dict[str, torch.Tensor]:
    batch = tokenizer(texts, padding=True, truncation=True, max_length=64, return_tensors="pt")
    return {**batch, "labels": batch.input_ids.masked_fill(batch.attention_mask == 0, -100)}


def score(batch: dict[str, torch.Tensor]) -> dict[str, Any]:
    loss = model(**{name: each.to(device) for name, each in batch.items()}).loss
    # The loss is a mean over the tokens that are predicted: all but the first, and no padding.
    return {"loss": loss, "weight": (batch["labels"][:, 1:] != -100).sum()}


GLOBAL_BATCH = 8
steps = arguments.epochs * -(-len(train_set) // GLOBAL_BATCH)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
job = tally.Job(
    model,
    optimizer,
    train_set,
    global_batch=GLOBAL_BATCH,
    slice_size=4,
    epochs=arguments.epochs,
    collate_fn=collate,
    scheduler=get_linear_schedule_with_warmup(optimizer, steps // 10, steps),
    clip_grad_norm=1.0,
    evaluate=(eval_set, score),
    keep_best="loss",
)
for batch in job:
    job.backward(**score(batch))

if job.is_main:
    model.save_pretrained(arguments.save)
    tokenizer.save_pretrained(arguments.save)
    print(f"saved to {arguments.save}, with an eval loss of {job.result['eval']['loss']:.3f}")
