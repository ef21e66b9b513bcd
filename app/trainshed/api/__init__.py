"""What the commands do, callable from Python. TensorFlow is imported only once it is needed."""
