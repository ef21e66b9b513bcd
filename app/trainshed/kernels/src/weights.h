// A matrix of weights as it is stored. Frozen ones may be bfloat16, which widens without rounding.
#pragma once

#include "simd.h"

namespace trainshed {

using Bfloat16 = uint16_t;  // the upper half of a float

inline Vec load(const Bfloat16* from, long count = kLanes) {
  using Halves = Bfloat16 __attribute__((ext_vector_type(kLanes)));
  Halves x = 0;
  std::memcpy(&x, from, std::min(count, kLanes) * sizeof(Bfloat16));
  return std::bit_cast<Vec>(__builtin_convertvector(x, Words) << 16U);
}

// A view. One of the steps, between rows and between columns, is 1.
struct Weights {
  const void* data;
  bool is_bf16;
  long row, column = 1;

  [[nodiscard]] Weights from(long i, long j) const {
    const long bytes = (i * row + j * column) * (is_bf16 ? 2 : 4);
    return {static_cast<const char*>(data) + bytes, is_bf16, row, column};
  }
  [[nodiscard]] Weights transposed() const { return {data, is_bf16, column, row}; }

  // Calls `body` with a pointer of the stored type.
  template <class Body>
  void visit(const Body& body) const {
    if (is_bf16) {
      body(static_cast<const Bfloat16*>(data));
    } else {
      body(static_cast<const float*>(data));
    }
  }
};

}  // namespace trainshed
