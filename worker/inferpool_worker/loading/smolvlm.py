"""A SmolVLM or Idefics3 checkpoint in safetensors."""

import asyncio
import dataclasses
import functools

import numpy as np

from inferpool import capabilities
from inferpool_worker.loading.graphs import built_session, precision_of
from inferpool_worker.loading.llama import load_decoder
from inferpool_worker.models import smolvlm
from inferpool_worker.models.files import ModelFiles, unsupported
from inferpool_worker.models.llama import LlamaConfig
from inferpool_worker.served import Served
from inferpool_worker.settings import Settings


def recognises(files: ModelFiles) -> bool:
    return files.json("config.json").get("model_type") in ("idefics3", "smolvlm")


def load(files: ModelFiles, settings: Settings, loop: asyncio.AbstractEventLoop) -> Served:
    from inferpool_worker.encoders.eyes import Eyes  # imports Pillow and PyAV
    from inferpool_worker.media.tiling import Tiling

    if settings.adapter:
        raise unsupported("adapters are not supported on a vision model")
    config = files.json("config.json")
    vision, images = smolvlm.vision_config(config), files.json("preprocessor_config.json")
    images = images or files.json("processor_config.json")["image_processor"]
    if images["max_image_size"]["longest_edge"] != vision["image_size"]:
        raise unsupported("the processor's max_image_size must be the encoder's image_size")
    patches = (vision["image_size"] // vision["patch_size"]) ** 2
    tiling = Tiling(
        side=vision["image_size"],
        longest=images["size"]["longest_edge"],
        splits=images.get("do_image_splitting", True),
        tile_tokens=patches // vision["scale_factor"] ** 2,
        resample=images["resample"],
    )
    mean, spread = (np.array(images[key], np.float32) for key in ("image_mean", "image_std"))
    scale, shift = images["rescale_factor"] / spread, mean / spread
    build = functools.partial(smolvlm.build_vision, vision)
    session = built_session(files, settings, "vision", precision_of(settings), build)
    eyes = Eyes(session, tiling, lambda pixels: pixels * scale - shift, patches, loop)
    text = {"num_attention_heads": 32} | config["text_config"] | {"architectures": None}
    text["tie_word_embeddings"] = config.get("tie_word_embeddings")
    decoder = LlamaConfig(text, takes_pictures=True)
    served = load_decoder(files, settings, loop, decoder, smolvlm.TextHalf)
    offered = served.capabilities | {capabilities.IMAGE_INPUT, capabilities.VIDEO_INPUT}
    assert served.text is not None
    model = dataclasses.replace(served.text, takes_pictures=True)
    return dataclasses.replace(served, capabilities=offered, text=model, eyes=eyes)
