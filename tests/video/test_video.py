import contextlib
import json
import signal
import socket
import threading
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image, ImageSequence

from rewarm.tasks import video
from rewarm.tasks.detect import Detector
from tests.darknet.nets import write_net
from tests.video.clips import frame_times, marked, tone_span, write_clip


@pytest.fixture
def detect(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    definition, weights = write_net(tmp_path)
    return lambda *words: cli("detect", definition, *words, "--weights", weights, "--json", "--engine", "torch")


@pytest.mark.parametrize("out", ["out.mp4", "out.mkv", "out.webm", "out.mov"])
def test_a_variable_frame_rate_is_kept(detect, out):
    moments = [0, 10, 20, 30, 530, 1030, 1040]
    assert detect(write_clip("in.mkv", moments), "--out", out)[0] == 0
    assert frame_times(out) == pytest.approx(np.array(moments) / 1000, abs=1e-3)


@pytest.mark.parametrize(
    ("given", "codec", "out"),
    [
        ("in.mp4", "aac", "out.mp4"),
        ("in.ts", "aac", "out.mp4"),
        ("in.ts", "mp2", "out.mov"),
        ("in.mkv", "pcm_s16le", "out.mp4"),
        ("in.mp4", "aac", "out.webm"),
        ("in.mkv", "flac", "out.avi"),
    ],
)
def test_sound_is_kept_in_step_and_to_its_end(detect, given, codec, out):
    assert detect(write_clip(given, sound=codec), "--out", out)[0] == 0
    assert tone_span(out) == pytest.approx(tone_span(given), abs=0.03)
    assert len(frame_times(out)) == 10


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_frames_are_turned_and_mirrored_as_a_player_shows_them(tmp_path, turns, mirrored):
    def prepare(_, stream):
        stream.set_display_rotation(90 * turns, hflip=mirrored)
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    with contextlib.closing(video.Video(write_clip(str(tmp_path / "in.mp4"), [0], prepare=prepare))) as clip:
        [frame] = clip
    expected = np.rot90(marked(), turns)[:, :: -1 if mirrored else 1]
    assert np.abs(frame.image.pixels - expected.astype(int)).mean() < 2
    assert clip.pixel_aspect == Fraction(4, 3) ** (-1) ** turns


def test_pixel_aspect_is_kept_and_a_title_in_latin_1_does_no_harm(detect):
    def prepare(container, stream):
        container.metadata["title"], stream.codec_context.sample_aspect_ratio = "Rue_X", Fraction(16, 11)

    path = Path(write_clip("in.mp4", sound="aac", prepare=prepare))
    path.write_bytes(path.read_bytes().replace(b"Rue_X", b"Ru\xe9_X"))
    assert detect(path, "--out", "out.mp4")[0] == 0
    with av.open("out.mp4") as written:
        assert written.streams.video[0].sample_aspect_ratio == Fraction(16, 11)


def test_a_bad_packet_is_skipped_and_counted_and_the_others_keep_their_times(detect):
    with av.open(write_clip("in.mp4")) as container:
        start = [packet.pos for packet in container.demux(video=0)][4]
    with Path("in.mp4").open("r+b") as file:
        file.seek(start)
        file.write(b"\x7f\xff\xff\xff")
    status, _, err = detect("in.mp4", "--out", "out.mp4")
    assert status == 0 and "1 packet(s) were skipped, and 9 frames read" in err
    assert frame_times("out.mp4") == pytest.approx([number / 10 for number in range(10) if number != 4])


def test_a_recording_that_is_cut_short_is_searched_as_far_as_it_goes(detect):
    path = Path(write_clip("in.mkv", range(0, 6000, 100)))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    status, out, err = detect(path, "--out", "out.mp4")
    assert status == 0 and "is cut short" in err and 60 > len(json.loads(out)) == len(frame_times("out.mp4")) > 10


def test_an_unreadable_video_does_not_stop_the_others(detect):
    Path("bad.mp4").write_bytes(bytes(100))
    status, out, err = detect("bad.mp4", write_clip("in.mp4"), "--out", "drawn")
    assert status == 1 and "bad.mp4 cannot be read" in err
    assert len(json.loads(out)) == len(frame_times("drawn/in.mp4")) == 10


def test_ctrl_c_keeps_what_was_done(detect, monkeypatch):
    real, calls = Detector.boxes, []

    def boxes(*arguments):
        calls.append(None)
        if len(calls) == 7:
            raise KeyboardInterrupt
        return real(*arguments)

    monkeypatch.setattr(Detector, "boxes", boxes)
    status, out, err = detect(write_clip("in.mp4", range(0, 2000, 100), "aac"), "--out", "out.mp4")
    assert status == 130 and "holds the first 6 frame(s)" in err
    assert len(json.loads(out)) == len(frame_times("out.mp4")) == 6 and tone_span("out.mp4")[1] < 0.7


@pytest.fixture
def stalling(tmp_path):
    """The URL of a stream on loopback that sends ten seconds of video and then nothing."""
    content, over = write_clip(tmp_path / "live.ts", range(0, 10000, 100)).read_bytes(), threading.Event()

    def send():
        with server.accept()[0] as connection:
            connection.sendall(content)
            over.wait()

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=send, daemon=True).start()
        yield f"tcp://127.0.0.1:{server.getsockname()[1]}"
        over.set()


def test_a_stalled_stream_times_out_and_keeps_what_was_done(detect, stalling, monkeypatch):
    monkeypatch.setattr(video, "STALL_SECONDS", 2)
    status, out, err = detect(stalling, "--out", "out.mp4")
    assert status == 1 and "timed out" in err and len(json.loads(out)) == len(frame_times("out.mp4")) > 90


def test_ctrl_c_ends_the_wait_for_a_stalled_stream(detect, stalling, monkeypatch):
    real, calls = Detector.boxes, []

    def boxes(*arguments):
        calls.append(None)
        if len(calls) == 90:
            threading.Timer(0.5, signal.pthread_kill, (threading.main_thread().ident, signal.SIGINT)).start()
        return real(*arguments)

    monkeypatch.setattr(Detector, "boxes", boxes)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    status, _, err = detect(stalling, "--out", "out.mp4")
    signal.signal(signal.SIGINT, before)
    assert status == 0 and "timed out" not in err and len(frame_times("out.mp4")) >= 89


@pytest.mark.parametrize("suffix", [".gif", ".webp", ".png"])
def test_every_frame_of_an_animation_is_searched_and_keeps_its_time(detect, suffix):
    first, *others = (Image.fromarray(marked(level)) for level in (0, 60, 120))
    first.save(f"in{suffix}", save_all=True, append_images=others, duration=[50, 200, 70], loop=3)
    status, out, _ = detect(f"in{suffix}", "--out", "drawn")
    assert status == 0 and [each["frame"] for each in json.loads(out)] == [0, 1, 2]
    with Image.open(f"drawn/in{suffix}") as drawn:
        assert drawn.info["loop"] == 3
        assert [each.copy().info["duration"] for each in ImageSequence.Iterator(drawn)] == [50, 200, 70]
