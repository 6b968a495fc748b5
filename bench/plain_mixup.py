"""examples/attached/timm_mixup.py as a plain PyTorch loop, with timm's own averaged model."""

import json
from itertools import chain, islice, repeat

import torch
from timm.utils import ModelEmaV3, random_seed
from torch.utils.data import DataLoader

from examples.attached.timm_mixup import BATCH, DECAY, Recipe, parser

arguments = parser.parse_args()
random_seed(arguments.seed)
recipe = Recipe(arguments)
average = ModelEmaV3(recipe.model, decay=DECAY)
loader = DataLoader(recipe.train_set, BATCH, shuffle=True, drop_last=True)
for batch in islice(chain.from_iterable(repeat(loader)), arguments.steps):
    recipe.optimizer.zero_grad()
    torch.autograd.backward(recipe.loss(batch))
    recipe.optimizer.step()
    recipe.scheduler.step()
    average.update(recipe.model)

recipe.model = average.module
with torch.no_grad():
    print("held out:", json.dumps(recipe.measure(list(recipe.eval_set.tensors))))
