"""Training nets that label each pixel: the forks' layers that read images with masks, and the test."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rewarm.formats.caffe.fork_feeds import settings_of, unapplied, whole
from rewarm.formats.caffe.layer import refusal
from rewarm.formats.caffe.message import Message
from rewarm.formats.caffe.selection import is_edge_net, kind_of
from rewarm.model.graph import Graph, Node
from rewarm.model.ops.losses import LabelledOp
from rewarm.model.ops.selection import TopK
from rewarm.model.record import Shape
from rewarm.model.sources.annotated import MaskedImages
from rewarm.model.sources.base import Split
from rewarm.model.tasks.base import ImageInput
from rewarm.model.tasks.segmentation import MeanIoU

_LISTING = ("DenseImageData", "ImageSegData", "IMAGE_SEG_DATA", "ImageLabelmapData")
# FCN's layers: the setting that names the folder, and the list within it.
_VOC_LAYERS = {"VOCSegDataLayer": ("voc_dir", "ImageSets/Segmentation/"), "SBDDSegDataLayer": ("sbdd_dir", "")}
_UNCERTAIN = 2  # what the edge detectors' loss passes over
_PREDICTED = "$classes"


def reads_masks(layer: Message) -> bool:
    return kind_of(layer) in (*_LISTING, *_VOC_LAYERS)


def own_files(layer: Message) -> tuple[str, str]:
    """Return the list that the layer names, and the folder that its lines start from."""
    settings = settings_of(layer)
    if kind_of(layer) in _VOC_LAYERS:
        name, within = _VOC_LAYERS[kind_of(layer)]
        return str(Path(str(settings.get(name, "")), f"{within}{settings.get('split')}.txt")), str(
            settings.get(name, "")
        )
    return str(settings.get("source", "")), str(settings.get("root_folder", ""))


def masked_source(
    layer: Message,
    layers: Sequence[Message],
    path: str,
    root: str,
    split: Split,
    batch: int,
    image: ImageInput,
    sample: Shape,
) -> MaskedImages:
    """`sample` is the (C, H, W) that the user or an Input layer asks for, if any."""
    settings = settings_of(layer)
    if len(layer.top) > 2:
        raise refusal(
            layer, f"has {len(layer.top)} tops, but a data set gives only images and masks. Remove the others."
        )
    if odd := [name for name, _, _ in layer.transform_param.unknown_fields()]:
        raise unapplied(layer, odd)
    size, crop = (
        tuple(whole(settings, f"{stem}_{side}") or whole(settings, f"{stem}_size") for side in ("height", "width"))
        for stem in ("new", "crop")
    )
    edges = is_edge_net(layers)
    ignored = (each.loss_param.stated("ignore_label") for each in layers)
    return MaskedImages(
        path,
        split,
        tuple(layer.top),
        batch,
        image,
        sample[0] if sample else 1 if settings.get("is_color") is False else 3,
        root,
        sample[1:] or (size if all(size) else ()),
        crop if all(crop) and not sample else (),
        split == "train" and bool(settings.get("shuffle", settings.get("randomize", layer.type == "Python"))),
        any(each.mirror for each in (layer.transform_param, layer.dense_image_data_param)),
        _UNCERTAIN if edges else next((each for each in ignored if each is not None), None),
        _UNCERTAIN * any(each.type == "AutoCrop" for each in layers) if edges else None,
    )


def with_mean_iou(graph: Graph, source: MaskedImages) -> tuple[Graph, MeanIoU | None]:
    """Return a test's graph with each pixel's class in place of its large outputs, and how to score that."""
    shapes, truth = graph.shapes(), source.outputs[-1]
    judged = [node.inputs[0] for node in graph.nodes if isinstance(node.op, LabelledOp) and node.op.axis == 1]
    maps = [value for value in (*map(graph.value, graph.outputs), *judged) if shapes[value][2:] == shapes[truth][2:]]
    small = tuple(name for name in graph.outputs if len(shapes[graph.value(name)]) < 2)
    if len(source.outputs) < 2 or not maps or shapes[maps[-1]][1] < 2:
        return replace(graph, outputs=small or graph.outputs), None
    best = Node(_PREDICTED, TopK(1), (maps[-1],), (_PREDICTED, f"{_PREDICTED}#scores"), kind="ArgMax")
    scoring = MeanIoU(_PREDICTED, truth, shapes[maps[-1]][1], source.ignore)
    return replace(graph, nodes=(*graph.nodes, best), outputs=(*small, _PREDICTED)), scoring
