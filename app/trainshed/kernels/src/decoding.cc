// The two parts of generating a token that are not plain products.
#include <cmath>

#include "call.h"
#include "pool.h"

namespace trainshed {
namespace {

// A row of the cache holds the keys of all its heads, then their values. Each query sees the rows
// from its `firsts` to its `lasts`, so the rest of the cache costs nothing.
void cached_attention(Call& call) {
  const float *queries = call.input("ths"), *cache = call.input("cgs");
  const int32_t *firsts = call.integers("t"), *lasts = call.integers("t");
  float* mixed = call.output("ths");
  if (!call.ready()) return;
  const long time = call['t'], heads = call['h'], size = call['s'], kv_heads = call['g'] / 2;
  if (!call.require(kv_heads > 0 && heads % kv_heads == 0, "the heads do not form groups") ||
      !call.require_within(firsts, time, 0, call['c']) ||
      !call.require_within(lasts, time, 0, call['c'])) {
    return;
  }
  const long row = call['g'] * size, work = time ? 16 * time * heads * size * lasts[0] : 0;
  const float scale = 1 / std::sqrt(static_cast<float>(size));
  parallel_ranges(heads * time, work, [&](long first_task, long last_task) {
    const Scratch weights(call['c'] + kLanes);
    for (long task = first_task; task < last_task; task++) {
      const long head = task / time, t = task % time, count = std::max(1, lasts[t] - firsts[t] + 1);
      const float* keys = cache + firsts[t] * row + head / (heads / kv_heads) * size;
      const float* query = queries + (t * heads + head) * size;
      for (long n = 0; n < count; n++) weights[n] = scale * dot(query, keys + n * row, size);
      const float share = 1 / exponentiate(weights, count).total;
      for_each_vec(size, [&](long at, long used) {
        const float* values = keys + kv_heads * size + at;
        Vec total = 0;
        for (long n = 0; n < count; n++) {
          total = fma(weights[n], load(values + n * row, used), total);
        }
        store(mixed + (t * heads + head) * size + at, share * total, used);
      });
    }
  });
}

// A vector's dot product with each row of a table. A product would first transpose the table.
void row_dots(Call& call) {
  const float* vector = call.input("w");
  const Weights table = call.weights("vw");
  float* dots = call.output("v");
  if (!call.ready()) return;
  const long width = call['w'];
  parallel_ranges(call['v'], 4 * call['v'] * width, [&](long first, long last) {
    table.visit([&](const auto* rows) {
      for (long row = first; row < last; row++) {
        Vec total = 0;
        for_each_vec(width, [&](long at, long n) {
          __builtin_prefetch(rows + (row + 2) * width + at);
          total = fma(load(vector + at, n), load(rows + row * width + at, n), total);
        });
        dots[row] = sum(total);
      }
    });
  });
}

const Kernel kCachedAttention("cached_attention", cached_attention);
const Kernel kRowDots("row_dots", row_dots);

}  // namespace
}  // namespace trainshed
