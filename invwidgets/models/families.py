"""Six families of small CNNs, for gray 28 × 28 images and ten classes."""

from collections import OrderedDict
from collections.abc import Callable

from torch import Tensor, nn

from invwidgets.models.builtin import GrayCNN


class FamilyCNN(GrayCNN):
    """A body of convolutions, a layer of features and a linear head. Its weights start unset."""

    def __init__(self, family: str, width: int, features: int) -> None:
        super().__init__()
        self.body, self.hidden = FAMILIES[family](width, features)
        self.head = nn.Linear(features, 10)

    def scores(self, images: Tensor) -> Tensor:
        return self.head(self.hidden(self.body(images)))


class _Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.branch = _normed(channels, channels)

    def forward(self, maps: Tensor) -> Tensor:
        return maps + self.branch(maps)


def _body(*blocks: nn.Module) -> nn.Module:
    return nn.Sequential(OrderedDict((f"block{i + 1}", block) for i, block in enumerate(blocks)))


def _plain(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2), nn.ReLU(True))


def _normed(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(True))


def _dense(inputs: int, features: int, *after: nn.Module) -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(inputs, features), *after)


def _strided(width: int, features: int) -> tuple[nn.Module, nn.Module]:
    sizes = (1, width), (width, 2 * width), (2 * width, 2 * width)
    body = _body(*(_plain(*size, stride=2) for size in sizes))
    return body, _dense(32 * width, features, nn.ReLU(True))


def _pooled(width: int, features: int) -> tuple[nn.Module, nn.Module]:
    body = _body(_plain(1, width, 5, 2), nn.MaxPool2d(2), _plain(width, 2 * width), nn.MaxPool2d(2))
    return body, _dense(18 * width, features, nn.ReLU(True))


def _residual(width: int, features: int) -> tuple[nn.Module, nn.Module]:
    body = _body(_normed(1, width, 6, 4), _Residual(width), _normed(width, 2 * width, stride=2))
    return body, _dense(32 * width, features, nn.BatchNorm1d(features), nn.ReLU(True))


def _averaged(width: int, features: int) -> tuple[nn.Module, nn.Module]:
    stem, middle = _normed(1, width, 6, 4), _normed(width, 2 * width, stride=2)
    body = _body(stem, middle, _normed(2 * width, features, 1))
    return body, nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())


def _patches(width: int, features: int) -> tuple[nn.Module, nn.Module]:
    body = _body(
        nn.Sequential(nn.Conv2d(1, 2 * width, 4, 4), nn.GELU()),
        nn.Sequential(nn.Conv2d(2 * width, 2 * width, 3, 2), nn.GELU()),
    )
    return body, _dense(18 * width, features, nn.LayerNorm(features), nn.GELU())


def _shallow(width: int, features: int) -> tuple[nn.Module, nn.Module]:
    return _body(_plain(1, width, 7, 3)), _dense(100 * width, features, nn.Tanh())


FAMILIES: dict[str, Callable[[int, int], tuple[nn.Module, nn.Module]]] = {
    "strided": _strided,
    "pooled": _pooled,
    "residual": _residual,
    "averaged": _averaged,
    "patches": _patches,
    "shallow": _shallow,
}
