"""The reference, exported with `torch.onnx` and run by ONNX Runtime."""
