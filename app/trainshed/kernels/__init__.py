"""The CPU's arithmetic, in C++ with a fixed order for every sum. See docs/design/kernels.md.

Each kernel's twin stands beside its call:

    matrix.cc         products: batched, transposed, with a bias    kernels/products.py
    dense.cc          a dense layer's products, less dead rows      kernels/products.py
    sums.cc           column sums, and sums of squares              kernels/products.py, engine/
    layers.cc         GELU, dropout and layer normalisation         nn/layers.py, nn/dropout.py
    llama.cc          RMSNorm, SwiGLU and rotary positions          nn/layers.py, nn/rotary.py
    adapter.cc        a frozen layer with a low-rank adapter        nn/lora.py
    decoding.cc       packed products, and attention to a cache     nn/decoding/twin.py
    attention.cc      causal attention, with no score matrix        nn/attention.py
    cross_entropy.cc  an output layer and its loss, less padding    nn/softmax.py
    recurrent.cc      a GRU or LSTM layer, through all of time      nn/recurrent.py
    sparse.cc         sparse products, and embedding look-ups       nn/sparse.py
    skipgram.cc       the losses of walks and of sampled pairs      nn/skipgram.py
    rows.cc           merging, bounding and adding a table's rows   kernels/rows.py
    adam.cc           Adam's step, in one pass                      engine/step/optimizers.py
    normal.cc         normal numbers, for initial values            kernels/host.py
    host.cc           products, and any other kernel, outside XLA   kernels/host.py

To add one:

1. Write a function that takes a `Call`, and name it with a `Kernel`. `Call` checks types and shapes
   from the letters that you give each axis. Check indices with `require_within`.
2. Call it with `calls.call` or `calls.differentiable`, under `if calls.active()`, above its twin.
3. Add it to tests/kernels/test_against_twins.py, which compares values and gradients at odd shapes,
   and the bytes at 1 to 64 threads, and to test_on_arm.py.
"""
