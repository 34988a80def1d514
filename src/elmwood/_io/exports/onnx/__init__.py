"""ONNX. Only this package needs the onnx library."""
