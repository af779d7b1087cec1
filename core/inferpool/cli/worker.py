"""`inferpool worker`."""

from importlib.util import find_spec
from typing import Annotated, Any, Literal

import typer

from inferpool import logs
from inferpool.cli import options
from inferpool.errors import StartupError
from inferpool.names import DEFAULT_DRAIN_SECONDS, WORKER_PORT


def _option(variable: str, text: str, **more: Any) -> Any:
    return typer.Option(envvar=f"INFERPOOL_{variable}", help=text, **more)


def require_model_libraries() -> None:
    if not (find_spec("onnxruntime") and find_spec("tokenizers")):
        raise StartupError("running a model needs the extra inferpool[cpu] or inferpool[gpu]")


def worker(
    model: Annotated[str, _option("MODEL", "hf://owner/repo, or a folder.", metavar="SOURCE")],
    name: Annotated[
        list[str] | None, _option("NAME", "A name to serve it under. Default: the source's.")
    ] = None,
    host: options.Host = options.LOOPBACK,
    port: options.Port = WORKER_PORT,
    keys: options.Keys = None,
    revision: Annotated[
        str | None, _option("REVISION", "A commit that overrides the source's revision.")
    ] = None,
    device: Annotated[Literal["cpu", "cuda"], _option("DEVICE", "Where the model runs.")] = "cpu",
    precision: Annotated[
        Literal["auto", "int8", "fp16", "bf16", "fp32"],
        _option("PRECISION", "Of the weights. auto is int8 on the CPU and 16 bits on CUDA."),
    ] = "auto",
    capability: Annotated[
        list[str] | None, _option("CAPABILITY", "One to offer. Default: all that the model has.")
    ] = None,
    adapter: Annotated[
        list[str] | None, _option("ADAPTER", "A LoRA adapter.", metavar="NAME=SOURCE")
    ] = None,
    defaults: Annotated[str, _option("DEFAULTS", "A pool's spec.defaults.", metavar="JSON")] = "{}",
    speech_to_text: Annotated[
        str | None, _option("SPEECH_TO_TEXT", "Lets a chat model hear.", metavar="SOURCE")
    ] = None,
    text_to_speech: Annotated[
        str | None, _option("TEXT_TO_SPEECH", "Lets a chat model speak.", metavar="SOURCE")
    ] = None,
    allowed_media_host: Annotated[
        list[str] | None, _option("ALLOWED_MEDIA_HOST", "One that media may be fetched from.")
    ] = None,
    max_concurrency: Annotated[
        int | None, _option("MAX_CONCURRENCY", "Requests run at once. Default: by model.", min=1)
    ] = None,
    max_queue: Annotated[
        int, _option("MAX_QUEUE", "Requests that may wait. Further ones get 429.", min=0)
    ] = 256,
    max_context: Annotated[
        int | None, _option("MAX_CONTEXT", "Tokens in a sequence. Default: what fits.", min=2)
    ] = None,
    kv_cache_mib: Annotated[
        int | None, _option("KV_CACHE_MIB", "Memory for KV. Default: from what is free.", min=1)
    ] = None,
    threads: Annotated[
        int | None, _option("THREADS", "For the model. Default: the container's CPUs.", min=1)
    ] = None,
    max_beams: Annotated[int, _option("MAX_BEAMS", "The widest beam search.", min=1)] = 16,
    max_sessions: Annotated[int, _option("MAX_SESSIONS", "Stored conversations.", min=1)] = 256,
    max_tensor_mib: Annotated[
        int, _option("MAX_TENSOR_MIB", "Logits that one request may ask back.", min=0)
    ] = 64,
    request_timeout: Annotated[
        float | None, _option("REQUEST_TIMEOUT", "The default and longest `timeout`.", min=0.001)
    ] = None,
    fim_markers: Annotated[
        str | None,
        _option("FIM_MARKERS", "Fill-in-the-middle tokens.", metavar="PREFIX,SUFFIX,MIDDLE"),
    ] = None,
    fim_suffix_first: Annotated[
        bool, _option("FIM_SUFFIX_FIRST", "Put the suffix before the prefix.")
    ] = False,
    detect_loops: Annotated[
        bool, _option("DETECT_LOOPS", "End answers that repeat themselves.")
    ] = False,
    damp_tool_loops: Annotated[
        bool, _option("DAMP_TOOL_LOOPS", "Discourage repeating the same tool call.")
    ] = True,
    speculate: Annotated[
        bool, _option("SPECULATE", "Guess tokens from earlier text, and verify them.")
    ] = True,
    shared_draft_mib: Annotated[
        int, _option("SHARED_DRAFT_MIB", "Finished requests kept for guessing.", min=0)
    ] = 0,
    drain_seconds: options.DrainSeconds = DEFAULT_DRAIN_SECONDS,
    otlp_endpoint: options.OtlpEndpoint = None,
    log_level: options.Level = logs.LogLevel.INFO,
    log_format: options.Format = logs.LogFormat.AUTO,
) -> None:
    """Run one model behind the OpenAI API.

    It listens at once, and /ready is 200 when the model is loaded and warm.

    \b
      inferpool worker --model hf://HuggingFaceTB/SmolLM2-135M-Instruct --name chat
    """
    flags = dict(locals())
    logs.configure(flags.pop("log_level"), flags.pop("log_format"))
    require_model_libraries()
    from inferpool_worker.main import run

    run(flags)
