"""The one training loop, and all that runs a job's pure functions on hardware.

`runtime.start` must be called before any module that uses TensorFlow is imported.
"""
