"""Policies as single files that run without acmelike: jax.export's, and ONNX."""
