"""What the tests of captured models share: the models, and PyTorch's own training of them."""

import copy
from dataclasses import dataclass
from typing import Any

import pytest
import tally
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import TensorDataset, default_collate


@dataclass
class Case:
    model: nn.Module
    data: Any
    loss: Any  # Of the model and a batch.
    collate: Any = default_collate


def classify(model, batch):
    return F.cross_entropy(model(batch[0]), batch[1])


def images(model, size, count=20):
    data = TensorDataset(torch.randn(count, 3, size, size), torch.randint(5, (count,)))
    return Case(model, data, classify)


def sentences(count=20):
    return [torch.randint(1, 37, (int(length),)) for length in torch.randint(3, 9, (count,))]


def padded(rows):
    return nn.utils.rnn.pad_sequence(rows, batch_first=True)


def for_language_model(rows):
    ids = padded(rows)
    labels = ids.masked_fill(ids == 0, -100)
    return {"input_ids": ids, "attention_mask": (ids > 0).long(), "labels": labels}


def for_classifier(rows):
    return for_language_model(rows) | {"labels": torch.stack([row[0] % 2 for row in rows])}


def own_loss(model, batch):
    return model(**batch).loss


def resnet():
    from torchvision import models

    return images(models.ResNet(models.resnet.Bottleneck, [1, 1, 1, 1], 5, width_per_group=8), 64)


def mobilenet():
    from torchvision import models

    return images(models.mobilenet_v3_small(num_classes=5, width_mult=0.5), 64)


def convnext():
    from torchvision.models import convnext

    blocks = [convnext.CNBlockConfig(8, 12, 1), convnext.CNBlockConfig(12, None, 2)]
    return images(convnext.ConvNeXt(blocks, 0.2, layer_scale=0.5, num_classes=5), 24)


def vit():
    from torchvision import models

    model = models.VisionTransformer(12, 4, 2, 3, 12, 20, 0.1, 0.1, num_classes=5)
    nn.init.normal_(model.heads.head.weight, std=0.2)
    return images(model, 12)


def gpt2():
    import transformers

    config = transformers.GPT2Config(vocab_size=37, n_positions=9, n_embd=12, n_layer=2, n_head=3)
    return Case(transformers.GPT2LMHeadModel(config), sentences(), own_loss, for_language_model)


def llama():
    import transformers

    sizes = {"hidden_size": 16, "intermediate_size": 20, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(vocab_size=37, **sizes, **heads)
    return Case(transformers.LlamaForCausalLM(config), sentences(), own_loss, for_language_model)


def bert():
    import transformers

    sizes = {"hidden_size": 12, "intermediate_size": 20, "num_hidden_layers": 2}
    config = transformers.BertConfig(vocab_size=37, num_attention_heads=3, **sizes)
    model = transformers.BertForSequenceClassification(config)
    return Case(model, sentences(), own_loss, for_classifier)


class Tagger(nn.Module):
    def __init__(self, body, width):
        super().__init__()
        self.embed, self.body = nn.Embedding(37, 12, padding_idx=0), body
        self.head = nn.Linear(width, 3)

    def forward(self, ids):
        if isinstance(self.body, nn.RNNBase):
            return self.head(self.body(self.embed(ids))[0])
        return self.head(self.body(self.embed(ids), src_key_padding_mask=ids == 0))


def tagging(body, width):
    def loss(model, ids):
        tags = (ids % 3).masked_fill(ids == 0, -1)
        return F.cross_entropy(model(ids).transpose(1, 2), tags, ignore_index=-1)

    return Case(Tagger(body, width), sentences(), loss, padded)


def encoder():
    layer = nn.TransformerEncoderLayer(12, 3, 20, batch_first=True)
    return tagging(nn.TransformerEncoder(layer, 2, enable_nested_tensor=False), 12)


def lstm():
    return tagging(nn.LSTM(12, 7, 2, batch_first=True, dropout=0.1, bidirectional=True), 14)


class UNet(nn.Module):
    def __init__(self):
        super().__init__()

        def block(inputs, outputs):
            conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
            return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))

        self.down = nn.ModuleList([block(3, 4), block(4, 8), block(8, 8)])
        self.grow = nn.ModuleList(
            [
                nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True),
                nn.ConvTranspose2d(8, 4, 2, stride=2),
            ]
        )
        self.up = nn.ModuleList([block(16, 8), block(8, 4)])
        self.head = nn.Conv2d(4, 3, 1)

    def forward(self, x):
        skips = []
        for block in self.down:
            x = block(F.max_pool2d(x, 2) if skips else x)
            skips.append(x)
        for grow, block, skip in zip(self.grow, self.up, skips[-2::-1], strict=True):
            x = grow(x)
            x = F.pad(x, [0, skip.shape[3] - x.shape[3], 0, skip.shape[2] - x.shape[2]])
            x = block(torch.cat([skip, x], 1))
        return self.head(x)


def unet():
    data = TensorDataset(torch.randn(20, 3, 13, 10), torch.randint(3, (20, 13, 10)))
    return Case(UNet(), data, classify)


MODELS = {
    each.__name__: each
    for each in (resnet, mobilenet, convnext, vit, gpt2, llama, bert, encoder, lstm, unet)
}


def without_chance(model):
    for module in model.modules():
        for name in ("p", "dropout", "drop_prob", "attention_dropout"):
            if isinstance(getattr(module, name, None), float):
                setattr(module, name, 0.0)
    return model


def train_in_pytorch(case, optimizer_of, steps, size):
    """A copy of the model. Returns it, with each step's loss."""
    model = copy.deepcopy(case.model)
    optimizer, losses = optimizer_of(model), []
    for step in range(steps):
        places = [(step * size + i) % len(case.data) for i in range(size)]
        optimizer.zero_grad()
        loss = case.loss(model, case.collate([case.data[place] for place in places]))
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return model, losses


def train_captured(case, optimizer_of, steps, size, engine="tally", **options):
    """The same, and the job."""
    model = copy.deepcopy(case.model)
    options = {"slice_size": size, "shuffle": False, "log_every": 1} | options
    job = tally.Job(
        model,
        optimizer_of(model),
        case.data,
        global_batch=size,
        steps=steps,
        collate_fn=case.collate,
        **options,
    )
    job.run(lambda batch: case.loss(model, batch), engine)
    return model, [line["loss"] for line in job.history], job


def sgd(rate, **options):
    return lambda model: torch.optim.SGD(
        [each for each in model.parameters() if each.requires_grad], rate, **options
    )


def assert_moved_alike(start, got, wanted, tolerance):
    """Each tensor, as a share of how far it has moved; or the furthest has, if that is far more."""
    before, theirs = start.state_dict(), wanted.state_dict()
    moves = {name: (theirs[name].double() - each).norm() for name, each in before.items()}
    furthest = max(moves[name] for name, _ in start.named_parameters())
    assert furthest > 0
    for name, own in got.state_dict().items():
        error = (own.double() - theirs[name]).norm()
        rounding = 2e-7 * (1 + own.double().norm()) + 0.01 * tolerance * furthest
        assert error <= tolerance * moves[name] + rounding, name
        assert moves[name] > 0 or error < 1e-6, name


def small(*more, loss=classify):
    model = nn.Sequential(nn.Linear(5, 8), nn.Tanh(), *more, nn.Linear(8, 3))
    return Case(model, TensorDataset(torch.randn(24, 5), torch.randint(3, (24,))), loss)


def assert_agrees(case, optimizer=None, tolerance=1e-4, **options):
    optimizer = optimizer or sgd(0.1, momentum=0.5, weight_decay=0.1)
    wanted, losses = train_in_pytorch(case, optimizer, 4, 12)
    got, own_losses, job = train_captured(case, optimizer, 4, 12, **options)
    assert own_losses == pytest.approx(losses, rel=tolerance)
    assert_moved_alike(case.model, got, wanted, tolerance)
    return job
