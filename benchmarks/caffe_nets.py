"""Caffe architectures, written out as prototxt text."""


class Prototxt:
    """Methods add a layer and return the name of its top."""

    def __init__(self, header):
        self.lines = [header]

    @classmethod
    def taking(cls, *shape, labels=False):
        inputs = {"data": shape, "label": shape[:1]} if labels else {"data": shape}
        return cls("\n".join(f'input: "{name}" input_shape {{ dim: {list(dims)} }}' for name, dims in inputs.items()))

    def add(self, kind, *bottoms, settings="", in_place=False):
        name = f"{kind.lower()}{len(self.lines)}"
        top = bottoms[0] if in_place else name
        wiring = "".join(f'bottom: "{each}" ' for each in bottoms) + f'top: "{top}"'
        self.lines.append(f'layer {{ name: "{name}" type: "{kind}" {wiring} {settings} }}')
        return top

    def conv(self, x, filters, size, stride=1, pad=None, groups=1, relu=True, normalise=False):
        pad = size // 2 if pad is None else pad
        shape = f"num_output: {filters} kernel_size: {size} stride: {stride} pad: {pad} group: {groups}"
        bias = "false" if normalise else "true"
        x = self.add("Convolution", x, settings=f"convolution_param {{ {shape} bias_term: {bias} }}")
        if normalise:
            self.add("BatchNorm", x, in_place=True)
            self.add("Scale", x, settings="scale_param { bias_term: true }", in_place=True)
        return self.relu(x) if relu else x

    def relu(self, x):
        return self.add("ReLU", x, in_place=True)

    def pool(self, x, size=2, stride=2, pad=0):
        shape = f"kernel_size: {size} stride: {stride} pad: {pad}"
        return self.add("Pooling", x, settings=f"pooling_param {{ pool: MAX {shape} }}")

    def lrn(self, x):
        return self.add("LRN", x, settings="lrn_param { local_size: 5 alpha: 0.0001 beta: 0.75 }")

    def average(self, x):
        return self.add("Pooling", x, settings="pooling_param { pool: AVE global_pooling: true }")

    def dense(self, x, outputs):
        return self.add("InnerProduct", x, settings=f"inner_product_param {{ num_output: {outputs} }}")

    def ending(self, scores, training):
        self.add("SoftmaxWithLoss", scores, "label") if training else self.add("Softmax", scores)
        return str(self)

    def __str__(self):
        return "\n".join(self.lines) + "\n"


def solver(net, rate=1e-3):
    return f'net: "{net}" base_lr: {rate} lr_policy: "fixed" momentum: 0.9 weight_decay: 0.0005 max_iter: 1000000\n'


def lenet(database):
    source = (
        f'data_param {{ source: "{database}" backend: LMDB batch_size: 64 }} transform_param {{ scale: 0.00390625 }}'
    )
    net = Prototxt(f'layer {{ name: "data" type: "Data" top: "data" top: "label" {source} }}')
    x = net.pool(net.conv("data", 20, 5, pad=0, relu=False))
    x = net.pool(net.conv(x, 50, 5, pad=0, relu=False))
    return net.ending(net.dense(net.relu(net.dense(x, 500)), 10), training=True)


def vgg_like(batch, size=64, training=False):
    net, x = Prototxt.taking(batch, 3, size, size, labels=training), "data"
    for filters in (64, 128, 256):
        x = net.pool(net.conv(net.conv(x, filters, 3), filters, 3))
    return net.ending(net.dense(net.average(x), 10), training)


def resnet(batch=1, size=224, blocks=(3, 4, 6, 3), training=False):
    """With the default blocks, ResNet-50."""
    net = Prototxt.taking(batch, 3, size, size, labels=training)
    x = net.pool(net.conv("data", 64, 7, 2, normalise=True), 3)
    for level, count in enumerate(blocks):
        width = 64 * 2**level
        for block in range(count):
            stride = 2 if level and not block else 1
            skip = x if block else net.conv(x, 4 * width, 1, stride, relu=False, normalise=True)
            x = net.conv(net.conv(x, width, 1, stride, normalise=True), width, 3, normalise=True)
            x = net.relu(net.add("Eltwise", skip, net.conv(x, 4 * width, 1, relu=False, normalise=True)))
    return net.ending(net.dense(net.average(x), 1000), training)


def alexnet():
    net = Prototxt.taking(1, 3, 227, 227)
    x = net.pool(net.lrn(net.conv("data", 96, 11, 4, pad=0)), 3)
    x = net.pool(net.lrn(net.conv(x, 256, 5, groups=2)), 3)
    x = net.pool(net.conv(net.conv(net.conv(x, 384, 3), 384, 3, groups=2), 256, 3, groups=2), 3)
    return net.ending(net.dense(net.relu(net.dense(net.relu(net.dense(x, 4096)), 4096)), 1000), training=False)


def googlenet():
    # For each module, the filters of: 1 x 1; 3 x 3, reduced and whole; 5 x 5 likewise; the pool's projection.
    stages = (
        [(64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64)],
        [
            (192, 96, 208, 16, 48, 64),
            (160, 112, 224, 24, 64, 64),
            (128, 128, 256, 24, 64, 64),
            (112, 144, 288, 32, 64, 64),
            (256, 160, 320, 32, 128, 128),
        ],
        [(256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)],
    )
    net = Prototxt.taking(1, 3, 224, 224)
    x = net.lrn(net.pool(net.conv("data", 64, 7, 2), 3))
    x = net.lrn(net.conv(net.conv(x, 64, 1), 192, 3))
    for modules in stages:
        x = net.pool(x, 3)
        for one, into_three, three, into_five, five, pooled in modules:
            parts = [net.conv(x, one, 1), net.conv(net.conv(x, into_three, 1), three, 3)]
            parts += [net.conv(net.conv(x, into_five, 1), five, 5), net.conv(net.pool(x, 3, 1, 1), pooled, 1)]
            x = net.add("Concat", *parts)
    return net.ending(net.dense(net.average(x), 1000), training=False)


def squeezenet():
    """Version 1.1."""
    net = Prototxt.taking(1, 3, 227, 227)
    x = net.conv("data", 64, 3, 2, pad=0)
    for widths in ((16, 16), (32, 32), (48, 48, 64, 64)):
        x = net.pool(x, 3)
        for width in widths:
            squeezed = net.conv(x, width, 1)
            x = net.add("Concat", net.conv(squeezed, 4 * width, 1), net.conv(squeezed, 4 * width, 3))
    return net.ending(net.average(net.conv(x, 1000, 1)), training=False)


def mobilenet_ssd(classes=21):
    """Up to the box offsets and class scores. Peers differ in how they suppress boxes, so that is left out."""
    net, width, maps = Prototxt.taking(1, 3, 300, 300), 32, []
    x = net.conv("data", width, 3, 2)
    for outputs, stride in (
        (64, 1),
        (128, 2),
        (128, 1),
        (256, 2),
        (256, 1),
        (512, 2),
        *[(512, 1)] * 5,
        (1024, 2),
        (1024, 1),
    ):
        x, width = net.conv(net.conv(x, width, 3, stride, groups=width), outputs, 1), outputs
        maps.append(x)
    maps = [maps[10], maps[12]]
    for width in (256, 128, 128, 64):
        maps.append(net.conv(net.conv(maps[-1], width, 1), 2 * width, 3, 2))

    def head(values):
        rows = [net.conv(each, values * (6 if at else 3), 1, relu=False) for at, each in enumerate(maps)]
        rows = [net.add("Permute", each, settings="permute_param { order: [0, 2, 3, 1] }") for each in rows]
        return net.add("Concat", *(net.add("Flatten", each) for each in rows))

    head(4)
    scores = net.add("Reshape", head(classes), settings=f"reshape_param {{ shape {{ dim: [0, -1, {classes}] }} }}")
    net.add("Softmax", scores, settings="softmax_param { axis: 2 }")
    return str(net)
