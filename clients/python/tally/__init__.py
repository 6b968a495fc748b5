"""Trains your own PyTorch model on tally's servers.

tally.seed(1)
model = Net()
job = tally.Job(model, optimizer, train_set, global_batch=256, slice_size=32, epochs=10)
job.run(lambda batch: F.cross_entropy(model(batch[0]), batch[1]))
if job.is_main:
    torch.save(model.state_dict(), "final.pt")
"""

from tally._capture.save import save_model
from tally._embeddings.module import Embedding
from tally._embeddings.optimizer import RowWiseAdagrad
from tally._errors import Error, UsageError
from tally._job import Job
from tally._random import seed

__all__ = ["Embedding", "Error", "Job", "RowWiseAdagrad", "UsageError", "save_model", "seed"]
