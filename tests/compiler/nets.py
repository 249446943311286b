"""Small networks with the patterns that the planner looks for."""

from rewarm.model.builder import GraphBuilder
from rewarm.model.graph import Loss
from rewarm.model.job import Job, Spec, prediction_job
from rewarm.model.ops.convolution import Convolution, Linear
from rewarm.model.ops.layout import Concat
from rewarm.model.ops.losses import SoftmaxLoss
from rewarm.model.ops.normalisation import BatchNorm
from rewarm.model.ops.pointwise import Activation, Elementwise
from rewarm.model.ops.pooling import Pool
from rewarm.model.optimizers import Momentum, Update


class Net(GraphBuilder):
    def layer(self, name, op, *inputs):
        keys = [f"{name}/{at}" for at in range(len(self.parameter_shapes(name, op, inputs)))]
        value = self.apply(name, op, *inputs, name=name, parameters=keys)
        for key in keys[:2] if isinstance(op, BatchNorm) else ():
            self.configure(key, role="statistic")
        return value

    def block(self, name, x, filters, statistics, window=3):
        padding = ((window // 2,) * 2,) * 2
        x = self.layer(name, Convolution(filters, (window, window), padding=padding, bias=False), x)
        return self.layer(f"{name} norm", BatchNorm(statistics=statistics), x)

    def classify(self, x):
        scores = self.layer("scores", Linear(5), x)
        label = self.input("label", self.shapes[x][:1])
        self.losses.append(Loss.plain(self.layer("loss", SoftmaxLoss(), scores, label)))
        return self.finish(["scores"])


def residual_net(blocks=1, statistics="batch", batch=2, side=8):
    net = Net()
    x = net.block("stem", net.input("data", (batch, 3, side, side)), 8, statistics)
    x = net.layer("pool", Pool("max", (2, 2), (2, 2)), net.layer("stem leaky", Activation("leaky", 0.1), x))
    for number in range(blocks):
        total = net.layer(f"sum{number}", Elementwise("sum"), net.block(f"conv{number}", x, 8, statistics, 1), x)
        x = net.layer(f"relu{number}", Activation("relu"), total)
    return net.classify(x)


def branching_net():
    net = Net()
    x = net.input("data", (1, 8, 6, 6))
    parts = [
        net.layer(f"relu{size}", Activation("relu"), net.block(f"conv{size}", x, 8, "stored", size)) for size in (1, 3)
    ]
    return net.classify(net.layer("last", Convolution(4, (1, 1)), net.layer("joined", Concat(), *parts)))


def dense_net():
    net = Net()
    return net.classify(
        net.layer("sigmoid", Activation("sigmoid"), net.layer("hidden", Linear(9), net.input("data", (4, 6))))
    )


def predicting(graph, **shapes):
    return prediction_job(graph, {"data": Spec(shapes.get("data", graph.inputs["data"]))})


def gradients(graph, **options):
    specs = {name: Spec(shape) for name, shape in graph.inputs.items()}
    return Job("gradients", graph, specs, {"scores": graph.value("scores")}, graph.trainable(), **options)


def updating(graph, rule=None):
    return Job("update", graph, trained=graph.trainable(), update=Update(rule or Momentum(), decay=0.01))
