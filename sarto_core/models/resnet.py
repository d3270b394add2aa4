"""ResNet-18 (He et al., 2016) with a 3×3 stem and no first pooling, for small images."""

from collections import OrderedDict

from torch import Tensor, nn


def _normed(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
    return nn.Sequential(OrderedDict(conv=convolution, norm=nn.BatchNorm2d(outputs)))


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.first = _normed(inputs, outputs, 3, stride)
        self.second = _normed(outputs, outputs, 3)
        self.shortcut = nn.Identity() if stride == 1 else _normed(inputs, outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return (self.second(self.first(x).relu()) + self.shortcut(x)).relu()


def resnet18(channels: int, outputs: int) -> nn.Sequential:
    layers: OrderedDict[str, nn.Module] = OrderedDict(stem=_normed(channels, 64, 3), relu=nn.ReLU())
    previous = 64
    for number, width in enumerate((64, 128, 256, 512), 1):
        layers[f"stage{number}"] = nn.Sequential(
            Residual(previous, width, stride=width // previous), Residual(width, width, stride=1)
        )
        previous = width
    layers["pool"] = nn.AdaptiveAvgPool2d(1)
    layers["flatten"] = nn.Flatten()
    layers["head"] = nn.Linear(previous, outputs)
    return nn.Sequential(layers)
