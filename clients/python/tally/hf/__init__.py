"""Hugging Face's Trainer, on tally's servers. See docs/huggingface.md.

from tally.hf import Trainer  # in place of: from transformers import Trainer
"""

from transformers import TrainingArguments

from tally import _random
from tally.hf._trainer import Trainer

__all__ = ["Trainer"]

# A Trainer seeds only in its constructor. By then a script has drawn its model's new head, and
# perhaps split its data, and every lane and every later start must draw the same.
if not _random.is_seeded():
    _random.seed(TrainingArguments.seed)
