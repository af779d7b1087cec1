# llama.cpp's server with SmolLM2, for the test of the `custom` engine. prepare.py makes the context.
FROM python:3.12-slim
COPY server /opt/llama
COPY model.gguf /model.gguf
# Larger batches would go to MKL, whose 700 MB of kernels are left out.
ENV LLAMA_ARG_UBATCH=16 LLAMA_ARG_CTX_SIZE=2048 LD_LIBRARY_PATH=/opt/llama
ENTRYPOINT ["/opt/llama/llama-server"]
