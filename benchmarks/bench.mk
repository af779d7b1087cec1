# `make bench`: inferpool beside its peers, on this machine. Included by the Makefile.
# It needs wrk and espeak-ng. For llama.cpp's column, add LLAMA="path/llama-server path/model.gguf".

PEERS := .venv/peers
WITH_PEERS := PATH=$(abspath $(BIN)):$$PATH:$(abspath $(PEERS))/bin

.PHONY: bench bench-router bench-text bench-media

bench: bench-router bench-text bench-media

bench-router: .venv $(PEERS)/routers
	$(WITH_PEERS) $(BIN)/python benchmarks/router/cost.py
	$(WITH_PEERS) PYTHONPATH=. $(BIN)/python benchmarks/router/worker_kill.py

bench-text: .venv/product
	$(BIN)/python -m benchmarks.worker.serving $(if $(LLAMA),--llama-server $(LLAMA))

bench-media: .venv/product $(PEERS)/libraries
	for name in retrieval speech vision translation; do \
		$(WITH_PEERS) $(PEERS)/bin/python benchmarks/media/$$name.py || exit; \
	done

$(PEERS)/pyvenv.cfg:
	$(PYTHON) -m venv $(PEERS)

$(PEERS)/routers: $(PEERS)/pyvenv.cfg
	$(PEERS)/bin/pip install --quiet vllm-router==0.1.17 smg==1.13.0
	touch $@

$(PEERS)/libraries: $(PEERS)/pyvenv.cfg
	$(PEERS)/bin/pip install --quiet $(TORCH) sentence-transformers faster-whisper 'av<19' aiohttp pillow
	touch $@
