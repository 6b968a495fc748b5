"""Trains a LightningModule with a job in place of lightning.Trainer.

tally train -- python lightning_module.py
"""

from typing import Any

import lightning
import tally
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import TensorDataset


def fit(module: Any, train_set: Any, val_set: Any, **settings: Any) -> tally.Job:
    """Training and validation steps must return their loss. `settings` are tally.Job's."""
    logged: dict[str, Any] = {}
    module.log = lambda name, value, *_, **__: logged.update({name: value})

    def run(step: Any, batch: Any) -> tuple[Tensor, dict[str, Any]]:
        logged.clear()
        loss = step(module.transfer_batch_to_device(batch, module.device, 0), 0)
        return loss, dict(logged)

    def validate(batch: Any) -> dict[str, Any]:
        loss, figures = run(module.validation_step, batch)
        return figures | {"loss": loss}

    (optimizer,), schedulers = module.configure_optimizers()
    job = tally.Job(
        module,
        optimizer,
        train_set,
        scheduler=schedulers,
        schedule_by="epoch",  # Lightning's default.
        evaluate=(val_set, validate),
        **settings,
    )
    for batch in job:
        loss, figures = run(module.training_step, batch)
        job.backward(loss, metrics=figures)
    return job


class Classifier(lightning.LightningModule):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(20, 64), nn.ReLU(), nn.Linear(64, 2))

    def training_step(self, batch: list[Tensor], _: int) -> Tensor:
        logits = self.layers(batch[0])
        self.log("accuracy", (logits.argmax(1) == batch[1]).float().mean(), prog_bar=True)
        return functional.cross_entropy(logits, batch[1])

    def validation_step(self, batch: list[Tensor], index: int) -> Tensor:
        return self.training_step(batch, index)

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.AdamW(self.parameters(), lr=0.01)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)]


def points(count: int) -> TensorDataset:
    inputs = torch.randn(count, 20)
    return TensorDataset(inputs, (inputs.sum(1) > 0).long())


if __name__ == "__main__":
    tally.seed(1)
    job = fit(Classifier(), points(1024), points(256), global_batch=128, epochs=5)
    print(f"accuracy {job.result['eval']['accuracy']:.3f}")
