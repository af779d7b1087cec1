"""Whatever happens to a file, it is read or refused. And a text worker loads no decoder."""

import random
import subprocess
import sys
from contextlib import suppress

import pytest
from PIL import Image

from inferpool.errors import ApiError
from inferpool_worker.media.audio import samples_of
from inferpool_worker.media.images import picture_of, size_of
from inferpool_worker.media.video import frames_of, sampling_of
from tests.worker.media.files import audio_file, disc, image_file, recording, samples, video_file

SOUND, PICTURE = samples(recording("question"))[:4000], disc("red", (32, 32))
EXIF = Image.Exif()
EXIF[0x0112] = 6


def look(file):
    assert size_of(file, "") == picture_of(file, "").size


def listen(file):
    assert list(samples_of(file, 16_000, ""))


def watch(file):
    assert frames_of(file, sampling_of(file, ""), 8, "")


FILES = {
    **{kind: (look, image_file(PICTURE, kind, exif=EXIF)) for kind in ("PNG", "JPEG", "WEBP")},
    "GIF": (look, image_file(PICTURE, "GIF")),
    "WAV": (listen, audio_file(SOUND[:200])),
    "MP3": (listen, audio_file(SOUND, "mp3", "libmp3lame")),
    "M4A": (listen, audio_file(SOUND, "ipod", "aac")),
    "Opus": (listen, audio_file(SOUND, "webm", "libopus")),
    "MP4": (watch, video_file([PICTURE] * 6)),
    "WebM": (watch, video_file([PICTURE] * 6, "webm", "libvpx")),
}


@pytest.mark.parametrize("kind", FILES)
def test_a_damaged_file_is_read_or_refused(kind):
    (read, file), chance = FILES[kind], random.Random(0)
    read(file)
    for _ in range(100):
        damaged = bytearray(file)
        for _ in range(chance.randint(1, 4)):
            damaged[chance.randrange(len(file))] = chance.randrange(256)
        with suppress(ApiError):
            read(bytes(damaged[: chance.choice([None, None, chance.randrange(len(file))])]))


def test_a_title_in_latin_1_does_no_harm():
    file = audio_file(SOUND)
    assert b"ISFT" in file
    listen(file.replace(b"ISFT", b"INAM").replace(b"Lavf", b"Caf\xe9"))


def test_the_worker_starts_without_the_media_libraries():
    check = "import sys, inferpool_worker.main; assert not {'av', 'PIL'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
