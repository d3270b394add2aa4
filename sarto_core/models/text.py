"""Models of sequences: a bag of embeddings, as in fastText (Joulin et al., 2017), and an LSTM."""

from collections import OrderedDict

import torch
from torch import Tensor, nn

from sarto_core.data.schema import Schema
from sarto_core.errors import UserError

_WIDTH = 16


class BagOfTokens(nn.Module):
    """`Σ embedding / √count` over a row's tokens. Token 0 is padding."""

    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, _WIDTH)
        # Small, so that a word that training never met says nothing.
        nn.init.normal_(self.embedding.weight, std=0.01)

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = tokens.flatten(1)
        present = (tokens != 0).unsqueeze(2).float()
        return (self.embedding(tokens) * present).sum(1) / present.sum(1).clamp(min=1).sqrt()


def text_model(schema: Schema) -> nn.Sequential:
    if not (vocabulary := getattr(schema.inputs, "vocabulary", None)):
        raise UserError("model=text needs texts or integer tokens. Choose model=mlp.")
    head = nn.Linear(_WIDTH, schema.outputs)
    return nn.Sequential(OrderedDict(bag=BagOfTokens(vocabulary), head=head))


class LastState(nn.Module):
    """An LSTM's output after a row's last token that is not padding, or after its last vector."""

    def __init__(self, vocabulary: int | None, inputs: int, hidden: int, layers: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, inputs) if vocabulary else None
        self.lstm = nn.LSTM(inputs, hidden, layers, batch_first=True)

    def forward(self, x: Tensor) -> Tensor:
        if self.embedding is None:
            return self.lstm(x)[0][:, -1]
        tokens = x.flatten(1)
        states = self.lstm(self.embedding(tokens))[0]
        last = ((tokens != 0) * torch.arange(tokens.shape[1], device=x.device)).amax(dim=1)
        return states.gather(1, last[:, None, None].expand(-1, 1, states.shape[2]))[:, 0]


def lstm(schema: Schema, embedding: int, hidden: int, layers: int) -> nn.Sequential:
    vocabulary, shape = getattr(schema.inputs, "vocabulary", None), schema.inputs.shape
    if not vocabulary and len(shape) != 2:
        raise UserError(
            "model=lstm needs texts, integer tokens, or rows of steps × numbers. Choose model=mlp."
        )
    reader = LastState(vocabulary, embedding if vocabulary else shape[1], hidden, layers)
    return nn.Sequential(OrderedDict(reader=reader, head=nn.Linear(hidden, schema.outputs)))
