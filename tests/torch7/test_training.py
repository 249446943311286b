import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional

import rewarm
from rewarm.compute.steps import step_of
from rewarm.formats import torch7
from rewarm.formats.request import Request
from rewarm.formats.torch7 import architectures
from rewarm.formats.torch7.losses import Criterion
from rewarm.formats.torch7.objects import module
from rewarm.formats.torch7.tree import Module
from rewarm.model.builder import GraphBuilder
from rewarm.model.fillers import PatternFiller
from rewarm.model.job import Job, Spec, gradient_name, prediction_job
from rewarm.model.ops.pointwise import Variable
from tests.torch7.building import (
    convolution,
    image_folder,
    linear,
    numbers,
    saved,
    scene,
    sequence,
    smoother,
    view,
    with_random_weights,
)

ON_CPU = {"device": "cpu", "engine": "torch"}
SMALL = {"crop_size": 24, "patches": 16, "batch_size": 8, "inner_epoch": 1, "validation_crops": 16}


def gradient_job(graph):
    return Job("gradients", graph, {name: Spec(shape) for name, shape in graph.inputs.items()}, {}, graph.trainable())


def loss_and_gradients(graph, weights, feed):
    job = gradient_job(graph)
    state = {name: torch.zeros(spec.shape) for name, spec in job.state().items()}
    state |= {key: torch.tensor(weights[key]) for key in graph.parameters}
    feed = {**feed, "$counters": np.zeros(3, np.int32), "$weighing": np.float32([0, 1, 0])}
    step_of(job, torch.device("cpu"))(state, {name: torch.tensor(array) for name, array in feed.items()})
    return state["$losses"][0].item(), {key: state[gradient_name(key)].numpy() for key in job.trained}


def criterion_on(name, outputs, target, patterns=None):
    builder, weights = GraphBuilder(), {str(number): output for number, output in enumerate(outputs)}
    values = [builder.apply(key, Variable(output.shape), parameters=[key]) for key, output in weights.items()]
    builder.losses += Criterion(builder, builder.input("target", target.shape)).losses(name, values)
    loss, gradients = loss_and_gradients(builder.finish(()), weights | {"loss/patterns1": patterns}, {"target": target})
    return loss, list(gradients.values())


@pytest.mark.parametrize("name", ["huber", "mse", "l1", "lbp"])
def test_recorded_losses(corpus, name):
    given, expected = (np.load(corpus / "torch7/loss_waifu2x" / f"{part}.npz") for part in ("inputs", "expected"))
    output, target, patterns = (given[key] for key in ("data", "target", "lbp_filter"))
    loss, [gradient] = criterion_on(name, [output], target, patterns)
    assert loss == pytest.approx(expected[f"{name}_loss"].item(), rel=1e-5)
    np.testing.assert_allclose(gradient.ravel(), expected[f"{name}_grad"].ravel(), rtol=1e-4, atol=1e-6)


def test_losses_have_the_stated_gradients():
    output, target = numbers(2, 3, 5, 5, low=-0.3) * 1.2, numbers(2, 3, 5, 5, seed=1, low=0)
    error, luma = output.clip(0, 1) - target, 3 * np.float32([0.29891, 0.58661, 0.11448])[:, None, None]
    patterns = PatternFiller().fill((128, 3, 3, 3), None)
    responses = functional.conv2d(torch.tensor(error), torch.tensor(patterns))
    stated = {
        "huber": (error * luma).clip(-0.1, 0.1),
        "mse": error,
        "l1": np.sign(output - target),
        "lbp": 128 * functional.conv_transpose2d(responses.clamp(-0.1, 0.1), torch.tensor(patterns)).numpy(),
    }
    for name, gradient in stated.items():
        single, _ = criterion_on(name, [output], target, patterns)
        loss, gradients = criterion_on(f"aux_{name}", [output, output], target, patterns)
        assert loss == pytest.approx(single)
        np.testing.assert_allclose(
            gradients, [gradient / output.size] * 2, rtol=1e-4, atol=1e-4 * np.abs(gradients).max()
        )


def test_binary_cross_entropy():
    output, target = numbers(2, 1, 4, 4, low=0), numbers(2, 1, 4, 4, seed=1, low=0)
    expected = functional.binary_cross_entropy(torch.tensor(output), torch.tensor(target)).item()
    assert criterion_on("bce", [output], target)[0] == pytest.approx(expected, rel=1e-5)


# Adam's first steps are the rate times each gradient's sign, which rounding decides for the smallest. Four steps move
# cunet's output by up to 0.16, and adding 5e-7 or -5e-7 to one bias moves the largest error between 0.0014 and 0.0034.
# That is why single pixels get `drift`, while the mean error is held to an eighth of it.
@pytest.mark.parametrize(("name", "drift"), [("train_cunet_resume", 5e-3), ("train_upconv_7_resume", 1e-3)])
def test_recorded_training(corpus, tmp_path, name, drift):
    folder = corpus / "torch7" / name
    case, expected = json.loads((folder / "case.json").read_text()), np.load(folder / "expected.npz")
    arrays, path = dict(np.load(folder / "inputs.npz")), folder / case["model"]
    model = torch7.read(Request(path, purpose="resume", arrays={key: each.shape for key, each in arrays.items()}))
    _, gradients = loss_and_gradients(model.recipe.stages[0].graph, model.weights, arrays)
    norms = [np.linalg.norm(gradient) for gradient in gradients.values()]
    # One LeakyReLU at the bottom of cunet's second U gets 2e-6, which is within rounding of its kink. Giving it the
    # other slope takes the error of that U's first weight and bias from 0.44 % to under 0.1 %.
    assert np.median(np.abs(norms / expected["grad_norms"] - 1)) < 1e-4
    np.testing.assert_allclose(norms, expected["grad_norms"], rtol=5e-3, atol=1e-5 * max(norms))
    assert np.isclose(norms, expected["grad_norms"], rtol=1e-3).sum() >= len(norms) - 2
    first = expected["grad_first_weight"].ravel()
    np.testing.assert_allclose(next(iter(gradients.values())).ravel(), first, atol=1e-3 * np.abs(first).max())

    run = rewarm.train(path, data=arrays, steps=case["options"]["steps"], out=tmp_path / "run", **ON_CPU)
    np.testing.assert_allclose(run.losses, expected["losses"], rtol=2e-3)
    with run.model.on(**ON_CPU) as net:
        errors = np.abs(net.predict(arrays["data"])["output"] - expected["output_after"])
    assert errors.max() < drift and errors.mean() < drift / 8


def test_a_cunet_is_the_same_programs_whatever_classes_saved_it(tmp_path):
    def digests(definition, purpose):
        arrays = {"data": (2, 3, 88, 88), "target": (2, 3, 32, 32)}
        model = torch7.read(Request(Path(definition), purpose=purpose, arrays=arrays))
        [stage] = model.recipe.stages
        jobs = (
            gradient_job(stage.graph),
            Job("update", stage.graph, trained=stage.trained, update=stage.update),
            prediction_job(stage.tests[0].graph, {name: Spec(shape) for name, shape in arrays.items()}),
            prediction_job(model.graph, {"data": Spec((1, 3, 256, 256))}),
        )
        return [job.digest for job in jobs]

    network = with_random_weights(architectures.built_in("cunet", 3))
    plain = saved(tmp_path / "nn.t7", network)
    for each in Module(network, "").walk():
        if "Convolution" in each.kind or each.kind == "ReLU":
            each.instance.name = f"cudnn.{each.kind}"
        if each.kind == "SpatialConvolution":
            weight = each.get("weight")
            each.instance.fields["weight"] = weight.of(weight.array.reshape(weight.shape[0], -1, *[each.get("kW")] * 2))
    fresh = digests("waifu2x:cunet", "fine-tune")
    assert digests(plain, "resume") == fresh == digests(saved(tmp_path / "cudnn.t7", network), "resume")
    assert len(set(fresh)) == 4


def test_training_on_a_folder_raises_psnr_and_resumes_exactly(tmp_path):
    network, folder = saved(tmp_path / "net.t7", smoother(scale=2)), image_folder(tmp_path / "images", 4)
    settings = SMALL | {"method": "noise_scale", "learning_rate": 0.002}
    given = {"data": folder, "settings": settings, **ON_CPU}
    before = rewarm.evaluate(network, **given)
    whole = rewarm.train(network, steps=30, out=tmp_path / "whole", **given)
    assert whole.metrics["psnr"] > before["psnr"] + 1
    assert whole.metrics["psnr"] == pytest.approx(-10 * np.log10(whole.metrics["mse"]))

    first = rewarm.train(network, steps=8, out=tmp_path / "parts", **given)
    rest = rewarm.train(resume=tmp_path / "parts", steps=22, **ON_CPU)
    np.testing.assert_array_equal([*first.losses, *rest.losses], whole.losses)

    whole.model.save(tmp_path / "trained.t7")
    with whole.model.on(**ON_CPU) as trained, rewarm.load(tmp_path / "trained.t7").on(**ON_CPU) as reloaded:
        np.testing.assert_array_equal(reloaded.upscale(scene(20, 20)), trained.upscale(scene(20, 20)))


def test_a_classifier_learns_from_arrays(tmp_path):
    root = sequence(
        convolution(1, 2), view(8), module("nn.Dropout", p=0.1, v2=True), linear(8, 2), module("nn.SoftMax")
    )
    x = numbers(16, 1, 4, 4)
    arrays = {"data": x, "target": (x.sum((1, 2, 3)) > 0).astype(int)}
    given = {"data": arrays, "settings": {"learning_rate": 0.05}, **ON_CPU}
    assert (
        rewarm.train(saved(tmp_path / "net.t7", root), steps=60, out=tmp_path / "run", **given).metrics["accuracy"] == 1
    )


def test_defaults_follow_the_network_and_its_name(tmp_path):
    folder = image_folder(tmp_path / "images", 3, side=160)

    def stage(definition, **settings):
        return torch7.read(
            Request(Path(definition), purpose="fine-tune", data=folder, settings=settings)
        ).recipe.stages[0]

    shapes = {name: stage(f"waifu2x:{name}").graph.inputs["data"][2] for name in ("cunet", "upcunet", "upconv_7")}
    assert shapes == {"cunet": 88, "upcunet": 52, "upconv_7": 24}
    [source] = stage(saved(tmp_path / "noise3_scale2.0x_model.t7", smoother())).sources
    assert (source.degradation.noise_level, source.degradation.scale, source.small_input) == (3, 2, False)

    whole, later = stage("waifu2x:vgg_7", epoch=5), stage("waifu2x:vgg_7", epoch=5, resume_epoch=3)
    assert (whole.steps, later.steps) == (5 * 4 * 8, 3 * 4 * 8)
    assert later.rate.at(0) == whole.rate.at(64) == pytest.approx(0.00025 / (1 + 64 * 16 * 3e-7), rel=1e-9)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"crop_size": 90}, "The next that it takes is 92"),
        ({"crop_size": 400}, "Training needs two"),
        ({"loss": "ssim"}, "one of huber"),
        ({"nr_rate": 2}, "from 0 to 1"),
        ({"batch_size": "many"}, "positive whole number"),
        ({"downsampling_filters": "Best"}, "Choose among Point"),
        ({"colour": "y"}, "no setting 'colour'"),
    ],
)
def test_bad_settings_are_refused(tmp_path, settings, cause):
    request = Request(Path("waifu2x:cunet"), purpose="fine-tune", data=image_folder(tmp_path / "images", 2))
    with pytest.raises(rewarm.RewarmError, match=cause):
        torch7.read(replace(request, settings=settings))
