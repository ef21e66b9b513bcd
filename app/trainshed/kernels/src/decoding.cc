// What generating text needs beyond training's kernels. In each of these a token's result depends
// on that token alone, never on how many others there are, nor on where its rows of the cache lie.
#include <array>
#include <cmath>

#include "call.h"
#include "matrix.h"

namespace trainshed {
namespace {

constexpr long kLine = 64;  // bytes

// Memory that the next tiles will read. It is asked for a little at each step of this one.
struct Ahead {
  const char* data;
  long step;
};

// y += x w, for `Rows` rows across TILE_VECS panels, of which `width` columns are wanted.
template <long Rows, class Stored>
void packed_tile(const float* x, const Stored* panels, long depth, long width, Output y,
                 Ahead ahead) {
  constexpr long kVecs = TILE_VECS;
  const auto used = [&](long n) { return std::max(0L, width - n % kVecs * kLanes); };
  std::array<const float*, Rows> rows;
  for (long r = 0; r < Rows; r++) {
    rows[r] = x + r * depth;
    asm("" : "+r"(rows[r]));  // or clang works each row out from the one before
  }
  std::array<Vec, Rows * kVecs> sums;
#pragma unroll
  for (long n = 0; n < Rows * kVecs; n++) {
    sums[n] = load(y.from(n / kVecs, n % kVecs * kLanes).data, used(n));
  }
#pragma unroll kUnrollsTiles ? 2 : 1
  for (long k = 0; k < depth; k++, panels += kLanes, ahead.data += ahead.step) {
    __builtin_prefetch(ahead.data, 0, 2);
#pragma unroll
    for (long n = 0; n < Rows * kVecs; n++) {
      sums[n] = fma(rows[n / kVecs][k], load(panels + n % kVecs * depth * kLanes), sums[n]);
    }
  }
#pragma unroll
  for (long n = 0; n < Rows * kVecs; n++) {
    store(y.from(n / kVecs, n % kVecs * kLanes).data, sums[n], used(n));
  }
}

template <class Stored>
void add_packed(const float* x, const Stored* panels, Shape shape, Output y) {
  constexpr std::array kTiles = {packed_tile<1, Stored>, packed_tile<2, Stored>,
                                 packed_tile<3, Stored>, packed_tile<4, Stored>,
                                 packed_tile<5, Stored>, packed_tile<6, Stored>};
  const long strips = ceil_div(shape.m, kTileRows);
  const long step = std::min(kLine, ceil_div(kPanel * long{sizeof(Stored)}, strips));
  const auto* next = reinterpret_cast<const char*>(panels + shape.k * kPanel);
  for (long strip = 0; strip < strips; strip++) {
    const long first = shape.m * strip / strips, rows = shape.m * (strip + 1) / strips - first;
    kTiles[rows - 1](x + first * shape.k, panels, shape.k, shape.n, y.from(first, 0),
                     {next + strip * step * shape.k, step});
  }
}

// y = bias + scale (x a) b + x w, with an adapter only if `a` and `b` are given. A few tokens use
// each weight too seldom to pay for packing it, so `w` comes in panels of sixteen columns.
void packed_product(Call& call) {
  const float* x = call.input("mk");
  const Weights w = call.weights("pkl");
  const float* bias = call.input("n");
  const bool is_adapted = call.has_more_inputs();
  const float* a = is_adapted ? call.input("kr") : nullptr;
  const float* b = is_adapted ? call.input("rn") : nullptr;
  const auto scale = static_cast<float>(call.number("scale"));
  float* y = call.output("mn");
  if (!call.ready()) return;
  const long m = call['m'], k = call['k'], n = call['n'], r = call['r'];
  if (!call.require(call['l'] == kLanes && call['p'] * kLanes >= round_up(n, kPanel),
                    "the panels do not cover the result") ||
      m == 0) {
    return;
  }
  if (is_adapted) {
    const Scratch low(m * r);
    product({x, k}, Matrix{a, r}, {m, k, r}, {low, r});
    for (long at = 0; at < m * r; at++) low[at] *= scale;
    product({low, r}, Matrix{b, n}, {m, r, n}, {y, n}, {bias, 0});
  }
  parallel_ranges(ceil_div(n, kPanel), std::max(m, 4L) * k * n, [&](long first, long last) {
    for (long j = first * kPanel; j < last * kPanel; j += kPanel) {
      const long width = std::min(kPanel, n - j);
      for (long i = 0; i < m && !is_adapted; i++) std::copy_n(bias + j, width, y + i * n + j);
      w.visit([&](const auto* all) { add_packed(x, all + j * k, {m, k, width}, {y + j, n}); });
    }
  });
}

// One head's keys or values, at some rows of the cache.
struct Remembered {
  const float* data;
  const int32_t* rows;
  long count, row_size;

  const float* operator[](long n) const { return data + rows[n] * row_size; }
};

template <long Vecs>
void mix_values(const float* weights, float share, Remembered values, long width, float* mixed) {
  const long used = Vecs > 1 ? kLanes : width;
  std::array<Vec, Vecs> sums{};
  for (long n = 0; n < values.count; n++) {
    for (long v = 0; v < Vecs; v++) {
      sums[v] = fma(weights[n], load(values[n] + v * kLanes, used), sums[v]);
    }
  }
  for (long v = 0; v < Vecs; v++) store(mixed + v * kLanes, share * sums[v], used);
}

// For the `heads` that share these keys, and the values that follow them. `weights` has a row for
// each head.
void attend_as_group(const float* queries, long heads, long size, Remembered keys, Output weights,
                     float* mixed) {
  constexpr long kRowsAhead = 8, kVecs = 4;
  const float scale = 1 / std::sqrt(static_cast<float>(size));
  for (long n = 0; n < keys.count; n++) {
    prefetch(keys[std::min(n + kRowsAhead, keys.count - 1)], 2 * size);
    for (long head = 0; head < heads; head++) {
      *weights.from(head, n).data = scale * dot(queries + head * size, keys[n], size);
    }
  }
  for (long head = 0; head < heads; head++) {
    float* own = weights.from(head, 0).data;
    const float share = 1 / exponentiate(own, keys.count).total;
    for (long at = 0; at < size;) {
      const bool is_wide = size - at >= kVecs * kLanes;
      const Remembered values = {keys.data + size + at, keys.rows, keys.count, keys.row_size};
      (is_wide ? mix_values<kVecs> : mix_values<1>)(own, share, values, size - at,
                                                    mixed + head * size + at);
      at += is_wide ? kVecs * kLanes : kLanes;
    }
  }
}

// A row of the cache holds one token's key and value for each group of heads. Each query sees the
// rows that `rows` lists from its `firsts` to its `lasts`.
void cached_attention(Call& call) {
  const float *queries = call.input("ths"), *cache = call.input("cgvs");
  const int32_t *rows = call.integers("r"), *firsts = call.integers("t");
  const int32_t* lasts = call.integers("t");
  float* mixed = call.output("ths");
  if (!call.ready()) return;
  const long time = call['t'], heads = call['h'], size = call['s'], groups = call['g'];
  if (!call.require(groups > 0 && heads % groups == 0, "the heads do not form groups") ||
      !call.require(call['v'] == 2, "a group needs a key and a value") ||
      !call.require_within(rows, call['r'], 0, call['c']) ||
      !call.require_within(firsts, time, 0, call['r']) ||
      !call.require_within(lasts, time, 0, call['r'])) {
    return;
  }
  const auto seen = [&](long t) { return std::max(1L, long{lasts[t]} - firsts[t] + 1); };
  long most = 0;
  for (long t = 0; t < time; t++) most = round_up(std::max(most, seen(t)));
  const long together = heads / groups, row_size = 2 * groups * size;
  parallel_ranges<16>(groups * time, 16 * time * heads * size * most, [&](long first, long last) {
    const Scratch weights(together * most);
    for (long task = first; task < last; task++) {
      const long group = task / time, t = task % time, own = (t * heads + group * together) * size;
      const Remembered keys = {cache + 2 * group * size, rows + firsts[t], seen(t), row_size};
      attend_as_group(queries + own, together, size, keys, {weights, most}, mixed + own);
    }
  });
}

void exponential(Call& call) {
  const float* x = call.input("n");
  float* y = call.output("n");
  if (!call.ready()) return;
  for_each_vec(call['n'], [&](long at, long n) { store(y + at, exp(load(x + at, n)), n); });
}

const Kernel kPackedProduct("packed_product", packed_product);
const Kernel kCachedAttention("cached_attention", cached_attention);
const Kernel kExponential("exponential", exponential);

}  // namespace
}  // namespace trainshed
