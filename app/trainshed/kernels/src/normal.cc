// Normal numbers by the ziggurat method (Marsaglia and Tsang, 2000), from a NumPy generator's
// words.
//
// NumPy's own calls the C library, and its Arm build fuses the test that accepts a point. This one
// uses the words in the same way, so nearly all of its numbers are the ones that NumPy would give.
#include <array>
#include <cmath>

#include "pool.h"
#include "simd.h"

namespace trainshed {
namespace {

// For a positive `x`, to about fifteen digits.
double logarithm(double x) {
  const int64_t doublings = (std::bit_cast<int64_t>(x * std::numbers::sqrt2) >> 52) - 1023;
  const auto near_one = std::bit_cast<double>(std::bit_cast<int64_t>(x) - (doublings << 52));
  const double s = (near_one - 1) / (near_one + 1);
  double series = 0;
  for (int odd = 23; odd > 0; odd -= 2) series = series * s * s + 2.0 / odd;
  return static_cast<double>(doublings) * std::numbers::ln2 + s * series;
}

// Boxes of equal area that cover the bell curve. Box 0 is the base, and stands for the tail too.
struct Ziggurat {
  static constexpr int kBoxes = 256;
  static constexpr double kTail = 3.6541528853610088;  // where it begins
  static constexpr double kHeightAtTail = 1.2602859304985975e-3, kArea = 4.9286732339746553e-3;
  static constexpr double kPlaces = 0x1p23;  // across a box

  std::array<float, kBoxes> step, floor;  // between its places, and the height of its lower edge
  std::array<uint32_t, kBoxes> inside;    // the places that are under the curve at any height

  Ziggurat() {
    double width = kArea / kHeightAtTail, height = 0, next = kTail;
    for (int box = kBoxes; box > 0; box--) {
      step[box % kBoxes] = static_cast<float>(width / kPlaces);
      inside[box % kBoxes] = static_cast<uint32_t>(std::lround(next / width * kPlaces));
      floor[box % kBoxes] = static_cast<float>(box < kBoxes ? height : 1);  // the ceiling of box 1
      height += kArea / width;
      width = next;
      next = box > 2 ? std::sqrt(-2 * logarithm(height + kArea / width)) : 0;
    }
  }
};

struct Source {
  uint32_t (*word)(void*);
  void* state;

  [[nodiscard]] float uniform() const { return static_cast<float>(word(state) >> 8U) * 0x1p-24F; }
  [[nodiscard]] float exponential() const { return -static_cast<float>(logarithm(1 - uniform())); }
};

float in_tail(Source source) {
  while (true) {
    const float beyond = static_cast<float>(1 / Ziggurat::kTail) * source.exponential();
    if (2 * source.exponential() > beyond * beyond) {
      return static_cast<float>(Ziggurat::kTail) + beyond;
    }
  }
}

float normal(const Ziggurat& boxes, Source source) {
  while (true) {
    const uint32_t word = source.word(source.state), box = word & 0xFFU, place = word >> 9U;
    const float size = static_cast<float>(place) * boxes.step[box];
    const auto x = std::bit_cast<float>(std::bit_cast<uint32_t>(size) | (word >> 8U << 31U));
    if (place < boxes.inside[box]) return x;
    if (box == 0) return (place & 0x100U) ? -in_tail(source) : in_tail(source);
    const float height =
        (boxes.floor[box - 1] - boxes.floor[box]) * source.uniform() + boxes.floor[box];
    if (logarithm(height) < -0.5 * x * x) return x;
  }
}

}  // namespace

extern "C" [[gnu::visibility("default")]] void trainshed_normal(uint32_t (*word)(void*),
                                                                void* state, float* result,
                                                                long count) {
  const FloatMode mode;
  const Ziggurat boxes;
  for (long n = 0; n < count; n++) result[n] = normal(boxes, {word, state});
}

}  // namespace trainshed
