"""A small text classifier: a bag of embeddings, as in fastText (Joulin et al., 2017)."""

from collections import OrderedDict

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
