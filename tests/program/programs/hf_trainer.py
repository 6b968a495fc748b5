"""A Trainer whose script has no seed, and whose callbacks keep count.

With the argument "die", the lane that runs the callbacks of step 6 dies once.
"""

import json
import os
import signal
import sys
from pathlib import Path

import torch
import transformers
from tally.hf import Trainer

config = transformers.DistilBertConfig(
    vocab_size=30, dim=16, hidden_dim=16, n_layers=1, n_heads=2, max_position_embeddings=8
)
model = transformers.DistilBertForSequenceClassification(config)
examples = [{"input_ids": row, "label": int(row[1] % 2)} for row in torch.randint(30, (60, 8))]


class Counts(transformers.TrainerCallback):
    evaluations, worst = 0, None

    def on_evaluate(self, args, state, control, metrics, **_):
        self.evaluations += 1
        self.worst = max(self.worst or 0, metrics["eval_loss"])
        if state.global_step == 6 and "die" in sys.argv and not Path("died").exists():
            Path("died").touch()
            os.kill(os.getpid(), signal.SIGKILL)


counts = Counts()
trainer = Trainer(
    model,
    transformers.TrainingArguments(
        sys.argv[1],
        per_device_train_batch_size=4,
        gradient_accumulation_steps=3,
        max_steps=40,
        learning_rate=0.01,
        neftune_noise_alpha=1,
        train_sampling_strategy="group_by_length",
        report_to="tensorboard",
        logging_steps=3,
        eval_strategy="steps",
        eval_steps=2,
        save_steps=2,
        save_total_limit=1,
        load_best_model_at_end=True,
        metric_for_best_model="margin",
    ),
    train_dataset=examples[:42],
    eval_dataset=examples[42:],
    compute_metrics=lambda found: {"margin": abs(found.predictions).mean()},
    # No gain is that large, so the fifth evaluation is the last.
    callbacks=[transformers.EarlyStoppingCallback(4, 100), counts],
    job_options={"ema": 0.5},
)
trainer.train()
trainer.save_model()
if trainer.is_world_process_zero():
    state = trainer.state
    found = [counts.evaluations, counts.worst, state.best_metric, state.log_history[:-1]]
    Path(sys.argv[1], "found.json").write_text(json.dumps(found))
