import io
import json
import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import rewarm
from rewarm.files.images import DecodedImage, encode_image, open_image
from rewarm.formats.torch7.objects import module
from rewarm.server import guard
from tests.darknet.test_detect import spot_detector, spotted
from tests.server.conftest import Client
from tests.torch7.building import convolution, linear, saved, scene, sequence, smoother, view

FORM = "multipart/form-data; boundary=cut"


def png(pixels):
    return encode_image(DecodedImage(pixels), ".png")


def form(content=None, filename="a.png", **fields):
    parts = [(f'name="{name}"', str(value).encode()) for name, value in fields.items()]
    parts += [(f'name="file"; filename="{filename}"', content)] if content is not None else []
    framed = (
        f"--cut\r\nContent-Disposition: form-data; {head}\r\n\r\n".encode() + body + b"\r\n" for head, body in parts
    )
    return b"".join(framed) + b"--cut--\r\n"


SPOT = png(spotted(48, 64, (40, 12)))


@pytest.fixture
def detector(tmp_path):
    return rewarm.load(*spot_detector(tmp_path))


def test_many_clients_get_the_answers_of_single_calls(serve, detector):
    client, images = serve(detector), [png(spotted(48, 64, (8 + 3 * at, 4 + 2 * at))) for at in range(16)]
    with detector.on("cpu", "torch") as net:
        expected = [[[each.label, each.score, list(each.box)] for each in net.detect(image)] for image in images]

    def ask(at):
        # curl's --data-binary calls the body a form.
        kind = (FORM, "image/png", "application/x-www-form-urlencoded")[at % 3]
        found = json.loads(
            client.ask("/detect", form(images[at]) if kind == FORM else images[at], content_type=kind)[2]
        )
        return [[each["label"], each["score"], each["box"]] for each in found["detections"]]

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(ask, [*range(16)] * 4)) == expected * 4 and all(expected)
    for path, body, kind in (("/detect?threshold=1", SPOT, ""), ("/detect", form(SPOT, threshold=1), FORM)):
        assert json.loads(client.ask(path, body, content_type=kind)[2]) == {"width": 64, "height": 48, "detections": []}


def test_the_routes_are_those_that_the_model_can_serve(serve, detector):
    client = serve(detector, name="<b>net</b>")
    assert set(json.loads(client.ask("/openapi.json")[2])["paths"]) == {"/detect", "/predict", "/health", "/model"}
    status, _, body = client.ask("/upscale", SPOT)
    assert status == 404 and b"Use /detect or /predict" in body
    docs = client.ask("/docs")[2].decode()
    assert "threshold" in docs and "<b>" not in docs and client.ask("/health")[0] == 200


def test_classifying_and_predicting(serve, tmp_path):
    network = sequence(convolution(3, 2), view(72), linear(72, 3), module("nn.SoftMax"))
    model = rewarm.load(saved(tmp_path / "net.t7", network), labels=["a", "b\udce9", "c"])
    client, image = serve(model, max_pixels=5000), scene(8, 8)
    x = image.transpose(2, 0, 1)[None] / np.float32(255)
    with model.on("cpu", "torch") as net:
        classes, scores = net.classify(image, 3), net.predict(x)["output"]
    assert json.loads(client.ask("/classify?top=3", png(image))[2]) == {"classes": [vars(each) for each in classes]}
    np.testing.assert_allclose(json.loads(client.ask("/predict", png(image))[2])["output"], scores, 1e-5)
    np.save(single := io.BytesIO(), x)
    np.savez(named := io.BytesIO(), data=x)
    for file in (single, named):
        answer = client.ask("/predict?format=npz", file.getvalue())[2]
        np.testing.assert_array_equal(np.load(io.BytesIO(answer))["output"], scores)
    np.savez_compressed(packed := io.BytesIO(), data=np.zeros((200, 3, 8, 8), np.float32))
    assert client.ask("/predict", packed.getvalue())[0] == 413
    status, _, body = client.ask("/predict", single.getvalue()[:-9])
    assert status == 400 and body.startswith(b'{"detail":"The upload is not a readable .npy')


@pytest.fixture
def models(tmp_path):
    for depth, name in enumerate(("scale2.0x", "noise1", "noise1_scale2.0x"), 1):
        saved(tmp_path / f"{name}_model.t7", smoother(scale=1 + ("scale" in name), depth=depth))
    return tmp_path


def test_upscaling_gives_the_image_of_the_python_call(serve, models):
    client, image = serve(models), scene(40, 50, 4)
    with rewarm.Upscaler(models, device="cpu", engine="torch") as upscaler:
        for path, fields, asked in (
            ("/upscale", {}, {}),
            ("/upscale", {"scale": 3, "noise": 1}, {"scale": 3, "noise": 1}),
            ("/api", {"scale": 1, "noise": 1, "style": "art", "url": ""}, {"scale": 1.6, "noise": 1}),
            ("/api", {"scale": 2, "tta_level": 2}, {"tta": 2}),
            ("/api", {"noise": 1}, {"scale": 1, "noise": 1}),
        ):
            status, headers, body = client.ask(path, form(png(image), **fields), content_type=FORM)
            assert (status, headers["content-type"]) == (200, "image/png")
            np.testing.assert_array_equal(open_image(body).pixels, upscaler.upscale(image, **asked))
    headers = client.ask("/api", form(SPOT, "../ü;.jpg", scale=2, download="yes"), content_type=FORM)[1]
    assert headers["content-disposition"] == "attachment; filename*=UTF-8''%C3%BC%3B_waifu2x_art_scale_tta_1.png"

    first, *others = (Image.fromarray(scene(10, 10, seed=seed)) for seed in range(3))
    first.save(clip := io.BytesIO(), "GIF", save_all=True, append_images=others)
    with Image.open(io.BytesIO(client.ask("/upscale", clip.getvalue())[2])) as result:
        assert (result.format, result.size, result.n_frames) == ("GIF", (20, 20), 3)


def test_bad_requests_are_refused_clearly_and_the_service_goes_on(serve, models):
    client, url = serve(models, max_pixels=20_000, max_body=50_000), "http://127.0.0.1/a.png"
    Image.new("1", (8, 8)).save(
        pages := io.BytesIO(), "TIFF", save_all=True, append_images=[Image.new("1", (300, 300))]
    )
    for path, body, headers, status, cause in (
        ("/upscale", pages.getvalue(), {}, 413, "90,000 pixels"),
        ("/upscale", b"", {}, 400, "holds no image"),
        ("/upscale", b"#EXTM3U\n", {}, 400, "not a readable image"),
        ("/upscale", png(scene(40, 50))[:-400], {}, 400, "The upload cannot be decoded"),
        ("/upscale", b"--cut\r\nbroken", {"content_type": FORM}, 400, ""),
        ("/upscale?scale=nan", SPOT, {}, 400, "scale: "),
        ("/upscale?scael=2", SPOT, {}, 400, "The fields are scale"),
        ("/upscale?noise=3", SPOT, {}, 400, "has no noise3"),
        ("/api", form(url=url), {"content_type": FORM}, 400, "fetches no URL"),
        ("/api", f"url={url}", {"content_type": "application/x-www-form-urlencoded"}, 400, "fetches no URL"),
        ("/upscale", bytes(300_000), {}, 413, "over 50,000 bytes"),
        ("/upscale", iter([bytes(30_000)] * 2), {}, 413, "over 50,000 bytes"),
        ("/upscale", png(np.zeros((2000, 2000, 1), np.uint8)), {}, 413, "4,000,000 pixels"),
        ("/upscale?scale=2.1", SPOT, {}, 413, "49,152 pixels"),
        ("/upscale?width=2000000000", SPOT, {}, 413, "pixels"),
        ("/upscale", SPOT, {"host": "other.example"}, 403, "--allow-host"),
        ("/upscale", SPOT, {"origin": "http://other.example"}, 403, "Origin"),
        ("/upscale", SPOT, {"origin": "http://127.0.0.1:1"}, 403, "Origin"),
        ("/upscale", SPOT, {"origin": "null"}, 403, "Origin"),
    ):
        found, _, answer = client.ask(path, body, **headers)
        assert found == status and cause in json.loads(answer)["detail"], (path, answer)
    assert client.ask("/upscale", SPOT, origin=f"http://127.0.0.1:{client.port}")[0] == 200


def test_a_token_guards_all_but_the_page_and_the_health_route(serve, detector):
    client = serve(detector, token="sesame", hosts=("models.example",))
    statuses = [client.ask("/detect", SPOT, authorization=each)[0] for each in ("", "Bearer é", "Bearer sesame")]
    assert statuses == [401, 401, 200]
    assert [client.ask(each, host="models.example:80")[0] for each in ("/", "/health", "/model")] == [200, 200, 401]


def test_a_full_queue_is_refused_and_empties_again(serve, detector, monkeypatch):
    client, entered, release = serve(detector, max_queue=2), threading.Barrier(3), threading.Event()
    with monkeypatch.context() as patch, ThreadPoolExecutor(2) as pool:
        patch.setattr(client.service, "detect", lambda *_, **__: [entered.wait(30), release.wait(30)])
        held = [pool.submit(client.ask, "/detect", SPOT) for _ in range(2)]
        entered.wait(30)
        (status, headers, _), health = client.ask("/detect", SPOT), client.ask("/health")[0]
        release.set()
    assert (status, headers["retry-after"], health) == (503, "1", 200)
    assert [each.result()[0] for each in held] == [200, 200]

    monkeypatch.setattr(guard, "UPLOAD_SECONDS", 0.1)
    assert [client.ask("/detect", b"", content_length="9")[0] for _ in range(3)] == [408] * 3
    monkeypatch.undo()
    assert client.ask("/detect", SPOT)[0] == 200


@pytest.mark.skipif(sys.platform == "win32", reason="it has no SIGTERM to catch")
def test_the_command_listens_on_loopback_and_finishes_its_requests_on_sigterm(tmp_path, cli):
    definition, weights = spot_detector(tmp_path)
    words = ["serve", definition, "--weights", weights, "--engine", "onnxruntime", "--port"]
    process = subprocess.Popen([sys.executable, "-m", "rewarm", *words, "0"], stdout=subprocess.PIPE, text=True)
    try:
        client = Client(int(re.search(r"http://127\.0\.0\.1:(\d+)", process.stdout.readline())[1]))
        assert "Cannot listen" in cli(*words, client.port)[2]
        with client.connect() as connection:
            connection.request("POST", "/detect", SPOT[:20], {"Content-Length": str(len(SPOT))})
            assert client.ask("/health")[0] == 200
            process.send_signal(signal.SIGTERM)
            with pytest.raises(ConnectionError):
                while True:
                    client.ask("/health")
            connection.send(SPOT[20:])
            assert len(json.load(connection.getresponse())["detections"]) == 1
        assert process.wait(60) == 0
    finally:
        process.kill()
        process.communicate()
