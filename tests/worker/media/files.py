"""Media files, made on the spot."""

import base64
import io
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageDraw

RATE = 16_000


def recording(name):
    return (Path(__file__).parent / "recordings" / f"{name}.opus").read_bytes()


def samples(data, rate=RATE):
    resampler = av.AudioResampler("flt", "mono", rate)
    with av.open(io.BytesIO(data)) as container:
        frames = [
            part for f in [*container.decode(audio=0), None] for part in resampler.resample(f)
        ]
    return np.concatenate([frame.to_ndarray()[0] for frame in frames])


def audio_file(sound, kind="wav", codec="pcm_s16le", rate=RATE, layout="mono", given_rate=RATE):
    file = io.BytesIO()
    with av.open(file, "w", kind) as container:
        stream = container.add_stream(codec, rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(np.float32(sound)[None], "flt", "mono")
        frame.rate = given_rate
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def disc(colour, size=(160, 120), mode="RGB", paper="white"):
    picture = Image.new(mode, size, paper)
    ImageDraw.Draw(picture).circle((size[0] / 2, size[1] / 2), min(size) / 3, colour)
    return picture


def noise(width, height, seed=0):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (height, width, 3), "u1"))


def image_file(picture, kind="PNG", **options):
    picture.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def video_file(pictures, kind="mp4", codec="libx264", rate=4):
    file = io.BytesIO()
    with av.open(file, "w", kind) as container:
        stream = container.add_stream(codec, rate, options={"g": "20"})
        stream.width, stream.height = pictures[0].size
        for picture in [*pictures, None]:
            container.mux(stream.encode(picture and av.VideoFrame.from_image(picture)))
    return file.getvalue()


def encoded(data):
    return base64.b64encode(data).decode()


def data_url(data):
    return f"data:application/octet-stream;base64,{encoded(data)}"


def image_part(data, **options):
    url = data if isinstance(data, str) else data_url(data)
    return {"type": "image_url", "image_url": {"url": url, **options}}


def video_part(data):
    return {"type": "video_url", "video_url": {"url": data_url(data)}}


def audio_part(data):
    return {"type": "input_audio", "input_audio": {"data": encoded(data), "format": "wav"}}


def asking(*parts):
    content = [{"type": "text", "text": p} if isinstance(p, str) else p for p in parts]
    return [{"role": "user", "content": content}]


def tensor(given):
    return np.frombuffer(base64.b64decode(given["data"]), "<f4").reshape(given["shape"])
