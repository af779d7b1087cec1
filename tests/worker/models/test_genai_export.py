"""An export made by onnxruntime-genai's own builder."""

import subprocess
import sys

from tests.worker.tiny import prompt_of, tiny_model, tiny_worker, together


def test_an_export_matches_transformers_in_ragged_batches(tmp_path):
    source, export = tmp_path / "source", tmp_path / "export"
    reference = tiny_model(source, bos_token_id=0)
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-p", "fp32", "-e", "cpu"]
    options = ["-i", source, "-o", export, "-c", tmp_path, "--extra_options", "hf_token=false"]
    built = subprocess.run([*builder, *options], capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    with tiny_worker(export) as worker:
        assert worker.error(reference, prompt_of(200), whole_prompt=True) < 1e-3
        prompts = [prompt_of(length, length % 2) for length in (1, 7, 40, 41, 300)]
        for _ in range(2):  # the second time from the prefix cache
            assert max(together(lambda p: worker.error(reference, p, 20), prompts)) < 1e-3
