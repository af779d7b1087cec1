"""`inferpool worker`, but it ignores unknown fields: vllm-router adds some to every request."""

import runpy
import sys

from inferpool_worker.schema import Body

Body.model_config["extra"] = "ignore"
sys.argv.insert(1, "worker")
runpy.run_module("inferpool", run_name="__main__")
