"""Fine-tunes DistilBERT to tell which of four books of the Bible a verse is from.

It is a plain Hugging Face script but for the import of Trainer.

bible -f gen1:1-rev22:21 > kjv.txt    # from Debian's bible-kjv
tally train -- python hf_classifier.py kjv.txt
"""

import argparse
import json
import random
from pathlib import Path
from typing import Any

from tally.hf import Trainer
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    TrainingArguments,
    set_seed,
)

MODEL = "distilbert/distilbert-base-uncased"
BOOKS = ["Lev", "Psa", "John", "Acts"]

parser = argparse.ArgumentParser()
parser.add_argument("text", type=Path)
parser.add_argument("--steps", type=int, default=50)
parser.add_argument("--held-out", type=int, default=256)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--save", default="classifier")
arguments = parser.parse_args()

set_seed(arguments.seed)
tokenizer = AutoTokenizer.from_pretrained(MODEL)
model = AutoModelForSequenceClassification.from_pretrained(MODEL, id2label=dict(enumerate(BOOKS)))
model.distilbert.embeddings.requires_grad_(False)

verses = []
for line in arguments.text.read_text().splitlines():
    place, verse = line.split(" ", 1)  # As in "Psa23:1 The LORD is my shepherd; ...".
    if (book := place.rstrip("0123456789:")) in BOOKS:
        tokens = tokenizer(verse, truncation=True, max_length=16)
        verses.append({**tokens, "label": BOOKS.index(book)})
random.Random(0).shuffle(verses)


def accuracy(found: Any) -> dict[str, float]:
    return {"accuracy": (found.predictions.argmax(1) == found.label_ids).mean()}


trainer = Trainer(
    model=model,
    args=TrainingArguments(
        output_dir=arguments.save,
        per_device_train_batch_size=8,
        gradient_accumulation_steps=2,
        max_steps=arguments.steps,
        learning_rate=1e-4,
        warmup_steps=0.1,
        weight_decay=0.01,
        logging_steps=10,
        eval_strategy="steps",
        eval_steps=25,
        save_strategy="no",
        seed=arguments.seed,
    ),
    train_dataset=verses[arguments.held_out :],
    eval_dataset=verses[: arguments.held_out],
    processing_class=tokenizer,
    compute_metrics=accuracy,
)
trainer.train()
trainer.save_model()
last = [entry for entry in trainer.state.log_history if "eval_loss" in entry][-1]
print("held out:", json.dumps({"loss": last["eval_loss"], "accuracy": last["eval_accuracy"]}))
