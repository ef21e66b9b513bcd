// An output layer with its softmax and loss. Rows of weight 0 cost nothing, and only a block of
// logits exists at a time.
#include "call.h"
#include "matrix.h"

namespace trainshed {
namespace {

constexpr long kLogitsInBlock = 4 << 20, kFewestRows = 256;

// Returns the loss, and leaves `weight` times its gradient in place of the logits.
float softmax_loss(float* logits, long classes, long target, float weight) {
  const float chosen = logits[target];
  const auto [largest, total] = exponentiate(logits, classes);
  const float share = weight / total;
  for (long at = 0; at < classes; at += kLanes) store(logits + at, load(logits + at) * share);
  logits[target] -= weight;
  return log(total)[0] - (chosen - largest);
}

// Adds the outer products of the rows of `left` and `right` to `total`.
void add_outer(Matrix left, Matrix right, Shape shape, float* total, bool is_first) {
  const Output sum = {total, shape.n};
  product(left.transposed(), right, shape, sum, is_first ? kZeros : sum);
}

// Gives each row's loss and, if there is room for them, the gradients of the weighted sum.
void cross_entropy(Call& call) {
  const bool turned = call.number("transposed") != 0;
  const char* table_axes = turned ? "vw" : "wv";
  const float* hidden = call.input("rw");
  const Weights table = call.weights(table_axes);
  const int32_t* targets = call.integers("r");
  const float* weights = call.input("r");
  float* losses = call.output("r");
  float* d_hidden = call.has_more_outputs() ? call.output("rw") : nullptr;
  float* d_table = call.has_more_outputs() ? call.output(table_axes) : nullptr;
  if (!call.ready()) return;
  const long rows = call['r'], width = call['w'], classes = call['v'], padded = round_up(classes);

  const Scratch<long> places(rows);
  long count = 0;
  for (long n = 0; n < rows; n++) {
    losses[n] = 0;
    if (weights[n] == 0) {
      if (d_hidden) std::fill_n(d_hidden + n * width, width, 0.0F);
      continue;
    }
    if (!call.require_within(targets + n, 1, 0, classes)) return;
    places[count++] = n;
  }

  const long most = std::max(kFewestRows, kLogitsInBlock / std::max(padded, 1L));
  const long blocks = std::max(1L, ceil_div(count, most)), height = ceil_div(count, blocks);
  const Scratch input_room(height * width), logit_room(height * padded);
  const Output inputs = {input_room, width}, logits = {logit_room, padded};
  const Weights projection = turned ? table.transposed() : table;
  for (long block = 0; block < blocks; block++) {
    const long* own = places + count * block / blocks;
    const long size = count * (block + 1) / blocks - count * block / blocks;
    parallel_for(size, 4 * size * width, [&](long n) {
      std::copy_n(hidden + own[n] * width, width, inputs.from(n, 0).data);
    });
    product(inputs, projection, {size, width, classes}, logits);
    parallel_for(size, 20 * size * classes, [&](long n) {
      losses[own[n]] =
          softmax_loss(logits.from(n, 0).data, classes, targets[own[n]], weights[own[n]]);
    });
    if (!d_hidden) continue;
    if (d_table && turned) add_outer(logits, inputs, {classes, size, width}, d_table, block == 0);
    if (d_table && !turned) add_outer(inputs, logits, {width, size, classes}, d_table, block == 0);
    product(logits, projection.transposed(), {size, classes, width}, inputs);
    parallel_for(size, 4 * size * width, [&](long n) {
      std::copy_n(inputs.from(n, 0).data, width, d_hidden + own[n] * width);
    });
  }
}

const Kernel kCrossEntropy("cross_entropy", cross_entropy);

}  // namespace
}  // namespace trainshed
