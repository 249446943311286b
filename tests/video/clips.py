"""Small videos, written and read back with PyAV alone."""

from fractions import Fraction

import av
import numpy as np

MILLISECOND = Fraction(1, 1000)


def marked(level=0):
    """48 x 64, grey of the level given, with a white top left corner."""
    pixels = np.full((48, 64, 3), level, np.uint8)
    pixels[:16, :16] = 255
    return pixels


def write_clip(path, moments=range(0, 1000, 100), sound=None, prepare=lambda container, stream: None):
    """Frames at `moments` in milliseconds, and in the codec `sound` a tone that starts after half a second."""
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", rate=10, width=64, height=48, options={"g": "5", "bf": "0"})
        stream.codec_context.time_base = MILLISECOND
        audio = sound and container.add_stream(sound, rate=48000, layout="mono")
        prepare(container, stream)
        for number, moment in enumerate(moments):
            frame = av.VideoFrame.from_ndarray(marked(number * 4 % 200), format="rgb24")
            frame.pts, frame.time_base = moment, MILLISECOND
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if audio:
            tone = np.sin(np.arange(72000) / 10, dtype=np.float32) * (np.arange(72000) >= 24000) / 2
            frame = av.AudioFrame.from_ndarray(tone[None], "flt", "mono")
            frame.sample_rate, frame.pts = 48000, 0
            container.mux(audio.encode(frame) + audio.encode())
    return path


def frame_times(path):
    with av.open(path) as container:
        return [frame.time for frame in container.decode(video=0)]


def tone_span(path):
    """When the tone starts and ends, in seconds after the first frame."""
    with av.open(path) as container:
        frames = list(container.decode(audio=0))
    level = np.abs(np.concatenate([each.to_ndarray()[0] for each in frames]).astype(float))
    return frames[0].time - frame_times(path)[0] + np.flatnonzero(level > level.max() / 2)[[0, -1]] / frames[0].rate
