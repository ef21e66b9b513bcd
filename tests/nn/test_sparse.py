import numpy as np
import scipy.sparse
import tensorflow as tf

from trainshed.nn.sparse import Sparse, entries


def listed(matrix, room=None):
    tensors = {name: tf.constant(values) for name, values in entries("m", matrix, room).items()}
    return Sparse.of(tensors, "m", matrix.shape[0])


def test_padding_changes_no_product(placement):
    matrix = scipy.sparse.random_array((7, 5), density=0.4, rng=0)
    dense = np.random.default_rng(0).standard_normal((5, 3), np.float32)
    np.testing.assert_allclose(listed(matrix, 40) @ dense, matrix @ dense, atol=1e-6)
    np.testing.assert_allclose(listed(matrix, 40).to_dense(5), matrix.toarray(), atol=1e-6)


def test_dropout_draws_only_for_the_entries(placement):
    dropped = listed(scipy.sparse.eye_array(20_000)).dropout(0.75, tf.constant([1, 2]), "input")
    values = dropped.values.numpy()
    assert values.shape == (20_000,)
    assert set(values) == {0, 4}
    assert abs(values.mean() - 1) < 0.05
