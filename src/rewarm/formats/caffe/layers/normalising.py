"""Normalisations, in the layouts of BVLC Caffe and of its forks."""

import math

from rewarm.formats.caffe.layer import Blob, Layer, translates
from rewarm.model.ops.normalisation import BatchNorm, LocalResponseNorm, Softmax, Standardise
from rewarm.model.ops.pointwise import Activation, Affine, Elementwise, Scale
from rewarm.model.ops.pooling import Reduce
from rewarm.model.record import Shape

_MEAN = Blob("mean", use="statistic")
_VARIANCE = Blob("variance", default=1.0, use="statistic")


@translates("BatchNorm")
def batch_norm(layer: Layer) -> None:
    settings, stored = layer.spec.batch_norm_param, layer.stored_shapes
    frozen = settings.use_global_stats if "use_global_stats" in settings else not layer.training
    keep = settings.moving_average_fraction
    whole = frozen or settings.bn_stats_batch_size in (0, *layer.shape[:1])
    layer.require(whole, "has a bn_stats_batch_size, but rewarm takes the statistics of the whole batch. Remove it.")
    affine = settings.scale_bias or "scale_filler" in settings or "bias_filler" in settings or len(stored) == 5
    if not affine:
        op = BatchNorm(settings.eps, False, "stored" if frozen else "batch", keep, "sums")
        layer.top(op, layer.x, blobs=[Blob(role, use="statistic") for role in ("mean", "variance", "total")])
        return
    # NVCaffe stores plain averages, and 1 as the count. Before 0.16 the scale and the bias came first.
    learned = [Blob("scale", settings.stated("scale_filler"), 1.0), Blob("bias", settings.stated("bias_filler"))]
    statistics = [_MEAN, _VARIANCE, Blob("total", use="unused")]
    learned_first = len(stored) == 5 and math.prod(stored[4]) == 1 and math.prod(stored[2]) > 1
    count = layer.stored[2] if len(stored) == 5 and not learned_first else None
    if count is not None and count.size == 1 and count.item() not in (0, 1):  # Intel's stores sums, as BVLC's does
        op = BatchNorm(settings.eps, True, "stored" if frozen else "batch", keep, "sums")
        layer.top(op, layer.x, blobs=[_MEAN, _VARIANCE, Blob("total", use="statistic"), *learned])
        return
    op = BatchNorm(max(settings.eps, 1e-5), True, "batch" if layer.training and not frozen else "stored", keep)
    _affine_norm(layer, op, learned + statistics if learned_first else statistics + learned, layer.shape[1:2] or (1,))


def _affine_norm(layer: Layer, op: BatchNorm, blobs: list[Blob], shape: Shape) -> None:
    keys = {blob.role: layer.declare(blob, (1,) if blob.use == "unused" else shape) for blob in blobs}
    layer.add(op, layer.x, tops=layer.spec.top, keys=[keys[role] for role in ("mean", "variance", "scale", "bias")])


@translates("BN", tops=(1, 3))
def fork_batch_norm(layer: Layer) -> None:
    """SegNet's has a scale and a shift. That of PSPNet and ICNet has a mean and a variance too."""
    settings, stored = layer.spec.bn_param, layer.stored_shapes
    shape = (1, layer.shape[layer.axis(1)], 1, 1)
    scale = Blob("scale", settings.stated("scale_filler") or settings.stated("slope_filler"), 1.0)
    bias = Blob("bias", settings.stated("shift_filler") or settings.stated("bias_filler"))
    moments = layer.spec.top[1:]
    layer.require(
        not moments or (("bn_mode" in settings or "scale_filler" in settings) and settings.bn_mode == "LEARN"),
        "gives its moments only with bn_mode: LEARN.",
    )
    if len(stored) == 4 or (not stored and not any(name in settings for name in ("bn_mode", "scale_filler"))):
        op = BatchNorm(
            settings.eps, True, "batch" if layer.training and not settings.frozen else "stored", settings.momentum
        )
        _affine_norm(layer, op, [scale, bias, _MEAN, _VARIANCE], shape)
        return
    x = layer.x
    if settings.bn_mode == "LEARN":
        axes = (0, *range(2, len(layer.shape)))
        centred = _centred(layer, axes)
        variance = layer.step(Reduce("mean", axes), layer.step(Elementwise("product"), centred, centred))
        x = layer.step(Elementwise("product"), centred, layer.step(Affine(shift=1e-9, power=-0.5), variance))
        if moments:
            layer.builder.names.update(
                zip(moments, (layer.step(Reduce("mean", axes), layer.x), variance), strict=False)
            )
    layer.add(Scale(), x, tops=layer.spec.top, keys=[layer.declare(blob, shape) for blob in (scale, bias)])


def _centred(layer: Layer, axes: Shape) -> str:
    return layer.step(Elementwise("sum", (1.0, -1.0)), layer.x, layer.step(Reduce("mean", axes), layer.x))


@translates("LRN")
def lrn(layer: Layer) -> None:
    settings = layer.spec.lrn_param
    layer.require(settings.local_size % 2, "needs an odd local_size.")
    sizes = (settings.local_size, settings.alpha, settings.beta)
    within = settings.norm_region == "WITHIN_CHANNEL"
    layer.top(LocalResponseNorm(*sizes, 1.0, "pixels") if within else LocalResponseNorm(*sizes, settings.k), layer.x)


@translates("MVN")
def mvn(layer: Layer) -> None:
    settings = layer.spec.mvn_param
    first = layer.axis(1 if settings.across_channels else 2)
    if settings.normalize_variance:
        layer.top(Standardise(first, settings.eps), layer.x)
    else:
        mean = layer.step(Reduce("mean", tuple(range(first, len(layer.shape)))), layer.x)
        layer.top(Elementwise("sum", (1.0, -1.0)), layer.x, mean)


@translates("Normalize", tops=(1, 2))
def normalize(layer: Layer) -> None:
    """SSD's learns a scale. The face recognisers' has no blob, works across channels, and may give the norm."""
    settings, kind = layer.spec.norm_param, layer.spec.normalize_param.normalize_type
    unlearned = layer.net.shared.stored and not (layer.stored or layer.spec.param or "norm_param" in layer.spec)
    if unlearned or "normalize_param" in layer.spec or len(layer.spec.top) == 2:
        layer.require(kind in ("L1", "L2"), "takes L1 or L2 as its normalize_type.")
        sizes = layer.times(layer.x, layer.x) if kind == "L2" else layer.step(Activation("abs"), layer.x)
        inverse = layer.chain(sizes, Reduce("sum", (1,)), Affine(shift=1e-6, power=-0.5 if kind == "L2" else -1))
        layer.top(Elementwise("product"), layer.x, inverse)
        if len(layer.spec.top) == 2:
            layer.top(Affine(power=-1), inverse, index=1)
        return
    axes = tuple(range(1, len(layer.shape))) if settings.across_spatial else (1,)
    squares = layer.step(Reduce("sum", axes), layer.step(Elementwise("product"), layer.x, layer.x))
    unit = layer.step(Elementwise("product"), layer.x, layer.step(Affine(shift=settings.eps, power=-0.5), squares))
    op = Scale(add=False, span=0 if settings.channel_shared else 1)
    layer.top(op, unit, blobs=[Blob("scale", settings.stated("scale_filler"), 1.0)])


@translates("Softmax", "VoxelSoftmax")
def softmax(layer: Layer) -> None:
    layer.top(Softmax(layer.axis(layer.spec.softmax_param.axis)), layer.x)
