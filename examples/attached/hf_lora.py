"""Trains a LoRA adapter for DistilGPT2 on the King James Bible.

The frozen model stays in the lanes, so only the adapter travels and is stored.

bible -f gen1:1-rev22:21 > kjv.txt    # from Debian's bible-kjv
tally train -- python hf_lora.py kjv.txt
"""

import argparse
import json
import random
from pathlib import Path

from peft import LoraConfig, get_peft_model
from tally.hf import Trainer
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    DataCollatorForLanguageModeling,
    TrainingArguments,
    set_seed,
)

MODEL = "distilbert/distilgpt2"

parser = argparse.ArgumentParser()
parser.add_argument("text", type=Path)
parser.add_argument("--steps", type=int, default=40)
parser.add_argument("--held-out", type=int, default=128)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--save", default="adapter")
arguments = parser.parse_args()

set_seed(arguments.seed)
tokenizer = AutoTokenizer.from_pretrained(MODEL)
tokenizer.pad_token = tokenizer.eos_token
lora = LoraConfig(task_type="CAUSAL_LM", r=16, lora_alpha=32, fan_in_fan_out=True)
model = get_peft_model(AutoModelForCausalLM.from_pretrained(MODEL), lora)

verses = [line.split(" ", 1)[1] for line in arguments.text.read_text().splitlines()]
verses = random.Random(0).sample(verses, 4000)
tokens = tokenizer(verses, truncation=True, max_length=16).input_ids
examples = [{"input_ids": each} for each in tokens]

trainer = Trainer(
    model=model,
    args=TrainingArguments(
        output_dir=arguments.save,
        per_device_train_batch_size=4,
        per_device_eval_batch_size=4,
        gradient_accumulation_steps=2,
        max_steps=arguments.steps,
        learning_rate=2e-3,
        logging_steps=10,
        eval_strategy="epoch",
        save_strategy="no",
        seed=arguments.seed,
    ),
    train_dataset=examples[arguments.held_out :],
    eval_dataset=examples[: arguments.held_out],
    data_collator=DataCollatorForLanguageModeling(tokenizer, mlm=False),
)
trainer.train()
trainer.save_model()
last = [entry for entry in trainer.state.log_history if "eval_loss" in entry][-1]
print("held out:", json.dumps({"loss": last["eval_loss"]}))
