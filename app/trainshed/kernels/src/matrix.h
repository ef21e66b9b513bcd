// Matrix products. Each output is one chain of fused multiply-adds, in order of k, so neither
// tiles, blocks nor threads change a byte.
#pragma once

#include "pool.h"
#include "simd.h"
#include "weights.h"

namespace trainshed {

// The Vecs across a tile: as many as leave six rows of sums in registers. Of Neon's 32, the
// sums take 24, a row of the right-hand factor takes 4, and the left-hand factor has the rest.
#ifndef TILE_VECS
#ifdef __AVX512F__
#define TILE_VECS 4
#else
#define TILE_VECS 1
#endif
#endif
constexpr long kTileRows = 6, kPanel = TILE_VECS * kLanes;

// With Neon, clang would load for later steps too early, and so run out of registers.
#ifdef __aarch64__
constexpr bool kUnrollsTiles = false;
#else
constexpr bool kUnrollsTiles = true;
#endif

// A view. One of the steps, between rows and between columns, is 1.
struct Matrix {
  const float* data;
  long row, column = 1;

  [[nodiscard]] Matrix from(long i, long j) const {
    return {data + i * row + j * column, row, column};
  }
  [[nodiscard]] Matrix transposed() const { return {data, column, row}; }
};

constexpr Matrix kZeros = {nullptr, 0, 0};  // only as the start of a product

struct Output {
  float* data;
  long row;

  [[nodiscard]] Output from(long i, long j) const { return {data + i * row + j, row}; }
  operator Matrix() const { return {data, row}; }
};

// A right-hand factor, in panels of kPanel columns whose rows can be read as whole Vecs. A plain
// matrix will do if its rows are padded to that.
struct Panels {
  const float* data;
  long row, panel = kPanel;

  [[nodiscard]] Panels from_row(long k) const { return {data + k * row, row, panel}; }
  // `j` is where a panel begins.
  [[nodiscard]] Panels from_column(long j) const { return {data + j / kPanel * panel, row, panel}; }
};

struct Shape {
  long m, k, n;
};

// Copies `rows` x `columns` to where each row is padded with zeros to whole Vecs.
void copy_padded(Matrix from, long rows, long columns, Output to);

Panels pack(Matrix b, long k, long n, float* room);

// Room for a copy of a matrix, as a right-hand factor.
class Factor {
 public:
  Factor(long rows, long columns)
      : rows_(rows), columns_(columns), room_(rows * round_up(columns, kPanel)) {}
  [[nodiscard]] Panels of(Matrix matrix) const { return pack(matrix, rows_, columns_, room_); }

 private:
  long rows_, columns_;
  Scratch<> room_;
};

// c = start + a b, on this thread. A row step of 0 makes `start` a bias.
void multiply(Matrix a, Panels b, Shape shape, Output c, Matrix start = kZeros);

// The same for factors of any size, in blocks that stay in the cache, on all threads.
void product(Matrix a, Weights b, Shape shape, Output c, Matrix start = kZeros);

inline void product(Matrix a, Matrix b, Shape shape, Output c, Matrix start = kZeros) {
  product(a, Weights{b.data, false, b.row, b.column}, shape, c, start);
}

}  // namespace trainshed
