"""Small nets, weights and data sets, made by the tests' own code."""

import struct

import numpy as np
from PIL import Image, ImageDraw

COLOURS = {"red": (220, 30, 30), "blue": (30, 30, 220)}


def cfg(*sections, **net):
    """Each section is a line such as "maxpool size=2"."""
    options = {"width": 32, "height": 32, "channels": 3} | net
    head = "net " + " ".join(f"{key}={value}" for key, value in options.items())
    return "".join(
        f"[{kind}]\n" + "".join(f"{each}\n" for each in rest) for kind, *rest in map(str.split, (head, *sections))
    )


def two_heads(classes=2, head="", **net):
    yolo = f"anchors=8,8,12,12,16,16,24,24 num=4 classes={classes} jitter=.1 {head}"
    last = f"convolutional filters={2 * (5 + classes)} size=1 activation=linear"
    block = "convolutional size=3 pad=1 batch_normalize=1 activation=leaky"
    return cfg(
        f"{block} filters=8 stride=2",
        f"{block} filters=16 stride=2",
        f"{block} filters=16 stride=2",
        last,
        f"yolo mask=2,3 {yolo}",
        "route layers=2",
        f"{block} filters=12",
        last,
        f"yolo mask=0,1 {yolo}",
        **net,
    )


def two_heads_arrays(classes=2, seed=0):
    """Return the arrays of `two_heads` by key, in the file's order."""
    random, arrays, width = np.random.default_rng(seed), {}, 2 * (5 + classes)
    shapes = {
        0: (8, 3, 3, 3),
        1: (16, 8, 3, 3),
        2: (16, 16, 3, 3),
        3: (width, 16, 1, 1),
        6: (12, 16, 3, 3),
        7: (width, 12, 1, 1),
    }
    for index, shape in shapes.items():
        arrays[f"layer{index}/biases"] = random.normal(0, 0.2, shape[0])
        for role in ("scales", "mean", "variance") if shape[2] == 3 else ():
            arrays[f"layer{index}/{role}"] = random.uniform(*((-0.1, 0.1) if role == "mean" else (0.5, 1.5)), shape[0])
        arrays[f"layer{index}/weights"] = random.normal(0, 1 / np.sqrt(np.prod(shape[1:])), shape)
    return {key: each.astype("<f4") for key, each in arrays.items()}


def weights_file(arrays, seen=0, version=(0, 2, 5)):
    header = struct.pack("<3iQ" if version[:2] == (0, 2) else "<3iI", *version, seen)
    return header + b"".join(np.asarray(each, "<f4").tobytes() for each in arrays)


def write_net(folder, text=None, arrays=None, seen=0):
    (folder / "net.cfg").write_text(text or two_heads())
    (folder / "net.weights").write_bytes(weights_file(two_heads_arrays().values() if arrays is None else arrays, seen))
    return folder / "net.cfg", folder / "net.weights"


def square_image(random, size=(48, 40)):
    """Return a dark image with one coloured square, and the square's label."""
    image, label, side = Image.new("RGB", size, (40, 40, 40)), int(random.integers(2)), int(random.integers(14, 22))
    x, y = (int(random.integers(each - side)) for each in size)
    ImageDraw.Draw(image).rectangle((x, y, x + side - 1, y + side - 1), list(COLOURS.values())[label])
    return image, (label, (x + side / 2) / size[0], (y + side / 2) / size[1], side / size[0], side / size[1])


def write_squares(folder, train=16, valid=6):
    """Write a data set that serves a detector and, by its file names, a classifier. Return its .data file."""
    random = np.random.default_rng(0)
    (folder / "obj").mkdir(parents=True)
    for split, count in (("train", train), ("valid", valid)):
        names = []
        for number in range(count):
            image, row = square_image(random)
            names.append(f"obj/{split}_{list(COLOURS)[row[0]]}_{number}.png")
            image.save(folder / names[-1])
            (folder / names[-1]).with_suffix(".txt").write_text(" ".join(map(str, row)) + "\n")
        (folder / f"{split}.txt").write_text("\n".join(names) + "\n")
    (folder / "squares.names").write_text("red\nblue\n")
    lines = [
        "classes = 2",
        "train = train.txt",
        "valid = valid.txt",
        "names = squares.names",
        f"backup = {folder / 'backup'}",
    ]
    (folder / "squares.data").write_text("\n".join(lines) + "\n")
    return folder / "squares.data"
