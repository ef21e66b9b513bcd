// What stands between the products of Llama's family: RMSNorm, SwiGLU and rotary positions.
#include <cmath>

#include "call.h"
#include "elementwise.h"
#include "sums.h"

namespace trainshed {
namespace {

float inverse_rms(const float* row, long width, float epsilon) {
  return 1 / std::sqrt(dot(row, row, width) / static_cast<float>(width) + epsilon);
}

void rms_norm(Call& call) {
  const float *x = call.input("rw"), *gain = call.input("w");
  float* y = call.output("rw");
  const auto epsilon = static_cast<float>(call.number("epsilon"));
  if (!call.ready()) return;
  const long rows = call['r'], width = call['w'];
  parallel_ranges(rows, 10 * rows * width, [=](long first, long last) {
    for (long row = first * width; row < last * width; row += width) {
      const float scale = inverse_rms(x + row, width, epsilon);
      for_each_vec(width, [&](long at, long n) {
        store(y + row + at, load(x + row + at, n) * scale * load(gain + at, n), n);
      });
    }
  });
}

void rms_norm_gradient(Call& call) {
  const float *x = call.input("rw"), *gain = call.input("w"), *d_y = call.input("rw");
  float *d_x = call.output("rw"), *d_gain = call.output("w");
  const auto epsilon = static_cast<float>(call.number("epsilon"));
  if (!call.ready()) return;
  const long rows = call['r'], width = call['w'];
  sum_of_rows(rows, width, 20 * rows * width, d_gain, [=](long number, float* totals) {
    const long row = number * width;
    const float scale = inverse_rms(x + row, width, epsilon);
    Vec stretch = 0;
    for_each_vec(width, [&](long at, long n) {
      const Vec unit = load(x + row + at, n) * scale, d = load(d_y + row + at, n);
      store(totals + at, fma(d, unit, load(totals + at)));
      stretch = fma(d * load(gain + at, n), unit, stretch);
    });
    const float mean_stretch = sum(stretch) / static_cast<float>(width);
    for_each_vec(width, [&](long at, long n) {
      const Vec unit = load(x + row + at, n) * scale;
      const Vec d = load(d_y + row + at, n) * load(gain + at, n);
      store(d_x + row + at, scale * fma(unit, -mean_stretch, d), n);
    });
  });
}

void swiglu(Call& call) {
  const float *gate = call.input("n"), *up = call.input("n");
  float* y = call.output("n");
  if (!call.ready()) return;
  map(call['n'], y, [=](long at, long n) __attribute__((always_inline)) {
    const Vec value = load(gate + at, n);
    return value * sigmoid(value) * load(up + at, n);
  });
}

void swiglu_gradient(Call& call) {
  const float *gate = call.input("n"), *up = call.input("n"), *d_y = call.input("n");
  float *d_gate = call.output("n"), *d_up = call.output("n");
  if (!call.ready()) return;
  parallel_vecs(call['n'], [=](long at, long n) __attribute__((always_inline)) {
    const Vec value = load(gate + at, n), open = sigmoid(value), d = load(d_y + at, n);
    store(d_gate + at, d * load(up + at, n) * open * fma(value, 1 - open, 1), n);
    store(d_up + at, d * value * open, n);
  });
}

// Turns the first `heads` heads of each row, and copies the rest. A head's first half is paired
// with its second. The gradient is the same turn in the other `direction`.
void rotary(Call& call) {
  const float *x = call.input("rw"), *cosines = call.input("rp"), *sines = call.input("rp");
  float* y = call.output("rw");
  const auto direction = static_cast<float>(call.number("direction"));
  const long heads = std::lround(call.number("heads"));
  if (!call.ready()) return;
  const long rows = call['r'], width = call['w'], pairs = call['p'], turned = 2 * pairs * heads;
  if (!call.require(turned >= 0 && turned <= width, "the heads do not fit in a row")) return;
  parallel_ranges(rows, 10 * rows * width, [=](long first, long last) {
    for (long row = first; row < last; row++) {
      const float* from = x + row * width;
      float* to = y + row * width;
      for (long head = 0; head < turned; head += 2 * pairs) {
        for_each_vec(pairs, [&](long at, long n) {
          const Vec cosine = load(cosines + row * pairs + at, n);
          const Vec sine = direction * load(sines + row * pairs + at, n);
          const Vec a = load(from + head + at, n), b = load(from + head + pairs + at, n);
          store(to + head + at, fma(a, cosine, -b * sine), n);
          store(to + head + pairs + at, fma(b, cosine, a * sine), n);
        });
      }
      std::copy(from + turned, from + width, to + turned);
    }
  });
}

const Kernel kRmsNorm("rms_norm", rms_norm);
const Kernel kRmsNormGradient("rms_norm_gradient", rms_norm_gradient);
const Kernel kSwiglu("swiglu", swiglu), kSwigluGradient("swiglu_gradient", swiglu_gradient);
const Kernel kRotary("rotary", rotary);

}  // namespace
}  // namespace trainshed
