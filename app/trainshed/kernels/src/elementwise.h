// A function of each element, on all threads.
#pragma once

#include "pool.h"
#include "simd.h"

namespace trainshed {

// Calls `body(at, count)` for each Vec of `size` floats.
template <class Body>
void parallel_vecs(long size, const Body& body) {
  parallel_ranges(ceil_div(size, kLanes), 20 * size, [&](long first, long last) {
    for_each_vec(std::min(size, last * kLanes) - first * kLanes,
                 [=](long offset, long n) { body(first * kLanes + offset, n); });
  });
}

// Stores `function(at, count)` at each place.
template <class Function>
void map(long size, float* to, const Function& function) {
  parallel_vecs(size, [=](long at, long n)
                          __attribute__((always_inline)) { store(to + at, function(at, n), n); });
}

}  // namespace trainshed
