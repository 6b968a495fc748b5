"""ATen ops on tally's engine: the loss and the gradients of one step, beside PyTorch's."""

import math

import captures
import pytest
import torch
from torch import nn
from torch.nn import functional as F

pytestmark = pytest.mark.usefixtures("notebook")

SHAPE = (3, 4, 6, 5)


def in_place(x):
    y = x * 2
    part = y[:, 1:3]
    y.mul_(3).sub_(x * x)
    part.add_(x[:, :2].sigmoid())
    y[..., ::2] = x[..., :3].tanh()
    y[0] += 1
    y.transpose(0, 1)[2, :, 1].zero_()
    y.view(-1).add_(0.5)
    y.unsqueeze_(0)
    return y, part


def filled_in(x):
    out = torch.empty(3, 4, 6)
    row = out[:, 2]
    for place in range(4):
        out[:, place] = x[:, place].sum(-1)
    return out, row


def masked(x):
    y = x.clone()
    y[x > 0.5] = 2
    y[:, [0, 2], 1] = x[:, :2, 0]
    return y, x.masked_fill(x < 0, 1), torch.where(x > 0, x, 0.0), x.tril(1)


def with_margins(x):
    table = x.reshape(12, 30)
    y, z, chosen = table * 2, table @ table.T, places(table[:, 0]) % 30
    y[torch.arange(12), chosen] -= table[:, 1]
    y.index_put_((torch.arange(12), chosen - 30), torch.tensor(0.5), accumulate=True)
    return y, z.fill_diagonal_(-1)


def stopped(x):
    with torch.no_grad():
        scale = x.abs().mean()
    clipped = x * 2
    clipped.data.clamp_(-1, 1)
    return clipped, x * scale, x * x.detach(), x * x.data, x + (x.round() - x).detach()


def places(x):
    return (x * 9).long()


def labels(x, classes=4):
    return places(x[:, 0]) % classes


def attention_by_hand(x, hide):
    scores = hide(x @ x.flip(0).transpose(-2, -1) / math.sqrt(5))
    return scores.softmax(-1) @ x.sin()


TRIANGLE = torch.ones(6, 6).tril()
WEIGHTS = torch.tensor([0.5, 2.0, 1.0, 3.0])
sdpa = F.scaled_dot_product_attention

OPS = {
    "arithmetic": lambda x: (x + 1, 2 - x, x / (x.abs() + 1), -x * x[0], x.add(x[0, 0], alpha=3)),
    "powers": lambda x: (x**2, x**3, x.abs() ** 0.7, 2**x, x.abs().rsqrt(), x.square().sqrt()),
    "exponentials": lambda x: (x.exp(), x.expm1(), x.abs().log(), x.abs().log1p(), x.abs().log2()),
    "ranges": lambda x: (x * torch.linspace(-1, 2, 5), x + torch.arange(0.1, 1.6, 0.3)[:5]),
    "waves": lambda x: (x.sin(), (x * 50).cos(), x.erf(), x.tanh()),
    "activations": lambda x: (
        [each(3 * x) for each in (F.relu, F.relu6, F.gelu, F.silu, F.hardswish, F.hardsigmoid)]
        + [each(3 * x) for each in (F.leaky_relu, F.elu, F.selu, F.softplus, F.mish, F.logsigmoid)]
        + [F.gelu(x, approximate="tanh"), F.glu(x, 1), F.prelu(x, x[0, :, 0, 0]), F.softsign(x)]
    ),
    "kinks": lambda x: (
        F.relu6(x.relu()),
        x.relu().clamp(0, 1),
        torch.maximum(x.relu(), (-x.abs()).relu()),
        x.relu().amin(1),
        x.relu().norm(dim=1),
    ),
    "rounding": lambda x: (x.floor() * x, x.ceil() * x, (3 * x).trunc() * x, x % 0.7, x.sign() * x),
    "integers": lambda x: [
        x * each
        for n in [places(x)]
        for each in (n // 4, n % 4, n.div(4, rounding_mode="trunc"), n / 2, n.cumsum(1), n.abs())
    ],
    "logic": lambda x: [
        x * each
        for a, b in [(x > 0, x.abs() <= 1)]
        for each in (a & b, a | ~b, a ^ b, a != b, a.any(1, True), b.all(), a.sum(), x.isfinite())
    ],
    "views": lambda x: (
        x.permute(2, 0, 3, 1).reshape(6, -1),
        x[1:, None, ::2, 3],
        x[:, :1].expand(-1, 7, -1, -1),
        x.flip(1, 3),
        x.roll((1, -2), (0, 2)),
        x.diagonal(0, 1, 2),
        x.repeat(2, 1, 1, 3),
        x.repeat_interleave(2, 1),
        *x.chunk(3, 2),
        *x.unbind(),
    ),
    "windows": lambda x: (
        x.unfold(2, 3, 2),
        x.unfold(3, 2, 3),
        F.unfold(x, 2),
        F.pixel_shuffle(x, 2),
    ),
    "joins": lambda x: (torch.cat([x, x[:, :1] * 2, x.new_empty(0)], 1), torch.stack([x, -x], 3)),
    "padding": lambda x: (
        F.pad(x, [1, -1, 2, 0], value=3),
        *(F.pad(x, [2, 1, 1, 2], mode) for mode in ("reflect", "replicate", "circular")),
    ),
    "writes": in_place,
    "a tensor that is filled in": filled_in,
    "masks": masked,
    "margins": with_margins,
    "stopped gradients": stopped,
    "sums": lambda x: (x.sum((0, 2)), x.mean(), x.mean((2, 3), True), x.cumsum(2), x.logsumexp(1)),
    "moments": lambda x: (x.var(1), x.std((0, 3), correction=0), *torch.var_mean(x, 2), x.var()),
    "extremes": lambda x: (x.max(), *x.min(2), x.amax((1, 3)), x.argmax(), *x.topk(3, 2)),
    "norms of vectors": lambda x: (F.normalize(x), x.norm(1, 2), F.cosine_similarity(x, x.flip(0))),
    "softmax": lambda x: (x.softmax(1), x.softmax(-1), x.log_softmax(2)),
    "indices": lambda x: (
        x[torch.arange(3), labels(x)[:, 0, 0] - 4],
        x[:, [0, 2], :, [[1], [4]]],
        x[:, :, TRIANGLE[3] > 0],
        x.index_select(2, labels(x).flatten()),
        x.gather(1, labels(x)[:, None]),
        F.embedding(labels(x), x[0, :, 0]),
    ),
    "scatters": lambda x: (
        F.one_hot(labels(x), 4).movedim(-1, 1) * x,
        x.scatter(1, labels(x)[:, None], 0.5),
        x.scatter_add(1, places(x) % 4, x.sin()),
    ),
    "products": lambda x: (
        x @ x.mT,
        x @ x[0, 0].T,
        x[0, 0] @ x[0, 0, 0],
        torch.einsum("bchw,bdhw->bcd", x, x.cos()),
        torch.baddbmm(x[:, 0], x[:, 1], x[:, 2, :5], beta=0.5, alpha=2),
        TRIANGLE @ x,
    ),
    "attention": lambda x: (
        sdpa(x, x.sin(), x.cos(), is_causal=True),
        sdpa(x, x[:, :2], x[:, 2:], scale=0.3, enable_gqa=True),
        sdpa(x, x, x, x[:, :1, :1, :1] + torch.arange(6) > 2),
        sdpa(x, x, x, x[..., :1] * TRIANGLE),
        sdpa(x, x, x, x.mT[:, :, :1] > 0),
        sdpa(x, x, x[..., :2], (x[..., :1] > 0) & (TRIANGLE > 0)),
    ),
    "attention by hand": lambda x: (
        attention_by_hand(x, lambda scores: scores.masked_fill(TRIANGLE == 0, -math.inf)),
        attention_by_hand(x, lambda scores: scores + (1 - TRIANGLE) * -1e9),
        attention_by_hand(x, lambda scores: scores.masked_fill(x[:, :1, :, :1] > 0, -1e9)),
        attention_by_hand(x[0], lambda scores: scores * 2),
    ),
    "computed filters": lambda x: (
        F.conv2d(x, x[:2, :, :3, :3].tanh(), x[0, :2, 0, 0], padding=1),
        F.conv2d(x, x.transpose(0, 1)[:, :1, :2, :3], stride=2, groups=4),
    ),
    "pooling": lambda x: (
        F.max_pool2d(x, 3, 2, 1, ceil_mode=True),
        F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
        F.avg_pool2d(x, 3, 1, 1, count_include_pad=False),
        F.max_pool1d(x[0], 2),
        F.avg_pool3d(x[None], 2),
        F.adaptive_avg_pool2d(x, (4, 2)),
        F.adaptive_avg_pool1d(x[0], 1),
        F.adaptive_max_pool2d(x, (2, 1)),
    ),
    "resizing": lambda x: (
        F.interpolate(x, scale_factor=2),
        *(F.interpolate(x, (9, 4), mode=mode) for mode in ("nearest", "bilinear", "bicubic")),
        F.interpolate(x[0], 7, mode="linear"),
    ),
    "norms without weights": lambda x: (
        F.layer_norm(x, (6, 5)),
        F.rms_norm(x, (5,)),
        F.group_norm(x, 2),
        F.instance_norm(x),
        F.batch_norm(x, None, None, training=True),
        F.local_response_norm(x, 3),
    ),
    "cross-entropy": lambda x: (
        F.cross_entropy(x, labels(x), WEIGHTS, ignore_index=1, label_smoothing=0.1),
        F.cross_entropy(x, x.flip(0).softmax(1), WEIGHTS, reduction="none", label_smoothing=0.2),
        F.nll_loss(x.log_softmax(1), labels(x), reduction="sum"),
    ),
    "other losses": lambda x: (
        *(
            each(x, x.flip(0).cos())
            for each in (F.mse_loss, F.l1_loss, F.smooth_l1_loss, F.huber_loss)
        ),
        F.binary_cross_entropy(x.sigmoid(), (x.flip(0) > 0).float()),
        F.binary_cross_entropy_with_logits(
            x, x.cos().abs(), x[0].abs().detach(), pos_weight=WEIGHTS[:1]
        ),
        F.kl_div(x.log_softmax(1), x.flip(0).softmax(1), reduction="batchmean"),
    ),
}


class Twice(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.layers = nn.Sequential(*layers)

    def forward(self, x):
        return self.layers(x), self.layers(x.flip(0) * 2)


def flat(layer):
    layer.register_forward_pre_hook(lambda _, given: given[0].flatten(2))
    return layer


class Attends(nn.MultiheadAttention):
    def forward(self, x):
        x = x.flatten(2)
        return super().forward(x, x[:2].sin(), x[:2].cos(), key_padding_mask=torch.eye(4, 2) > 0)


def held(layer):
    """Frozen, and in eval mode."""
    layer.running_mean.normal_()
    return layer.requires_grad_(False).eval()


LAYERS = {
    "conv1d": lambda: flat(nn.Conv1d(4, 6, 3, 2, 2, dilation=2, groups=2)),
    "conv3d": lambda: nn.Sequential(nn.Unflatten(1, (1, 4)), nn.Conv3d(1, 2, 3, (2, 1, 2), 1)),
    "conv with other padding": lambda: nn.Conv2d(
        4, 3, (2, 3), padding="same", padding_mode="reflect"
    ),
    "transposed conv": lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2),
    "channels last": lambda: nn.Conv2d(4, 3, 3).to(memory_format=torch.channels_last),
    "weight norm": lambda: nn.utils.parametrizations.weight_norm(nn.Conv2d(4, 3, 3)),
    "spectral norm": lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(5, 3)),
    "layers that run twice": lambda: Twice(
        nn.Conv2d(4, 4, 3, bias=False), nn.BatchNorm2d(4), nn.Linear(3, 2)
    ),
    "batch norm in eval mode": lambda: nn.BatchNorm2d(4).eval(),
    "frozen batch norm": lambda: held(nn.BatchNorm2d(4)),
    "batch norm that only keeps statistics": lambda: nn.BatchNorm2d(4).requires_grad_(False),
    "other norms": lambda: nn.Sequential(
        nn.GroupNorm(2, 4), nn.InstanceNorm2d(4, affine=True), nn.LayerNorm((6, 5)), nn.RMSNorm(5)
    ),
    "gru": lambda: flat(nn.GRU(30, 3, 2, bidirectional=True)),
    "rnn": lambda: flat(nn.RNN(30, 3, bias=False, nonlinearity="relu")),
    "lstm with a projection": lambda: flat(nn.LSTM(30, 4, proj_size=2, batch_first=True)),
    "lstm cell": lambda: nn.Sequential(nn.Flatten(), nn.LSTMCell(120, 3)),
    "cross-attention": lambda: Attends(30, 3),
}


class Around(nn.Module):
    """A parameter as large as the batch shows the input's gradient at each place."""

    def __init__(self, function):
        super().__init__()
        self.shift, self.function = nn.Parameter(torch.zeros(SHAPE)), function

    def forward(self, batch):
        results = torch.utils._pytree.tree_leaves(self.function(batch[0] + self.shift))
        factors = [torch.arange(each.numel()).view(each.shape) % 7 / 4 - 0.6 for each in results]
        return sum((each * by).sum() for each, by in zip(results, factors, strict=True)) / 10


def assert_one_step_agrees(function):
    data = torch.utils.data.TensorDataset(torch.randn(SHAPE))
    case = captures.Case(Around(function), data, Around.forward)
    wanted, losses = captures.train_in_pytorch(case, captures.sgd(1), 1, len(data))
    got, own_losses, _ = captures.train_captured(case, captures.sgd(1), 1, len(data))
    assert own_losses == pytest.approx(losses, rel=1e-4, abs=1e-5)
    captures.assert_moved_alike(case.model, got, wanted, 2e-5)


@pytest.mark.parametrize("name", OPS)
def test_ops_agree_with_pytorch(name):
    assert_one_step_agrees(OPS[name])


@pytest.mark.parametrize("name", LAYERS)
def test_layers_agree_with_pytorch(name):
    assert_one_step_agrees(LAYERS[name]())
