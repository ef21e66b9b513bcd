#include "matrix.h"

#include <array>

#include "call.h"
#include "pool.h"

namespace trainshed {
namespace {

// A block of the right-hand factor fills half of a small second-level cache.
constexpr long kBlockDepth = 256, kBlockWidth = 256, kBlockRows = 8 * kTileRows;

constexpr long kRowsAhead = 4;

using Eight = float __attribute__((ext_vector_type(8)));
using Four = float __attribute__((ext_vector_type(4)));

// Turns eight rows of four floats into four rows of eight.
void transpose(const float* from, long from_row, float* to, long to_row) {
  std::array<Eight, 4> x;
  for (long r = 0; r < 4; r++) {
    Four low, high;
    std::memcpy(&low, from + r * from_row, sizeof low);
    std::memcpy(&high, from + (r + 4) * from_row, sizeof high);
    x[r] = __builtin_shufflevector(low, high, 0, 1, 2, 3, 4, 5, 6, 7);
  }
  for (int round = 0; round < 2; round++) {
    const std::array<Eight, 4> y = x;
    for (long r = 0; r < 2; r++) {
      x[2 * r] = __builtin_shufflevector(y[r], y[r + 2], 0, 8, 1, 9, 4, 12, 5, 13);
      x[2 * r + 1] = __builtin_shufflevector(y[r], y[r + 2], 2, 10, 3, 11, 6, 14, 7, 15);
    }
  }
  for (long r = 0; r < 4; r++) std::memcpy(to + r * to_row, &x[r], sizeof(Eight));
}

// A strip of the left-hand factor. Knowing which of its steps is 1 saves an addition for each
// value.
template <long Rows, bool Transposed>
class Strip {
 public:
  explicit Strip(Matrix a) : column_(a.column) {
    for (long r = 0; r < Rows; r++) {
      rows_[r] = a.from(r, 0).data;
      asm("" : "+r"(rows_[r]));  // or clang works each row out from the one before
    }
  }

  float operator()(long r, long k) const {
    return Transposed ? rows_[0][k * column_ + r] : rows_[r][k];
  }

 private:
  std::array<const float*, Rows> rows_;
  long column_;
};

// `Rows` rows of the result, across one panel. Only its last Vec may be partly used.
template <long Vecs, long Rows, bool Transposed>
[[gnu::always_inline]] inline void tile(const Strip<Rows, Transposed>& a, const float* b,
                                        long b_row, long depth, long in_last, Output c,
                                        Matrix start) {
  const auto used = [&](long v) { return v + 1 < Vecs ? kLanes : in_last; };
  std::array<Vec, Rows * Vecs> sums;
#pragma unroll
  for (long n = 0; n < Rows * Vecs; n++) {
    const long r = n / Vecs, v = n % Vecs;
    sums[n] = start.data ? load(start.data + r * start.row + v * kLanes, used(v)) : 0;
    __builtin_prefetch(c.data + r * c.row + v * kLanes + kPanel, 1);
  }
#pragma unroll kUnrollsTiles ? 4 : 1
  for (long k = 0; k < depth; k++, b += b_row) {
#pragma unroll
    for (long n = 0; n < Rows * Vecs; n++) {
      sums[n] = fma(a(n / Vecs, k), load(b + n % Vecs * kLanes), sums[n]);
    }
  }
#pragma unroll
  for (long n = 0; n < Rows * Vecs; n++) {
    store(c.data + n / Vecs * c.row + n % Vecs * kLanes, sums[n], used(n % Vecs));
  }
}

template <long Vecs, class Left>
void last_tile(const Left& a, const float* b, long b_row, long depth, long width, Output c,
               Matrix start) {
  if constexpr (Vecs > 1) {
    if (width <= (Vecs - 1) * kLanes) {
      last_tile<Vecs - 1>(a, b, b_row, depth, width, c, start);
      return;
    }
  }
  tile<Vecs>(a, b, b_row, depth, width - (Vecs - 1) * kLanes, c, start);
}

template <long Rows, bool Transposed>
void multiply_strip(const Matrix& a, const Panels& right, long depth, long width,
                    const Output& result, const Matrix& first) {
  // Copies, which no store can be suspected of changing.
  const Strip<Rows, Transposed> strip(a);
  Panels b = right;
  Output c = result;
  Matrix start = first;
  Matrix next = a.from(Rows, 0);
  for (; width >= kPanel;
       width -= kPanel, b.data += b.panel, c = c.from(0, kPanel), start = start.from(0, kPanel)) {
    if constexpr (!Transposed) {  // or the next strip's first tile would wait for memory
      for (long r = 0; r < Rows; r++) prefetch(next.from(r, 0).data, kPanel);
    }
    next.data += kPanel;
    tile<TILE_VECS>(strip, b.data, b.row, depth, kLanes, c, start);
  }
  if (width > 0) last_tile<TILE_VECS>(strip, b.data, b.row, depth, width, c, start);
}

template <bool Transposed>
constexpr std::array kStrips = {multiply_strip<1, Transposed>, multiply_strip<2, Transposed>,
                                multiply_strip<3, Transposed>, multiply_strip<4, Transposed>,
                                multiply_strip<5, Transposed>, multiply_strip<6, Transposed>};

// The rows of a transposed factor are far apart, and would evict each other from the cache.
void multiply_transposed(Matrix a, Panels b, Shape shape, Output c, Matrix start) {
  constexpr long kStrip = (kBlockDepth + 2) * 8;
  alignas(64) std::array<float, kBlockRows / kTileRows * kStrip> strips;
  long i = 0;
  for (; i + kBlockRows + 2 <= shape.m; i += kBlockRows) {  // a strip of six is read as eight
    for (long k = 0; k < shape.k; k++) {
      prefetch(a.from(i + kBlockRows, k).data, kBlockRows);
      for (long s = 0; s < kBlockRows / kTileRows; s++) {
        std::memcpy(&strips[s * kStrip + k * 8], a.from(i + s * kTileRows, k).data, sizeof(Eight));
      }
    }
    for (long s = 0; s < kBlockRows / kTileRows; s++) {
      const long row = i + s * kTileRows;
      multiply_strip<kTileRows, true>({&strips[s * kStrip], 1, 8}, b, shape.k, shape.n,
                                      c.from(row, 0), start.from(row, 0));
    }
  }
  const Output rest = {strips.data(), round_up(shape.m - i)};
  copy_padded(a.from(i, 0).transposed(), shape.k, shape.m - i, rest);
  multiply(Matrix(rest).transposed(), b, {shape.m - i, shape.k, shape.n}, c.from(i, 0),
           start.from(i, 0));
}

Panels pack_weights(Weights b, long k, long n, float* room) {
  if (!b.is_bf16) return pack({static_cast<const float*>(b.data), b.row, b.column}, k, n, room);
  // A panel at a time is widened, in the order in which it is stored.
  const bool is_turned = b.column != 1;
  const long step = is_turned ? b.column : b.row,
             wide_row = is_turned ? kBlockDepth + kLanes : kPanel;
  alignas(64) std::array<float, (kBlockDepth + kLanes) * kPanel> wide;
  for (long j = 0; j < n; j += kPanel) {
    const long columns = std::min(kPanel, n - j);
    const auto* from = static_cast<const Bfloat16*>(b.from(0, j).data);
    float* to = is_turned ? wide.data() : room + j * k;
    for (long i = 0; i < (is_turned ? columns : k); i++) {
      for_each_vec(is_turned ? k : columns, [&](long at, long count) {
        __builtin_prefetch(from + (i + 2 * kRowsAhead) * step + at);
        store(to + i * wide_row + at, load(from + i * step + at, count));
      });
    }
    if (is_turned) copy_padded({to, 1, wide_row}, k, columns, {room + j * k, kPanel});
  }
  return {room, kPanel, k * kPanel};
}

// With one row, as in generating text, each weight is used once and packing would double the work.
template <long Depth, class Stored>
void add_rows(Matrix a, const Stored* b, long b_row, long width, float* c) {
  for_each_vec(width, [&](long at, long n) {
    Vec total = load(c + at, n);
#pragma unroll
    for (long k = 0; k < Depth; k++) {
      __builtin_prefetch(b + (k + Depth) * b_row + at);
      total = fma(*a.from(0, k).data, load(b + k * b_row + at, n), total);
    }
    store(c + at, total, n);
  });
}

void product_of_row(Matrix a, Weights b, Shape shape, float* c, const float* start) {
  constexpr long kDepth = 8;
  parallel_ranges<1>(ceil_div(shape.n, kLanes), 4 * shape.k * shape.n, [&](long first, long last) {
    const long j = first * kLanes, width = std::min(shape.n, last * kLanes) - j;
    const Scratch sums(width);  // or threads would write to one cache line all the while
    for (long at = 0; at < width; at++) sums[at] = start ? start[j + at] : 0;
    b.from(0, j).visit([&](const auto* rows) {
      long k = 0;
      for (; k + kDepth <= shape.k; k += kDepth) {
        add_rows<kDepth>(a.from(0, k), rows + k * b.row, b.row, width, sums);
      }
      for (; k < shape.k; k++) add_rows<1>(a.from(0, k), rows + k * b.row, b.row, width, sums);
    });
    std::copy_n(sums + 0, width, c + j);
  });
}

void product_of_block(Matrix a, Weights b, Shape shape, Output c, Matrix start) {
  alignas(64) std::array<float, kBlockDepth * kBlockWidth> room;
  const long blocks = std::max(1L, ceil_div(shape.k, kBlockDepth));
  for (long block = 0; block < blocks; block++, start = c) {
    const long k = shape.k * block / blocks, depth = shape.k * (block + 1) / blocks - k;
    const Panels panels = pack_weights(b.from(k, 0), depth, shape.n, room.data());
    const auto run = a.column == 1 ? multiply : multiply_transposed;
    run(a.from(0, k), panels, {shape.m, depth, shape.n}, c, start);
  }
}

void batched_product(Call& call) {
  const bool turn_a = call.number("transpose_a") != 0, turn_b = call.number("transpose_b") != 0;
  const float* a = call.input(turn_a ? "bkm" : "bmk");
  const Weights b = call.weights(turn_b ? "bnk" : "bkn");
  const float* bias = call.has_more_inputs() ? call.input("n") : nullptr;
  float* c = call.output("bmn");
  if (!call.ready()) return;
  const long batch = call['b'], m = call['m'], k = call['k'], n = call['n'];
  parallel_for(batch, batch * std::max(m, kLanes) * k * n, [&](long e) {
    product(turn_a ? Matrix{a + e * m * k, 1, m} : Matrix{a + e * m * k, k},
            turn_b ? b.from(e * n, 0).transposed() : b.from(e * k, 0), {m, k, n},
            {c + e * m * n, n}, bias ? Matrix{bias, 0} : kZeros);
  });
}

const Kernel kProduct("product", batched_product);

}  // namespace

void copy_padded(Matrix from, long rows, long columns, Output to) {
  if (from.column == 1) {
    for (long i = 0; i < rows; i++) {
      for_each_vec(columns, [&](long j, long n) {
        store(to.from(i, j).data, load(from.data + i * from.row + j, n));
      });
    }
    return;
  }
  const long whole_rows = from.row == 1 ? rows / 4 * 4 : 0, whole_columns = columns / 8 * 8;
  for (long j = 0; j < whole_columns; j += 8) {
    const float* source = from.data + j * from.column;
    for (long i = 0; i < whole_rows; i += 4) {
      // The next eight columns, a quarter of them at a time.
      const float* ahead = source + i + (8 + i % kLanes / 2) * from.column;
      __builtin_prefetch(ahead);
      __builtin_prefetch(ahead + from.column);
      transpose(source + i, from.column, to.from(i, j).data, to.row);
    }
  }
  for (long i = whole_columns == round_up(columns) ? whole_rows : 0; i < rows; i++) {
    for (long j = i < whole_rows ? whole_columns : 0; j < round_up(columns); j++) {
      *to.from(i, j).data = j < columns ? from.data[i * from.row + j * from.column] : 0;
    }
  }
}

Panels pack(Matrix b, long k, long n, float* room) {
  // The source is read in its own order, and asked for early: it is seldom in this core's cache.
  const long whole = b.column == 1 ? n / kPanel * kPanel : 0;
  for (long i = 0; i < k && whole > 0; i += kRowsAhead) {
    for (long j = 0; j < whole; j += kPanel) {
      for (long row = i; row < std::min(k, i + kRowsAhead); row++) {
        prefetch(b.data + (row + kRowsAhead) * b.row + j, kPanel);
        std::memcpy(room + j * k + row * kPanel, b.data + row * b.row + j, kPanel * sizeof(float));
      }
    }
  }
  for (long j = whole; j < n; j += kPanel) {
    copy_padded(b.from(0, j), k, std::min(kPanel, n - j), {room + j * k, kPanel});
  }
  return {room, kPanel, k * kPanel};
}

void multiply(Matrix a, Panels b, Shape shape, Output c, Matrix start) {
  const auto& strips = a.column == 1 ? kStrips<false> : kStrips<true>;
  // Strips are of like height, since one of a row or two would leave the multipliers waiting.
  for (long i = 0, left = ceil_div(shape.m, kTileRows); left > 0; left--) {
    const long rows = std::min(kTileRows, shape.m - i - (left - 1) * std::min(4L, shape.m / 2));
    strips[rows - 1](a.from(i, 0), b, shape.k, shape.n, c.from(i, 0), start.from(i, 0));
    i += rows;
  }
}

void product(Matrix a, Weights b, Shape shape, Output c, Matrix start) {
  const long m = shape.m, k = shape.k, n = shape.n, work = std::max(m, kLanes) * k * n;
  if (m == 0 || n == 0) return;
  if (m == 1 && b.column == 1) {
    product_of_row(a, b, shape, c.data, start.data);
    return;
  }
  const long threads = threads_for(work), strips = ceil_div(m, kTileRows);
  const long panels = ceil_div(n, kPanel);
  // A thread keeps the rows that it has in the other kernels, if they pay for packing b again.
  long down = std::clamp(m / (2 * kBlockRows), 1L, threads), across = ceil_div(n, kBlockWidth);
  while (down * across % threads != 0 && down * across < 8 * threads) {
    const bool can_cut_rows = down < strips, can_cut_columns = across < panels;
    if (!can_cut_rows && !can_cut_columns) break;
    (can_cut_rows && (m / down > n / across || !can_cut_columns) ? down : across)++;
  }
  parallel_for(down * across, work, [&](long task) {
    const long y = task / across, x = task % across;
    const long i = m * y / down, rows = m * (y + 1) / down - i;
    const long j = panels * x / across * kPanel;
    const long columns = std::min(n, panels * (x + 1) / across * kPanel) - j;
    product_of_block(a.from(i, 0), b.from(0, j), {rows, k, columns}, c.from(i, j),
                     start.from(i, j));
  });
}

}  // namespace trainshed
