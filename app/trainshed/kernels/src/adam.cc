// Adam's step, in one pass over the memory of a parameter and its slots.
#include "call.h"
#include "sums.h"

namespace trainshed {
namespace {

// As in engine/step/flushing.py, which says why.
constexpr float kLeast = 0x1p-64F, kLeastSquare = 0x1p-120F;
Vec flushed(Vec x) { return abs(x) < kLeast ? 0 : x; }
Vec flushed_square(Vec x) { return x < kLeastSquare ? 0 : x; }

void adam(Call& call) {
  float* value = call.in_place(call.input("n"), "n");
  float* mean = call.in_place(call.input("n"), "n");
  float* variance = call.in_place(call.input("n"), "n");
  const float* gradient = call.input("n");
  const float *rate = call.input(""), *clip = call.input("");
  const float *given_epsilon = call.input(""), *given_decay = call.input("");
  float* step_squares = call.output("");
  const auto number = [&](const char* name) { return static_cast<float>(call.number(name)); };
  const float beta1 = number("beta1"), beta2 = number("beta2"), l2 = number("l2");
  const auto rest1 = static_cast<float>(1 - call.number("beta1"));
  const auto rest2 = static_cast<float>(1 - call.number("beta2"));
  if (!call.ready()) return;
  const float factor = *clip, descent = -*rate, epsilon = *given_epsilon, decay = *given_decay;
  *step_squares = sum_in_blocks(call['n'], 20 * call['n'], [=](long first, long last) {
    Vec squares = 0;
    for_each_vec(last - first, [&](long offset, long n) {
      const long at = first + offset;
      const Vec old = load(value + at, n), decaying = flushed(old);
      const Vec g = flushed(fma(l2, decaying, factor * load(gradient + at, n)));
      const Vec m = flushed(fma(beta1, load(mean + at, n), rest1 * g));
      const Vec added = flushed_square(rest2 * g * g);
      const Vec v = flushed_square(fma(beta2, load(variance + at, n), added));
      const Vec step = descent * fma(decay, decaying, m / (sqrt(v) + epsilon));
      store(mean + at, m, n);
      store(variance + at, v, n);
      store(value + at, old + step, n);
      squares = fma(step, step, squares);
    });
    return sum(squares);
  });
}

const Kernel kAdam("adam", adam);

}  // namespace
}  // namespace trainshed
