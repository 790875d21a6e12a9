"""Section 5's network, as plain `torch.nn` modules (chapter 12)."""

from torch import Tensor, nn

from overparam._checks import as_int
from overparam.experiment.settings import MAX_WIDTH

MAX_DIMENSION = 100_000  # for input channels and for classes


class Block(nn.Module):
    """relu(x + f(x)), where f is two 3×3 convolutions, each followed by BatchNorm."""

    def __init__(self, in_channels: int, out_channels: int, stride: int) -> None:
        super().__init__()
        self.residual = nn.Sequential(
            *_create_conv_bn(in_channels, out_channels, 3, stride),
            nn.ReLU(inplace=True),
            *_create_conv_bn(out_channels, out_channels, 3, 1),
        )
        projection = [] if stride == 1 else _create_conv_bn(in_channels, out_channels, 1, stride)
        self.shortcut = nn.Sequential(*projection)  # the identity if empty

    def forward(self, x: Tensor) -> Tensor:
        return self.residual(x).add_(self.shortcut(x)).relu_()


def _create_conv_bn(in_channels: int, out_channels: int, size: int, stride: int) -> list[nn.Module]:
    return [
        nn.Conv2d(in_channels, out_channels, size, stride, padding=size // 2, bias=False),
        nn.BatchNorm2d(out_channels),
    ]


def resnet18(width: int, *, classes: int = 10, channels: int = 3) -> nn.Sequential:
    """ResNet-18 for small images, with `width`, 2, 4 and 8 times `width` channels (chapter 12).

    A 3×3 stem with no pooling leads to four stages of two blocks, an average over the image and a
    linear head. It maps images (batch, channels, rows, columns) to logits (batch, classes).

    Parameters
    ----------
    width : int
        The channels of the first layer, up to 512.
    classes : int
        The number of logits.
    channels : int
        The channels of an image.

    Returns
    -------
    torch.nn.Sequential
        The network, with torch's default initial weights.

    Examples
    --------
    >>> sum(weights.numel() for weights in resnet18(8).parameters())
    176402
    """
    width = as_int("width", width, at_most=MAX_WIDTH)
    classes = as_int("classes", classes, at_most=MAX_DIMENSION)
    channels = as_int("channels", channels, at_most=MAX_DIMENSION)
    layers = [*_create_conv_bn(channels, width, 3, 1), nn.ReLU(inplace=True)]
    in_channels = width
    for out_channels in (width, 2 * width, 4 * width, 8 * width):
        stride = 1 if out_channels == in_channels else 2
        layers += [Block(in_channels, out_channels, stride), Block(out_channels, out_channels, 1)]
        in_channels = out_channels
    head = nn.Linear(in_channels, classes)
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), head)
