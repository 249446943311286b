"""The same network as one would write it in eager PyTorch: stock functions, in-place activations, a fused optimiser.

Only what PyTorch has no function for, such as a detector's loss, borrows rewarm's own form.
"""

import collections
import itertools
import sys

import torch
import torch.nn.functional as F

from benchmarks.harness import FLOAT32, Contender
from rewarm.compute.noise import Noise
from rewarm.compute.registry import Call, Context, form_of
from rewarm.engines.torch.workspace import multiplies_bfloat16
from rewarm.model.ops.losses import SoftmaxLoss
from rewarm.model.ops.normalisation import BatchNorm
from rewarm.model.ops.pointwise import Activation
from rewarm.model.optimizers import Adam

LAYOUTS = {"PyTorch": torch.contiguous_format, "PyTorch channels-last": torch.channels_last}


def torch_device(device):
    return torch.device(device if device.startswith(("cuda", "mps")) else "cpu")


class Eager:
    def __init__(self, graph, weights, layout, device):
        self.graph, self.layout, self.device = graph, layout, device
        self.parameters = {key: self.tensor(weights[key]) for key in graph.parameters}
        self.uses = collections.Counter(value for node in graph.nodes for value in node.inputs)
        self.forms = [form_of(node.op) for node in graph.nodes]
        self.context = Context(device, Noise(device), torch.zeros((), device=device))
        torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False

    def tensor(self, array):
        tensor = torch.tensor(array, device=self.device)
        return torch.empty_like(tensor, memory_format=self.layout).copy_(tensor) if tensor.ndim == 4 else tensor

    def __call__(self, inputs):
        values, uses = dict(inputs), dict(self.uses)
        for number, node in enumerate(self.graph.nodes):
            call = Call(
                [values[each] for each in node.inputs],
                [self.parameters[key] for key in node.parameters],
                self.context,
                number,
            )
            result = self.apply(node, call)
            values.update(zip(node.outputs, [result] if isinstance(result, torch.Tensor) else result, strict=True))
            for value in node.inputs:
                uses[value] -= 1
                if not uses[value] and value not in self.graph.outputs:
                    values.pop(value, None)
        return values

    def apply(self, node, call):
        op, x = node.op, call.inputs[0] if call.inputs else None
        if isinstance(op, Activation) and op.kind in ("relu", "leaky"):
            in_place = self.uses[node.inputs[0]] == 1
            return F.relu(x, in_place) if op.kind == "relu" else F.leaky_relu(x, op.alpha, in_place)
        if isinstance(op, BatchNorm) and op.averaging == "moving":
            return F.batch_norm(
                x, *call.parameters, training=op.statistics == "batch", momentum=1 - op.keep, eps=op.epsilon
            )
        if isinstance(op, SoftmaxLoss):
            return F.cross_entropy(x, call.inputs[1].long())
        if not (op.selects or op.pixelwise or call.parameters):  # a loss wants float32 under autocast
            call.inputs = [each.float() for each in call.inputs]
        return self.forms[call.identity](op, call)


def predictors(data, inputs, device):
    def contender(name):
        net = Eager(data.graph, data.weights, LAYOUTS[name], torch_device(device))
        tensors = {key: net.tensor(array) for key, array in inputs.items()}

        @torch.inference_mode()
        def call():
            values = net(tensors)
            return [values[data.graph.value(output)].cpu().numpy() for output in data.graph.outputs]

        return Contender(name, call, call())

    return [contender(name) for name in LAYOUTS]


def trainers(stage, weights, batches, device, every_way=False):
    """The answer of each is its first three losses, which shows that gradients and updates agree too.

    `every_way` adds `torch.compile` and, where the device has the instructions, bfloat16 autocast.
    """

    def contender(name, layout, precision=FLOAT32, compiled=False):
        net = Eager(stage.graph, weights, layout, torch_device(device))
        forward = torch.compile(net) if compiled else net
        trained = [net.parameters[key].requires_grad_() for key in stage.trained]
        settings = {"lr": stage.rate.at(0), "weight_decay": stage.update.decay, "fused": True}
        if isinstance(stage.update.rule, Adam):
            optimiser = torch.optim.Adam(trained, **settings)
        else:
            optimiser = torch.optim.SGD(trained, momentum=stage.momentum.at(0), **settings)
        stream = itertools.cycle([{key: net.tensor(array) for key, array in batch.items()} for batch in batches])

        def call():
            with torch.autocast(net.device.type, torch.bfloat16, enabled=precision == "mixed"):
                values = forward(next(stream))
            optimiser.zero_grad()
            sum(values[loss.objective].sum() * loss.weight for loss in stage.graph.losses).backward()
            optimiser.step()
            return sum(values[loss.reported].detach().sum() * loss.reported_weight for loss in stage.graph.losses).cpu()

        return Contender(name, call, [each.numpy() for each in (call(), call(), call())], precision=precision)

    found = [contender(*each) for each in LAYOUTS.items()]
    if every_way:
        try:
            found.append(contender("torch.compile", torch.channels_last, compiled=True))
        except torch._dynamo.exc.TorchDynamoException as error:
            print(f"torch.compile failed, and is left out: {error}", file=sys.stderr)
    if every_way and multiplies_bfloat16(str(torch_device(device))):
        found.append(contender("PyTorch channels-last", torch.channels_last, "mixed"))
    return found
