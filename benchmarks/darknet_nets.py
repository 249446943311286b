"""Darknet architectures, written out as cfg text."""

import functools


class Cfg:
    """Methods add a section and return its index."""

    def __init__(self, size, batch=1):
        self.sections = []
        self.add(
            "net",
            width=size,
            height=size,
            channels=3,
            batch=batch,
            subdivisions=1,
            momentum=0.9,
            decay=5e-4,
            learning_rate=1e-6,
            max_batches=500000,
            policy="constant",
        )

    def add(self, kind, **options):
        self.sections.append("\n".join([f"[{kind}]", *(f"{key}={value}" for key, value in options.items())]))
        return len(self.sections) - 2

    def conv(self, filters, size, stride=1, groups=1, activation="leaky", normalise=1):
        return self.add(
            "convolutional",
            batch_normalize=normalise,
            filters=filters,
            size=size,
            stride=stride,
            pad=1,
            groups=groups,
            activation=activation,
        )

    def pool(self, size, stride):
        return self.add("maxpool", size=size, stride=stride)

    def route(self, *layers, **options):
        return self.add("route", layers=",".join(map(str, layers)), **options)

    def yolo(self, mask):
        self.conv(255, 1, activation="linear", normalise=0)
        self.add("yolo", mask=mask, anchors="12,16, 28,36, 48,96, 96,72, 128,176, 288,256", classes=80, num=6)

    def __str__(self):
        return "\n\n".join(self.sections) + "\n"


def yolov2_tiny(batch=1):
    net = Cfg(416, batch)
    for filters in (16, 32, 64, 128, 256, 512):
        net.conv(filters, 3)
        net.pool(2, 2 if filters < 512 else 1)
    net.conv(1024, 3)
    net.conv(1024, 3)
    net.conv(125, 1, activation="linear", normalise=0)
    anchors = "1,1.2, 3.4,4.4, 6.6,11, 9.4,5, 16,10"
    net.add(
        "region",
        anchors=anchors,
        bias_match=1,
        classes=20,
        coords=4,
        num=5,
        softmax=1,
        rescore=1,
        object_scale=5,
        thresh=0.6,
    )
    return str(net)


def yolov4_tiny():
    net = Cfg(416)
    net.conv(32, 3, 2)
    net.conv(64, 3, 2)
    for filters in (64, 128, 256):
        whole = net.conv(filters, 3)
        net.route(whole, groups=2, group_id=1)
        first = net.conv(filters // 2, 3)
        net.route(net.conv(filters // 2, 3), first)
        merged = net.conv(filters, 1)
        net.route(whole, merged)
        net.pool(2, 2)
    net.conv(512, 3)
    neck = net.conv(256, 1)
    net.conv(512, 3)
    net.yolo("3,4,5")
    net.route(neck)
    net.conv(128, 1)
    net.route(net.add("upsample", stride=2), merged)
    net.conv(256, 3)
    net.yolo("0,1,2")
    return str(net)


def yolov4():
    net = Cfg(416)
    mish = functools.partial(net.conv, activation="mish")
    mish(32, 3)
    stages = []
    for filters, blocks in ((64, 1), (128, 2), (256, 8), (512, 8), (1024, 4)):
        width, shrunk = max(filters // 2, 64), mish(filters, 3, 2)
        bypass = mish(width, 1)
        net.route(shrunk)
        mish(width, 1)
        for _ in range(blocks):
            mish(filters // 2, 1)
            mish(width, 3)
            net.add("shortcut", **{"from": -3}, activation="linear")
        net.route(mish(width, 1), bypass)
        stages.append(mish(filters, 1))

    def alternate(filters, count):
        return [net.conv(2 * filters, 3) if at % 2 else net.conv(filters, 1) for at in range(count)][-1]

    pyramid = [alternate(512, 3)]
    for size in (5, 9, 13):
        net.route(pyramid[-1])
        pyramid.insert(0, net.pool(size, 1))
    net.route(*pyramid)
    necks = {512: alternate(512, 3)}
    for filters, stage in ((256, stages[3]), (128, stages[2])):
        net.conv(filters, 1)
        grown = net.add("upsample", stride=2)
        net.route(stage)
        net.route(net.conv(filters, 1), grown)
        neck = necks[filters] = alternate(filters, 5)
    for filters, mask in ((128, "0,1,2"), (256, "2,3,4"), (512, "3,4,5")):
        if filters > 128:
            net.route(neck)
            net.route(net.conv(filters, 3, 2), necks[filters])
            neck = alternate(filters, 5)
        net.conv(2 * filters, 3)
        net.yolo(mask)
    return str(net)


def yolo_fastest():
    net = Cfg(320)
    net.conv(8, 3, 2)
    expanded = {}
    # (expansion, stride, outputs, expansion of the residual blocks that follow, their number)
    stages = (
        (8, 1, 4, 8, 1),
        (24, 2, 8, 32, 2),
        (32, 2, 8, 48, 2),
        (48, 1, 16, 96, 4),
        (96, 2, 24, 136, 4),
        (136, 2, 48, 224, 5),
    )
    for width, stride, outputs, residual_width, repeats in stages:
        for block in range(repeats + 1):
            expanded[width] = net.conv(width, 1)
            net.conv(width, 3, stride, groups=width)
            net.conv(outputs, 1, activation="linear")
            if block:
                net.add("shortcut", **{"from": -4}, activation="linear")
            width, stride = residual_width, 1
    trunk = len(net.sections) - 2
    pyramid = [trunk]
    for size in (3, 5, 9):
        net.route(trunk)
        pyramid.insert(0, net.pool(size, 1))
    net.route(*pyramid)
    neck = net.conv(96, 1)
    for width, mask in ((96, "3,4,5"), (120, "0,1,2")):
        if width == 120:
            net.route(neck)
            net.route(net.add("upsample", stride=2), expanded[136] - 1)
        for _ in range(2):
            net.conv(width, 5, groups=width)
            net.conv(width, 1, activation="linear")
        net.yolo(mask)
    return str(net)
