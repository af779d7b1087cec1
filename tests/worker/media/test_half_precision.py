"""The fp16 graphs that CUDA runs, held against the fp32 ones on the CPU."""

from functools import partial

import numpy as np
import onnxruntime as ort
import pytest
import transformers

from inferpool_worker.arrays import as_tokens
from inferpool_worker.engine.runner import Row
from inferpool_worker.engine.source_runner import SourceRunner
from inferpool_worker.media.attached import Source
from inferpool_worker.models import bert, smolvlm
from inferpool_worker.models.checkpoint import Checkpoint
from inferpool_worker.models.graph import GRAPH_FILE, Graph
from inferpool_worker.models.layers import ACTIVATION_TYPES, Layers
from inferpool_worker.models.whisper_m2m100 import M2M100, Whisper
from tests.worker.media.models import SEQ2SEQ_SIZES, SIZES, save_random, tiny_vision_config

CHANCE = np.random.default_rng(0)


def session(folder, build, precision):
    build(Layers(graph := Graph(folder), precision), Checkpoint([folder / "model.safetensors"]))
    graph.save()
    try:
        return ort.InferenceSession(folder / GRAPH_FILE, providers=["CPUExecutionProvider"])
    finally:
        (folder / "weights.bin").unlink()  # it is mapped, so the next graph must not overwrite it


def assert_alike(run):
    half, full = run("fp16"), run("fp32")
    assert half.dtype == np.float32
    assert np.abs(half - full).max() < 0.02 * np.abs(full).max()


@pytest.mark.parametrize("scores", [False, True])
def test_bert(tmp_path, scores):
    config = transformers.BertConfig(**SIZES, vocab_size=50, num_labels=1)
    save_random(transformers.BertForSequenceClassification, config, tmp_path)
    ids = CHANCE.integers(0, 50, (3, 12))
    mask = np.int64(np.arange(12) < [[12], [5], [1]])
    feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids % 2}
    build = partial(bert.build, config.to_dict(), scores)
    assert_alike(lambda precision: session(tmp_path, build, precision).run(None, feeds)[0])


def test_vision(tmp_path):
    config = tiny_vision_config()
    save_random(transformers.Idefics3ForConditionalGeneration, config, tmp_path)
    feeds = {"pixels": CHANCE.random((2, 64, 64, 3), np.float32)}
    build = partial(smolvlm.build_vision, smolvlm.vision_config(config.to_dict()))
    assert_alike(lambda precision: session(tmp_path, build, precision).run(None, feeds)[0])


@pytest.mark.parametrize(
    ("family", "data", "length"),
    [(M2M100, np.arange(4, 11), 7), (Whisper, CHANCE.random((80, 3000), np.float32), 1500)],
)
def test_encoder_decoders(tmp_path, family, data, length):
    model_class = getattr(transformers, f"{family.__name__}ForConditionalGeneration")
    config = model_class.config_class(**SEQ2SEQ_SIZES, vocab_size=52_000)
    save_random(model_class, config, tmp_path, spread=0.1)
    model, source = family(config.to_dict()), Source(data, length)

    def run(precision):
        builds = model.build_encoder, model.build_decoder
        sessions = [session(tmp_path, build, precision) for build in builds]
        dtype = ACTIVATION_TYPES[precision]
        runner = SourceRunner(*sessions, model.shape, source, 1500, 1, 1, "cpu", dtype)
        runner.run([Row(0, [0], 0, as_tokens([2, 5, 6]), 1, media=source)])
        return runner.run([Row(0, [0], 3, as_tokens([7]), 1, media=source)])

    assert_alike(run)
