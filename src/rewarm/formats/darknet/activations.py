"""Darknet's activations, as compositions of common ops."""

from collections.abc import Callable

from rewarm.formats.darknet.network import DarknetNetwork
from rewarm.model.op import Op
from rewarm.model.ops.pointwise import Activation, Affine, Clip, Elementwise

HARD_SIGMOID = (Affine(1 / 6, 0.5), Clip(0, 1))


def _ramp(net: DarknetNetwork, x: str) -> str:
    return net.chain(x, Activation("leaky", 0.1 / 1.1), Affine(1.1))


def _plse(net: DarknetNetwork, x: str) -> str:
    return net.chain(net.apply(Elementwise("sum", (0.01, 0.115)), x, net.apply(Clip(-4, 4), x)), Affine(shift=0.5))


def _lhtan(net: DarknetNetwork, x: str) -> str:
    return net.apply(Elementwise("sum", (0.001, 0.999)), x, net.apply(Clip(0, 1), x))


def _hard_mish(net: DarknetNetwork, x: str) -> str:
    return net.apply(Elementwise("product"), x, net.chain(x, Affine(0.5, 1), Clip(0, 1)))


def _hard_swish(net: DarknetNetwork, x: str) -> str:
    return net.apply(Elementwise("product"), x, net.chain(x, *HARD_SIGMOID))


def _gelu(net: DarknetNetwork, x: str) -> str:
    """x * (1 + tanh(u)) / 2, which is x * logistic(2u)."""
    twice = net.apply(Elementwise("sum", (2 * 0.797885, 2 * 0.035677)), x, net.apply(Elementwise("product"), x, x, x))
    return net.apply(Elementwise("product"), x, net.apply(Activation("sigmoid"), twice))


_CHAINS: dict[str, tuple[Op, ...]] = {
    "linear": (),
    "leaky": (Activation("leaky", 0.1),),
    "revleaky": (Activation("leaky", 0.1),),
    "relie": (Activation("leaky", 0.01),),
    "relu": (Activation("relu"),),
    "relu6": (Clip(0, 6),),
    "logistic": (Activation("sigmoid"),),
    "loggy": (Affine(0.5), Activation("tanh")),
    "tanh": (Activation("tanh"),),
    "hardtan": (Clip(-1, 1),),
    "elu": (Activation("elu"),),
    "selu": (Activation("elu", 1.6732), Affine(1.0507)),
    "mish": (Activation("mish"),),
    "swish": (Activation("swish"),),
    "silu": (Activation("swish"),),
}
_FORMULAS: dict[str, Callable[[DarknetNetwork, str], str]] = {
    "ramp": _ramp,
    "plse": _plse,
    "lhtan": _lhtan,
    "hard_mish": _hard_mish,
    "h_swish": _hard_swish,
    "gelu": _gelu,
}


def activated(net: DarknetNetwork, x: str, default: str) -> str:
    name = net.section.choice("activation", default, [*_CHAINS, *_FORMULAS])
    return net.chain(x, *_CHAINS[name]) if name in _CHAINS else _FORMULAS[name](net, x)
