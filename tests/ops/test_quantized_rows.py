import numpy as np
import pytest

from graphcf.ops.quantized_rows import QuantizedRows


@pytest.mark.parametrize("dim", [1, 37, 128])
def test_rounding_is_bounded_and_product_is_exact(dim):
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((4, dim), np.float32) * np.float32([[0], [1e-6], [1], [1e4]])
    vector = rng.standard_normal(dim, np.float32)
    quantized = QuantizedRows.from_array(rows)
    rounded = quantized.to_array()
    assert (abs(rounded - rows) <= abs(rows).max(axis=1, keepdims=True) / 253).all()
    expected = rounded.astype(np.float64) @ vector
    np.testing.assert_allclose(quantized.multiply_vector(vector), expected, rtol=1e-4)
