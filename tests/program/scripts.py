"""A seeded grammar of training scripts, made of the habits that people's loops have."""

import random
import re
from dataclasses import dataclass, field
from textwrap import dedent, indent

TEMPLATE = """\
import copy, json, math, sys
import numpy as np
import tally, torch
from torch import nn, optim
from torch.nn import functional as F
from torch.optim import lr_scheduler

STEPS = {steps}


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(4, 6), nn.Linear(6, 1)
        self.gain = nn.Parameter(torch.ones(6), requires_grad=False)
{init}

    def forward(self, x):
        h = torch.tanh(self.first(x)) * self.gain
{forward}
        return self.last(h)


tally.seed({seed})
inputs = torch.randn({examples}, 4)
data = torch.utils.data.TensorDataset(inputs, 3 * inputs[:, :1] + inputs[:, 1:2].sin())
model = Net()
groups = [dict(params=model.first.parameters()), dict(params=model.last.parameters())]
optimizer = {optimizer}
options, others = dict(), dict()
{setup}
job = tally.Job(
    model, optimizer, data, global_batch=16, slice_size={slice_size}, steps=STEPS, shuffle=False,
    **options
)
{late}
{begin}
{before}
    loss = F.mse_loss(model(x), y)
{loss}
{backward}
{after}
{end}

if job.is_main:
    found = dict(model.state_dict(), **dict(model.named_buffers()))
    for owner, other in others.items():
        found.update({{f"{{owner}}.{{name}}": each for name, each in other.state_dict().items()}})
    found = {{name: each.tolist() for name, each in found.items()}}
    found["rates"] = [group["lr"] for group in optimizer.param_groups]
    with open(sys.argv[1], "w") as file:
        json.dump(found, file)
"""
AS_LOOP = {"begin": "for x, y in job:", "backward": "    job.backward(loss)", "end": ""}
AS_FUNCTION = {
    "begin": "def loss_of(batch):\n    global count, epoch, factor, kept, queue, total\n"
    "    x, y = batch",
    "backward": "",
    "end": "    return loss\n\n\njob.run(loss_of)",
}
DEPTHS = {"init": 2, "forward": 2, "setup": 0, "late": 0, "before": 1, "loss": 1, "after": 1}
OPTIMIZERS = [
    "optim.SGD(groups, lr=0.05, momentum=0.5)",
    "optim.SGD(groups, lr=0.02, momentum=0.8, nesterov=True)",
    "optim.Adam(groups, lr=0.02, eps=1e-4)",
    "optim.AdamW(groups, lr=0.02, eps=1e-4)",
    "optim.RMSprop(groups, lr=0.005, momentum=0.5, eps=1e-4)",
]


@dataclass
class Habit:
    """Code for some places of the template, in which K is a step and R a factor."""

    init: str = ""
    forward: str = ""
    setup: str = ""
    late: str = ""
    before: str = ""
    loss: str = ""
    after: str = ""
    subject: str = field(default="", kw_only=True)  # A script has one habit for each.
    one_slice: bool = field(default=False, kw_only=True)


def each_group(statement, condition="True"):
    return f"if {condition}:\n    for g in optimizer.param_groups:\n        {statement}"


def rate(**code):
    return Habit(**code, subject="rate")


RING = Habit(
    init="self.register_buffer('place', torch.zeros(1, dtype=torch.long))",
    forward="if self.training: self.place[0] = (self.place[0] + len(x)) % 40",
    loss="loss = loss * (1 + model.place[0] / 80)",
    subject="ring",
)
TEACHER = "teacher = others['teacher'] = copy.deepcopy(model).requires_grad_(False)"

# Those that tally must do as PyTorch does. It may refuse the others.
HONOURED = {
    "a rate by step": rate(
        before=each_group("g['lr'] = 0.03 * (1 + math.cos(math.pi * job.step / STEPS)) / 2")
    ),
    "a rate by epoch": rate(before=each_group("g['lr'] = 0.03 * R ** job.epoch")),
    "a rate cut once": rate(before=each_group("g['lr'] *= R", "job.step == K")),
    "a rate cut in each step": rate(after=each_group("g['lr'] *= R")),
    "a rate for the next step": rate(
        after="optimizer.param_groups[1]['lr'] = 0.04 / (2 + job.step)"
    ),
    "a rate set after the job is made": rate(late="optimizer.param_groups[0]['lr'] *= R"),
    "a rate by the loss": rate(after=each_group("g['lr'] *= R", "loss > 6"), one_slice=True),
    "the job's scheduler": rate(
        setup="options['scheduler'] = lr_scheduler.StepLR(optimizer, K, R)"
    ),
    "a scheduler stepped in the loop": rate(
        setup="scheduler = lr_scheduler.CosineAnnealingLR(optimizer, STEPS)",
        after="scheduler.step()",
    ),
    "a scheduler stepped now and then": rate(
        setup="scheduler = lr_scheduler.ExponentialLR(optimizer, R)",
        after="if (job.step + 1) % K == 0: scheduler.step()",
    ),
    "schedulers in a row": rate(
        setup="""
            parts = [lr_scheduler.LinearLR(optimizer, R), lr_scheduler.StepLR(optimizer, 2, R)]
            scheduler = lr_scheduler.SequentialLR(optimizer, parts, [K])""",
        after="scheduler.step()",
    ),
    "a scheduler and a cut by hand": rate(
        setup="scheduler = lr_scheduler.ExponentialLR(optimizer, 0.9)",
        before=each_group("g['lr'] *= R", "job.step == K"),
        after="scheduler.step()",
    ),
    "a plateau of the loss": rate(
        setup="scheduler = lr_scheduler.ReduceLROnPlateau(optimizer, factor=R, patience=0)",
        after="scheduler.step(loss.item())",
        one_slice=True,
    ),
    "weight decay by step": Habit(before=each_group("g['weight_decay'] = R * job.step / 10")),
    "momentum by step": Habit(
        before=each_group(
            "g.update(betas=(R, 0.99)) if 'betas' in g else g.update(momentum=R)", "job.step >= K"
        )
    ),
    "a counter": Habit(
        init="self.register_buffer('calls', torch.tensor(0))",
        forward="if self.training: self.calls += K\nh = h * (1 + self.calls / 100)",
    ),
    "a flag": Habit(
        init="self.register_buffer('is_late', torch.tensor([False, False, False]))",
        forward="if self.is_late[1]: h = h * R",
        after="if job.step == K: model.is_late[1] = True",
    ),
    "a ring, one slice a step": Habit(**{**vars(RING), "one_slice": True}),
    "a queue of labels": Habit(
        init="self.register_buffer('labels', torch.zeros(50, dtype=torch.int32))",
        after="model.labels = torch.cat([model.labels[len(y) :], y[:, 0].round().int()])",
        loss="loss = loss * (1 + model.labels.sum() / 500)",
        one_slice=True,
    ),
    "a counter that is not persistent": Habit(
        init="self.register_buffer('age', torch.zeros(()), persistent=False)",
        forward="h = h / (1 + self.age / 20)",
        after="model.age += 1",
    ),
    "a running mean": Habit(
        init="self.register_buffer('center', torch.zeros(6))",
        forward="""
            before = self.center.clone()
            if self.training: self.center = torch.lerp(before, h.detach().mean(0), R)
            h = h - before""",
    ),
    "a running minimum": Habit(
        init="self.register_buffer('least', torch.tensor(math.inf))",
        after="model.least.copy_(torch.minimum(model.least, x.min()))",
        one_slice=True,
    ),
    "a norm that runs twice": Habit(
        init="self.norm = nn.BatchNorm1d(6, affine=False, momentum=None)",
        forward="h = self.norm(h) + R * self.norm(h.square())",
        one_slice=True,
    ),
    "a layer that runs twice": Habit(forward="h = h + torch.tanh(self.first(h[:, :4]))"),
    "a teacher in buffers": Habit(
        init="self.register_buffer('slow', self.last.weight.detach().clone())",
        before="model.slow.lerp_(model.last.weight.detach(), R)",
        loss="loss = loss + (model.last.weight - model.slow).square().sum()",
    ),
    "a view from before the loop": Habit(
        setup="seen = model.last.weight.detach().numpy()",
        loss="loss = loss * (1 + float(np.abs(seen).sum()) / 10)",
    ),
    "a fixed teacher": Habit(
        setup=TEACHER, loss="loss = loss + R * teacher.first(x).square().mean()", subject="teacher"
    ),
    "a mode set by step": Habit(
        forward="h = h if self.training else h * R",
        before="model.train(job.step < K)",
        subject="mode",
    ),
    "an evaluation": Habit(
        forward="h = h if self.training else h * R",
        setup="options['evaluate'] = data, lambda batch: F.mse_loss(model(batch[0]), batch[1])",
        subject="mode",
    ),
    "a masked gradient": Habit(setup="model.first.bias.register_hook(lambda g: g * R)"),
    "clipping by the job": Habit(setup="options['clip_grad_norm'] = 2 * R"),
    "zero_grad": Habit(before="optimizer.zero_grad()", after="model.zero_grad(set_to_none=False)"),
    "logging": Habit(
        setup="losses, total, norms = [], torch.zeros(()), dict()",
        after="""
            losses.append(loss.item())
            total += loss.detach()
            norms[job.step] = [p.grad.norm() for p in model.parameters() if p.grad is not None]""",
    ),
}

OTHERS = {
    "a rate by a count of batches": rate(
        setup="count = 0", before=each_group("g['lr'] = 0.03 / (1 + count)"), after="count += 1"
    ),
    "a late cut by a count of batches": rate(
        setup="count = 0", before=each_group("g['lr'] *= R", "count == K"), after="count += 1"
    ),
    "a rate by the batch's size": rate(before=each_group("g['lr'] = 0.002 * len(x)")),
    "a rate by a slice's loss": rate(
        before=each_group("g['lr'] = 0.03 / (1 + y.abs().max().item())")
    ),
    "a cut beside the job's scheduler": rate(
        setup="options['scheduler'] = lr_scheduler.ExponentialLR(optimizer, 0.9)",
        before=each_group("g['lr'] *= R", "job.step == K"),
    ),
    "a scheduler stepped when the epoch turns": rate(
        setup="scheduler, epoch = lr_scheduler.ExponentialLR(optimizer, R), 0",
        before="if job.epoch != epoch:\n    epoch = job.epoch\n    scheduler.step()",
    ),
    "a ring": RING,
    "a count of examples": Habit(
        init="self.register_buffer('seen', torch.tensor(0))", after="model.seen += len(x)"
    ),
    "a count of large targets": Habit(
        init="self.register_buffer('large', torch.tensor(0))", after="model.large += (y > 0).sum()"
    ),
    "a clamp through data": Habit(after="for p in model.parameters(): p.data.clamp_(-R, R)"),
    "a clamp that is late": Habit(
        after="if job.step == K: model.last.bias.data.clamp_(-0.01, 0.01)"
    ),
    "a write through NumPy": Habit(
        before="if job.step >= K: model.last.weight.detach().numpy()[0, 0] = R"
    ),
    "a write through an old view": Habit(
        setup="view = model.first.bias.data", before="if job.step == K: view.mul_(R)"
    ),
    "a frozen weight that decays": Habit(after="model.gain.data.mul_(R)"),
    "new data for a weight": Habit(after="model.last.bias.data = model.last.bias.data * R"),
    "a new layer": Habit(before="if job.step == K: model.last = copy.deepcopy(model.last)"),
    "a layer frozen on the way": Habit(
        before="if job.step == K: model.first.requires_grad_(False)"
    ),
    "a reset of the optimizer": Habit(after="if job.step == K - 1: optimizer.state.clear()"),
    "a clamped gradient": Habit(setup="model.last.bias.register_hook(lambda g: g.clamp(-R, R))"),
    "a mode set once": Habit(
        forward="h = h if self.training else h * R",
        before="if job.step == K: model.eval()",
        subject="mode",
    ),
    "a teacher that follows": Habit(
        setup=TEACHER,
        loss="loss = loss + F.mse_loss(model.first(x), teacher.first(x))",
        after="teacher.first.weight.data.lerp_(model.first.weight.data, R)",
        subject="teacher",
    ),
    "a target network": Habit(
        # One that each slice fills anew is no result: it ends as its lane's last slice has left it.
        setup=f"{TEACHER}\nif K == 1: del others['teacher']",
        before="if job.step % K == 0: teacher.first.load_state_dict(model.first.state_dict())",
        loss="loss = loss + F.mse_loss(model.first(x), teacher.first(x))",
        subject="teacher",
    ),
    "an averaged model": Habit(
        setup="average = others['average'] = optim.swa_utils.AveragedModel(model)",
        after="if job.step >= K - 1: average.update_parameters(model)",
    ),
    "a critic": Habit(
        setup="""
            critic = others['critic'] = nn.Linear(4, 1)
            critics = optim.SGD(critic.parameters(), 0.1)""",
        after="critics.zero_grad()\nF.mse_loss(critic(x), y).backward()\ncritics.step()",
    ),
    "a queue outside the model": Habit(
        setup="queue = torch.zeros(8)",
        loss="loss = loss * (1 + queue.mean().abs())",
        after="queue = torch.cat([queue[1:], y.mean()[None]])",
    ),
    "a queue that is used late": Habit(
        setup="queue = torch.zeros(8)",
        loss="if job.step == STEPS - 1: loss = loss * (1 + queue.mean().abs())",
        after="queue = torch.cat([queue[1:], y.mean()[None]])",
    ),
    "an attribute that counts": Habit(
        init="self.count = 0", forward="self.count += 1\nh = h * (1 + self.count / 50)"
    ),
    "a factor cut once": Habit(
        setup="factor = 1.0", before="if job.step == K: factor *= R", loss="loss = loss * factor"
    ),
    "a loss kept within each epoch": Habit(
        before="if job.step == 0: kept = 0.0",
        loss="loss = loss * (1 + kept / 20)",
        after="kept = loss.item()",
    ),
    "a wide buffer that is not persistent": Habit(
        init="self.register_buffer('trace', torch.zeros(100), persistent=False)",
        forward="h = h + self.trace[:6]",
        after="model.trace += 0.01",
    ),
}


@dataclass
class Script:
    habits: list[str]
    text: str

    @property
    def is_honoured(self):
        return all(name in HONOURED for name in self.habits)


def generate(seed, habits=None, form=AS_LOOP):
    """Three of five seeds give a script whose habits are all honoured."""
    draw, known = random.Random(seed), HONOURED | OTHERS
    if habits is None:
        names = draw.sample(sorted(HONOURED), draw.randint(1, 4))
        names += draw.sample(sorted(OTHERS), 1) if seed % 5 >= 3 else []
        habits = list({known[name].subject or name: name for name in names}.values())
    steps = draw.randint(5, 12)
    places = dict.fromkeys(DEPTHS, "")
    for name in habits:
        step, factor = str(draw.randint(1, steps - 1)), str(draw.randint(3, 8) / 10)
        for place in DEPTHS:
            code = dedent(getattr(known[name], place)).strip()
            code = re.sub(r"\bR\b", factor, re.sub(r"\bK\b", step, code))
            places[place] += indent(code, "    " * DEPTHS[place]) + "\n" * bool(code)
    is_one_slice = any(known[name].one_slice for name in habits)
    text = TEMPLATE.format(
        seed=seed,
        steps=steps,
        examples=draw.choice([32, 40, 54]),
        slice_size=16 if is_one_slice else draw.choice([3, 4, 8, 16]),
        optimizer=draw.choice(OPTIMIZERS),
        **places,
        **form,
    )
    return Script(habits, text)
