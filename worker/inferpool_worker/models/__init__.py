"""From files on a hub or a disk to graphs that ONNX Runtime can run."""
