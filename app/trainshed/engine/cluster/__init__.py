"""ps and worker tasks: TensorFlow servers that the chief drives. Only the chief touches files."""
