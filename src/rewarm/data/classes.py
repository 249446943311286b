"""A model's class names bind: data that names its classes is matched to them, and any difference is reported."""

import contextlib
import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

from rewarm.data.darknet.image_sets import ImageSet
from rewarm.data.detection.splits import open_set
from rewarm.data.samples.finding import labelled, own_classes
from rewarm.data.samples.images import Classes, plain_name
from rewarm.errors import DataError, RewarmError, warn
from rewarm.model.model import ModelData
from rewarm.model.sources.base import Source
from rewarm.model.sources.images import BoxedImages, ClassedImages
from rewarm.model.sources.labelled import Hdf5Rows, LabelledSamples
from rewarm.model.tasks.base import Classification
from rewarm.model.weights import listed


def with_classes(model: ModelData, renaming: bool) -> ModelData:
    """Give each source the model's numbering. Only a new run is `renaming`: it may take other classes."""
    if not model.recipe:
        return model
    sources = list(model.recipe.sources())
    if images := next((each for each in sources if isinstance(each, BoxedImages | ClassedImages)), None):
        return _with_darknet_names(model, images, renaming)
    found = {id(each): _classes_of(each) for each in sources}
    first = next((each for each in sources if found[id(each)].names), None)
    if first is None:
        return model
    assert isinstance(first, LabelledSamples | Hdf5Rows)
    # The train split numbers the classes, in case the test split lacks some.
    trained = _classes_of(replace(first, split="train")) if first.split == "test" else found[id(first)]
    labels, keys = _numbering(model, trained if trained.names else found[id(first)], first.path, renaming)

    def bound(source: Source) -> Source:
        if not (isinstance(source, LabelledSamples | Hdf5Rows) and found[id(source)].names):
            return source
        return replace(source, classes=_in_order(found[id(source)], keys, source, source is first))

    return replace(model, labels=labels, recipe=model.recipe.with_sources(bound))


def _classes_of(source: Source) -> Classes:
    if isinstance(source, LabelledSamples) or (isinstance(source, Hdf5Rows) and source.split):
        with contextlib.suppress(RewarmError, OSError):  # what is wrong with the data is said when it is opened
            return own_classes(labelled(source))
    return Classes()


def _numbering(model: ModelData, own: Classes, place: str, renaming: bool) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the model's labels, and the name that the data has for each number. Mostly these are the same."""
    labels, names, count = model.labels, own.names, len(model.labels) or _class_count(model)
    if labels and None not in numbers_of(names, labels):
        return labels, labels
    if all(name.isdecimal() and int(name) < count for name in names) and not set(names) & set(labels):
        numerals = {int(name): name for name in names}
        keys = tuple(numerals.get(number, str(number)) for number in range(count if labels else max(numerals) + 1))
        return labels or keys, keys
    if not labels:
        if model.weights and not (renaming or own.numbered) and len(names) != count > 1:
            warn(
                f"{place} has {len(names)} classes and the net {count}, so they may be numbered otherwise than "
                f"in training: {listed(names)}. Load the model with its labels, and they are matched by name."
            )
        return names, names
    unrelated = set(numbers_of(names, labels)) == {None}
    if own.numbered and unrelated:
        return labels, names
    if renaming:
        warn(f"The model's classes were {listed(labels)}. This run takes those of {place}: {listed(names)}.")
        return names, names
    if unrelated and len(names) == count:
        warn(f"{place} has none of the model's class names, so its own are taken in order: {listed(names)}.")
        return labels, names
    return labels, labels


def _in_order(
    own: Classes, keys: tuple[str, ...], source: LabelledSamples | Hdf5Rows, is_first: bool
) -> tuple[str, ...]:
    place = f"{source.path} ({source.split})" if source.split else source.path
    numbers = numbers_of(own.names, keys)
    if own.numbered and set(numbers) == {None}:
        return ()
    absent = [key for number, key in enumerate(keys) if number not in numbers]
    if None in numbers:
        unknown = [name for name, number in zip(own.names, numbers, strict=True) if number is None]
        raise DataError(
            f"{place} has classes that the model lacks: {listed(unknown)}. The model's are {listed(keys)}. "
            "Rename or remove them, or start a new run on these classes with --weights."
        )
    if own.numbered and numbers != list(range(len(numbers))):
        warn(f"{place} numbers its classes otherwise than the model, so they are matched by their folders' names.")
    if absent and is_first:
        warn(f"{place} has no images of {listed(absent)}. The other classes keep their numbers.")
    by_number = dict(zip(numbers, own.names, strict=True))
    return tuple(by_number.get(number, "") for number in range(len(keys)))


def numbers_of(names: Sequence[str], labels: Sequence[str]) -> list[int | None]:
    """A name is a label, perhaps in other case or spacing, or its first word, as in "n01440764 tench"."""
    for spelling in (str, plain_name, lambda text: next(iter(text.split()), "")):
        numbers = {spelling(label): number for number, label in enumerate(labels)}
        found = [numbers.get(spelling(name)) for name in names]
        if None not in found and len(set(found)) == len(found):
            return found
    exact = {label: number for number, label in enumerate(labels)}
    return [exact.get(name) for name in names]


def _class_count(model: ModelData) -> int:
    if not isinstance(model.task, Classification):
        return 0
    return math.prod(model.graph.shapes()[model.graph.value(model.task.output)][1:])


def _with_darknet_names(model: ModelData, source: BoxedImages | ClassedImages, renaming: bool) -> ModelData:
    assert model.recipe
    labels, names = model.labels if len(model.labels) == source.classes else (), _darknet_names(source)
    numbers = numbers_of(names, labels)
    if labels and None in numbers:
        names = names[: source.classes]
        numbers = numbers_of(names, labels)
    if names and None in numbers and (renaming or not labels):
        if labels:
            warn(f"The model's classes were {listed(labels)}. This run takes those of {source.path}: {listed(names)}.")
        labels, numbers = names if len(names) == source.classes else (), list(range(len(names)))
    if None in numbers and isinstance(source, ClassedImages):
        numbers = _by_position(source, names, labels)
    by_number = dict(zip(numbers, names, strict=True))

    def bound(each: Source) -> Source:
        if isinstance(each, BoxedImages):
            return replace(each, names=tuple(by_number.get(at, label) for at, label in enumerate(labels)))
        return replace(each, numbers=tuple(cast(list[int], numbers))) if isinstance(each, ClassedImages) else each

    return replace(model, labels=labels, recipe=model.recipe.with_sources(bound))


def _darknet_names(source: BoxedImages | ClassedImages) -> tuple[str, ...]:
    with contextlib.suppress(RewarmError):  # what is wrong with the data is said when it is opened
        if source.path and isinstance(source, BoxedImages):
            return open_set(Path(source.path)).names()
        if source.path:
            data = ImageSet.open(Path(source.path))
            return data.names() or data.class_keys()
    return ()


def _by_position(source: ClassedImages, names: Sequence[str], labels: Sequence[str]) -> list[int | None]:
    pairs = list(itertools.zip_longest(labels, names, fillvalue=""))
    changes = listed(f"{at} is {new!r}, not {old!r}" for at, (old, new) in enumerate(pairs) if old != new)
    if len(names) < len(labels) or any(new != old and new in labels for old, new in pairs):
        raise DataError(
            f"{source.path} has other classes than the model: {changes}. "
            "Name the classes alike, or start a new run on these classes with --weights."
        )
    warn(f"{source.path} names its classes otherwise than the model: {changes}. They keep their numbers.")
    return list(range(len(names)))
