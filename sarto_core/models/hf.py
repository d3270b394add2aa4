"""A Hugging Face classifier for text or images, as a body and a new last layer named `head`."""

from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor, nn

from sarto_core import hub
from sarto_core.config.models import Hf
from sarto_core.data.inputs import ImageInputs, TableInputs
from sarto_core.data.schema import Schema
from sarto_core.errors import UserError
from sarto_core.models.adapters import Origin
from sarto_core.models.adapting import CONTIGUOUS
from sarto_core.models.pretrained import ToBackbone, side_for

_TOKENS_OF_A_CALL = 64
"""What one more call of the network costs, in tokens of padding."""
_MOST_TOKENS_AT_ONCE = 4096


class TokenReader(nn.Module):
    """Gives a network rows of token numbers from 1, padded with 0. Texts of like length go together."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network, config = network, network.config
        if getattr(config, "pad_token_id", None) is None:  # a decoder finds a text's end by it
            config.pad_token_id = getattr(config, "eos_token_id", None) or 0
        self._padding, self._vocabulary = config.pad_token_id, config.vocab_size

    def read(self, ids: Tensor, mask: Tensor) -> Tensor:
        """Return a vector for each text."""
        return self.network(input_ids=ids, attention_mask=mask).logits

    def forward(self, x: Tensor) -> Tensor:
        mask = torch.cat([torch.ones_like(x[:, :1]), x[:, 1:] > 0], dim=1).long()
        ids = (x.long() - 1).clamp(0, self._vocabulary - 1).where(mask > 0, self._padding)
        if torch.compiler.is_exporting():
            return self.read(ids, mask)
        ends = (mask * torch.arange(1, 1 + x.shape[1], device=x.device)).amax(dim=1)
        lengths, order = ends.sort(descending=True, stable=True)
        read = [
            self.read(ids[order[rows], :length], mask[order[rows], :length])
            for rows, length in _groups(lengths.tolist())
        ]
        return torch.cat(read)[order.argsort()]


def _groups(lengths: list[int]) -> list[tuple[slice, int]]:
    """Cut falling lengths where the padding that the rest would get costs more than a call."""
    groups, first = [], 0
    for place, length in enumerate(lengths):
        saved, held = (
            (lengths[first] - length) * (len(lengths) - place),
            (place - first) * lengths[first],
        )
        if (
            saved > _TOKENS_OF_A_CALL and 3 * length < 2 * lengths[first]
        ) or held > _MOST_TOKENS_AT_ONCE:
            groups.append((slice(first, place), lengths[first]))
            first = place
    return [*groups, (slice(first, None), lengths[first])]


class ImageReader(nn.Module):
    """Gives a network images."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        setattr(self, CONTIGUOUS, True)

    def forward(self, x: Tensor) -> Tensor:
        return self.network(pixel_values=x.contiguous()).logits


def hf_model(settings: Hf, schema: Schema) -> tuple[nn.Sequential, Origin]:
    """Load a classifier, with a new head even if its own has as many classes."""
    inputs, layers = schema.inputs, OrderedDict[str, nn.Module]()
    if not isinstance(inputs, ImageInputs | TableInputs):
        raise UserError(
            "model=hf takes images, or a table with data.text. Save the texts as a table."
        )
    task = "Image" if isinstance(inputs, ImageInputs) else "Sequence"
    network, found = hub.load(
        f"AutoModelFor{task}Classification",
        settings.backbone,
        num_labels=schema.outputs,
        dtype=torch.float32,
        ignore_mismatched_sizes=True,
        output_loading_info=True,
    )
    name, last = [pair for pair in network.named_modules() if isinstance(pair[1], nn.Linear)][-1]
    network.set_submodule(name, nn.Identity())
    if isinstance(inputs, ImageInputs):
        layers["adapt"], layers["body"] = (
            _resizing(settings, inputs, network.config),
            ImageReader(network),
        )
    elif settings.length > (
        most := getattr(network.config, "max_position_embeddings", settings.length)
    ):
        raise UserError(
            f"model.length={settings.length}: {settings.backbone} reads {most}. Lower it."
        )
    else:
        layers["body"] = TokenReader(network)
    layers["head"] = nn.Linear(last.in_features, schema.outputs, bias=last.bias is not None)
    fresh = {*found["missing_keys"], *(key for key, *_ in found["mismatched_keys"])}
    new = {
        f"body.network.{key.rpartition('.')[0]}" for key in fresh if not key.startswith(f"{name}.")
    }
    return nn.Sequential(layers), Origin({"body.network.": "", "head": name}, sorted(new))


def _resizing(settings: Hf, inputs: ImageInputs, config: Any) -> ToBackbone:
    about = hub.settings_of(settings.backbone, "preprocessor_config.json")
    size = about.get("crop_size") or about.get("size") or 224
    native = size if isinstance(size, int) else size.get("height") or size["shortest_edge"]
    fixed = getattr(config, "image_size", None) == native and hasattr(config, "patch_size")
    scales = {key: about.get(f"image_{key}", [0.5] * 3) for key in ("mean", "std")}
    return ToBackbone(inputs, side_for(settings, inputs, native, fixed=fixed), scales)
