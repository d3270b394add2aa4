"""Ordinary PyTorch models, written as their users write them. Each has three classes."""

from collections import namedtuple
from types import SimpleNamespace

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils.checkpoint import checkpoint

from sarto_core.data.inputs import ArrayInputs, TokenInputs
from sarto_core.data.schema import Schema

NUMBERS, STEPS, IMAGE = (ArrayInputs(shape=shape) for shape in [(4,), (7, 4), (2, 4, 4)])
TOKENS = TokenInputs(shape=(7,), vocabulary=9)
Outputs = namedtuple("Outputs", "aux logits")


class Net(nn.Module):
    """Computes `step(self, x)`. Unless it is given another, `head` maps 4 numbers to 3."""

    def __init__(self, step, **parts):
        super().__init__()
        self.step = step
        for name, part in ({"head": nn.Linear(4, 3)} | parts).items():
            setattr(self, name, nn.Buffer(part) if type(part) is torch.Tensor else part)

    def forward(self, x):
        return self.step(self, x)


def schema_of(inputs, classes=3):
    task, metric = ("classification", "accuracy") if classes else ("regression", "rmse")
    return Schema(task=task, inputs=inputs, metric=metric, classes=list("abc"[:classes]))


def rows_of(inputs, count, seed=0):
    """Inputs and labels. Sequences of tokens have repeats, and padding of any length."""
    random, shape = torch.Generator().manual_seed(seed), (count, *inputs.shape)
    if inputs is TOKENS:
        x = torch.randint(1, 9, shape, generator=random)
        x *= torch.arange(7) < torch.randint(1, 8, (count, 1), generator=random)
        return x, x[:, 0] % 3
    x = torch.randn(shape, generator=random)
    return x, x.flatten(1)[:, :3].argmax(1)


def after(*layers, features=4):
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(features, 3))


def square():
    return nn.Linear(4, 4)


def words(**options):
    return nn.Embedding(9, 4, **options)


def encoder(dropout=0.0, **options):
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, dropout, **options), 1)


def transformer():
    return Net(
        lambda n, x: n.head(n.encoder(n.words(x), src_key_padding_mask=x == 0).mean(1)),
        words=words(),
        encoder=encoder(batch_first=True),
    )


def masked():
    """A causal mask with -inf, a frozen layer, a bare number, and a layer that is never used."""
    return Net(
        lambda n, x: n.head((n.mix(n.fixed(x))[:, None] + n.mask).softmax(-1).mean(1) * x) * n.gain,
        mask=torch.full((4, 4), -torch.inf).triu(1),
        fixed=square().requires_grad_(False),
        mix=square(),
        unused=square(),
        gain=nn.Parameter(torch.tensor(1.5)),
    )


def tied():
    model = Net(lambda n, x: n.head(n.back(n.words(x).mean(1))), words=words())
    model.back, model.head = nn.Linear(4, 9), nn.Linear(9, 3)
    model.back.weight = model.words.weight
    return model


def twice():
    layer = square()
    return after(layer, nn.Tanh(), layer)


def hooked():
    model = after(square())
    model[0].weight.register_hook(lambda gradient: gradient * torch.eye(4))
    return model


def _in_place(n, x):
    y = n.norm(n.first(x))
    y += x
    return n.head(n.second(y.relu_()).relu_().mean(1))


def _packed(n, x):
    packed = pack_padded_sequence(n.words(x), (x != 0).sum(1).cpu(), True, enforce_sorted=False)
    return n.head(n.gru(packed)[1][0])


def _sorted(n, x):
    order = x[:, 0].argsort()
    return n.head(n.first(x[order])[order.argsort()])


def _rare_branch(n, x):
    return n.head(n.first(x)) if x.min() > -1 else n.head(x @ n.first.weight)


def _with_aux(n, x):
    return (n.aux(x), n.head(x)) if n.training else n.head(x)


BY_CLIPPING = {
    "ghost": {
        "circular": (lambda: after(nn.Conv1d(7, 1, 3, 1, 1, padding_mode="circular")), STEPS),
        "reflect": (lambda: after(nn.Conv2d(2, 1, 3, 2, 1, padding_mode="reflect")), IMAGE),
        "padding": (lambda: after(words(padding_idx=0), features=28), TOKENS),
        "instance_norm": (lambda: after(nn.InstanceNorm1d(7, affine=True), features=28), STEPS),
        "in_place": (
            lambda: Net(_in_place, first=square(), norm=nn.LayerNorm(4), second=square()),
            STEPS,
        ),
        "unused": (lambda: Net(lambda n, x: n.head(x), unused=square()), NUMBERS),
    },
    "vectorised": {
        "tied": (tied, TOKENS),
        "twice": (twice, NUMBERS),
        "masked": (masked, NUMBERS),
        "transformer": (transformer, TOKENS),
        "sorted": (lambda: Net(_sorted, first=square()), NUMBERS),
        "function": (
            lambda: Net(lambda n, x: n.head(x) + functional.linear(x.cos(), n.head.weight)),
            NUMBERS,
        ),
        "positions": (  # as many as there are made-up rows
            lambda: Net(
                lambda n, x: n.head((x * n.places(torch.arange(7, device=x.device))).sum(1)),
                places=words(),
            ),
            STEPS,
        ),
        "clamped_by_the_batch": (
            lambda: Net(lambda n, x: n.head(x / x.abs().max().clamp(min=2))),
            NUMBERS,
        ),
    },
    "one_by_one": {
        "rare_branch": (lambda: Net(_rare_branch, first=square()), NUMBERS),
        "packed": (lambda: Net(_packed, words=words(), gru=nn.GRU(4, 4)), TOKENS),
        "lstm": (
            lambda: Net(
                lambda n, x: n.head(n.lstm(x)[0][:, -1]), lstm=nn.LSTM(4, 4, 1, True, True)
            ),
            STEPS,
        ),
        "hooked": (hooked, NUMBERS),
        "sparse": (
            lambda: Net(
                lambda n, x: n.head(functional.embedding(x, n.table, sparse=True).mean(1)),
                table=nn.Parameter(torch.randn(9, 4)),
            ),
            TOKENS,
        ),
        "checkpointed": (
            lambda: Net(
                lambda n, x: checkpoint(n.head, n.first(x), use_reentrant=True), first=square()
            ),
            NUMBERS,
        ),
    },
}
UNUSUAL = {
    "aux": (lambda: Net(_with_aux, aux=nn.Linear(4, 3)), NUMBERS),
    "dict": (lambda: Net(lambda n, x: {"hidden": x[:, :3], "logits": n.head(x)}), NUMBERS),
    "object": (lambda: Net(lambda n, x: SimpleNamespace(logits=n.head(x))), NUMBERS),
    "named_tuple": (lambda: Net(lambda n, x: Outputs(x[:, :3], n.head(x))), NUMBERS),
    "features_first": (lambda: Net(lambda n, x: (x, n.head(x))), NUMBERS),
    "squeeze": (lambda: Net(lambda n, x: n.head(x).squeeze()), NUMBERS),
    "squeeze_within": (
        lambda: Net(lambda n, x: n.head(x.mean(1, keepdim=True).squeeze()).log_softmax(1)),
        STEPS,
    ),
    "view": (
        lambda: Net(
            lambda n, x: n.head(n.conv(x).view(len(x), -1)[:, :4]), conv=nn.Conv2d(2, 2, 3)
        ),
        IMAGE,
    ),
    "bag": (lambda: after(nn.EmbeddingBag(9, 4, sparse=True)), TOKENS),
}
