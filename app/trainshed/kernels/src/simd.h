// Arithmetic on sixteen floats at a time.
//
// A Vec has sixteen lanes on every processor: one register with AVX-512, two with AVX2, four with
// Neon. Only operations that IEEE 754 defines exactly are used, so that changes no byte.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <numbers>

namespace trainshed {

constexpr long kLanes = 16;
using Vec = float __attribute__((ext_vector_type(kLanes)));
using Ints = int32_t __attribute__((ext_vector_type(kLanes)));
using Words = uint32_t __attribute__((ext_vector_type(kLanes)));
using Mask = bool __attribute__((ext_vector_type(kLanes)));

constexpr float kLn2 = std::numbers::ln2_v<float>;
constexpr Ints kLaneNumbers = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

constexpr long ceil_div(long whole, long part) { return (whole + part - 1) / part; }
constexpr long round_up(long count, long size = kLanes) { return ceil_div(count, size) * size; }

// True in the first `count` lanes.
inline Ints first_lanes(long count) {
  return kLaneNumbers < static_cast<int32_t>(std::min(count, kLanes));
}

#if __has_builtin(__builtin_masked_load)
inline Vec load_some(const float* from, long count) {
  return __builtin_masked_load(__builtin_convertvector(first_lanes(count), Mask), from, Vec{});
}
inline void store_some(float* to, Vec x, long count) {
  __builtin_masked_store(__builtin_convertvector(first_lanes(count), Mask), x, to);
}
#else  // for clang-tidy, which is older than the compiler
Vec load_some(const float* from, long count);
void store_some(float* to, Vec x, long count);
#endif

// With a `count` under sixteen, only that many floats are touched, and the rest read as zeros.
inline Vec load(const float* from, long count = kLanes) {
  Vec x;
  if (count >= kLanes) {
    std::memcpy(&x, from, sizeof x);
    return x;
  }
  return load_some(from, count);
}

inline void store(float* to, Vec x, long count = kLanes) {
  if (count >= kLanes) {
    std::memcpy(to, &x, sizeof x);
  } else {
    store_some(to, x, count);
  }
}

// Asks for memory that will soon be read. It need not exist.
inline void prefetch(const float* from, long count) {
#pragma nounroll
  for (long at = 0; at < count; at += kLanes) __builtin_prefetch(from + at);
}

// Calls `body(offset, count)` for each Vec of a row. Whole ones get a copy with no masks in it.
template <class Body>
[[gnu::always_inline]] inline void for_each_vec(long size, Body body) {
  long at = 0;
  for (; at + kLanes <= size; at += kLanes) [[clang::always_inline]]
    body(at, kLanes);
  if (at < size) [[clang::always_inline]]
    body(at, size - at);
}

inline Vec fma(Vec a, Vec b, Vec c) { return __builtin_elementwise_fma(a, b, c); }
inline Vec sqrt(Vec x) { return __builtin_elementwise_sqrt(x); }
inline Vec abs(Vec x) { return __builtin_elementwise_abs(x); }

// A NaN in `x` comes through these two, so that divergence is never hidden.
inline Vec at_least(Vec x, Vec floor) { return x < floor ? floor : x; }
inline Vec at_most(Vec x, Vec ceiling) { return x > ceiling ? ceiling : x; }

inline float sum(Vec x) {
  const auto eight = x.lo + x.hi;
  const auto four = eight.lo + eight.hi;
  const auto two = four.lo + four.hi;
  return two.x + two.y;
}

inline float dot(const float* a, const float* b, long size) {
  Vec total = 0;
  for_each_vec(size,
               [&](long at, long n) { total = fma(load(a + at, n), load(b + at, n), total); });
  return sum(total);
}

// to += factor * from
inline void add_scaled(float* to, float factor, const float* from, long size) {
  for_each_vec(size, [&](long at, long n) {
    store(to + at, fma(factor, load(from + at, n), load(to + at, n)), n);
  });
}

// Horner's rule, from the highest power down.
template <class... Floats>
Vec polynomial(Vec x, float highest, Floats... others) {
  Vec value = highest;
  ((value = fma(value, x, others)), ...);
  return value;
}

// 2^n e^r, with |r| <= ln(2) / 2 and Taylor's series for e^r. It saturates near 1e-38 and 1e38.
inline Vec exp(Vec x) {
  constexpr float kRounder = 0x1.8p23F;  // a sum with this has its whole part in the low bits
  x = at_most(at_least(x, -87.0F), 87.0F);
  const Vec shifted = fma(x, std::numbers::log2e_v<float>, kRounder);
  const Vec n = shifted - kRounder;
  const Vec r = fma(n, static_cast<float>(kLn2 - std::numbers::ln2), fma(n, -kLn2, x));
  const Vec power = std::bit_cast<Vec>((std::bit_cast<Words>(shifted) + 127U) << 23U);
  return power * polynomial(r, 1 / 720.0F, 1 / 120.0F, 1 / 24.0F, 1 / 6.0F, 0.5F, 1.0F, 1.0F);
}

// log((1 + s) / (1 - s)), for |s| <= 1/3.
inline Vec log_of_ratio(Vec s) {
  return s * polynomial(s * s, 2 / 13.0F, 2 / 11.0F, 2 / 9.0F, 2 / 7.0F, 0.4F, 2 / 3.0F, 2.0F);
}

// For x >= 1.
inline Vec log(Vec x) {
  const auto bits = std::bit_cast<Ints>(x);
  const Vec exponent = __builtin_convertvector((bits >> 23) - 127, Vec);
  const Vec mantissa = std::bit_cast<Vec>((bits & 0x7FFFFF) | 0x3F800000);
  const Vec nan_if_not_finite = x * 0.0F;
  return fma(exponent, kLn2, log_of_ratio((mantissa - 1) / (mantissa + 1))) + nan_if_not_finite;
}

inline Vec sigmoid(Vec x) { return 1 / (1 + exp(-x)); }

inline Vec softplus(Vec x) {
  const Vec small = exp(-abs(x));
  return at_least(x, 0) + log_of_ratio(small / (small + 2));
}

inline Vec tanh(Vec x) {
  // Near zero the quotient would cancel, so Taylor's series takes over.
  const Vec series = x * polynomial(x * x, 62 / 2835.0F, -17 / 315.0F, 2 / 15.0F, -1 / 3.0F, 1.0F);
  return abs(x) < 0.25F ? series : 1 - 2 / (1 + exp(x + x));
}

struct Exponentials {
  float largest, total;
};

// Turns `size` scores into exp(score - largest), and the rest of their last Vec into zeros.
inline Exponentials exponentiate(float* scores, long size) {
  Vec most = scores[0];
  for_each_vec(size, [&](long at, long n) {
    most = at_least(most, first_lanes(n) ? load(scores + at) : most);
  });
  const float largest = __builtin_reduce_max(most);
  Vec total = 0;
  for_each_vec(size, [&](long at, long n) {
    const Vec odds = first_lanes(n) ? exp(load(scores + at) - largest) : 0;
    store(scores + at, odds);
    total += odds;
  });
  return {largest, sum(total)};
}

}  // namespace trainshed
