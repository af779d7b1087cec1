# Three images: `control` (operator and router), `worker-cpu` and `worker-gpu`. See `make images`.
# Dependencies come before the code, so that a change to the code rebuilds only the last layers.

FROM python:3.12-slim AS wheel
WORKDIR /source
COPY . .
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /wheel .

FROM python:3.12-slim AS base
# The root filesystem is read-only, so whatever is not compiled now is compiled at every start.
RUN python -m compileall -q -j 0 -x '/(site-packages|test)/' /usr/local/lib/python3.12
ENV UV_COMPILE_BYTECODE=1 UV_SYSTEM_PYTHON=1 UV_NO_CACHE=1 PIP_NO_CACHE_DIR=1 HOME=/tmp
WORKDIR /opt/inferpool
COPY pyproject.toml constraints.txt ./
RUN pip install uv && uv pip install -c constraints.txt -r pyproject.toml --extra tracing \
    && pip uninstall -y uv
ENTRYPOINT ["inferpool"]

FROM base AS control
COPY --from=wheel /wheel/ ./
RUN pip install --no-deps ./*.whl
USER 65532:65532

FROM base AS worker
# Voices need it to turn text into phonemes.
RUN apt-get update && apt-get install --yes --no-install-recommends espeak-ng \
    && rm -r /var/lib/apt/lists/*

FROM worker AS worker-cpu
RUN pip install uv && uv pip install -c constraints.txt -r pyproject.toml --extra cpu \
    && pip uninstall -y uv
COPY --from=wheel /wheel/ ./
RUN pip install --no-deps ./*.whl
USER 65532:65532

# CUDA and cuDNN come from NVIDIA's wheels; the node's container runtime adds the driver.
FROM worker AS worker-gpu
RUN pip install uv && uv pip install -c constraints.txt -r pyproject.toml --extra gpu \
    && pip uninstall -y uv
COPY --from=wheel /wheel/ ./
RUN pip install --no-deps ./*.whl
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 65532:65532
