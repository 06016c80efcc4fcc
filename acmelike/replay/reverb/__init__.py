"""Tables on a Reverb server, reached without TensorFlow."""
