"""VGG16 on a folder for each of ten classes of 32x32 images, on tally.

tally train -- python vgg_after.py FOLDER EPOCHS
"""

import sys

import tally
import torch
from torch import nn
from torch.nn import functional
from torchvision import datasets, transforms

WIDTHS = [64, 64, 0, 128, 128, 0, 256, 256, 256, 0, 512, 512, 512, 0, 512, 512, 512, 0]


def vgg() -> nn.Sequential:
    model, channels = nn.Sequential(), 3
    for width in WIDTHS:
        if width == 0:
            model.append(nn.MaxPool2d(2))
        else:
            model.append(nn.Conv2d(channels, width, 3, padding=1))
            model.append(nn.BatchNorm2d(width)).append(nn.ReLU())
            channels = width
    model.append(nn.Flatten())
    for _ in range(2):
        model.append(nn.Dropout()).append(nn.Linear(512, 512)).append(nn.ReLU())
    return model.append(nn.Linear(512, 10))


transform = transforms.Compose(
    [
        transforms.RandomHorizontalFlip(),
        transforms.RandomCrop(32, padding=4),
        transforms.ToTensor(),
        transforms.Normalize([0.4914, 0.4822, 0.4465], [0.247, 0.2435, 0.2616]),
    ]
)
train_set = datasets.ImageFolder(sys.argv[1], transform)
epochs = int(sys.argv[2])
device = "cuda" if torch.cuda.is_available() else "cpu"

tally.seed(1)
model = vgg().to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9)
job = tally.Job(model, optimizer, train_set, global_batch=256, epochs=epochs, num_workers=2)
for x, y in job:
    loss = functional.cross_entropy(model(x.to(device)), y.to(device))
    job.backward(loss)
if job.is_main:
    torch.save(model.state_dict(), "vgg.pt")
