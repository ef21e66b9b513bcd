// A frozen layer with a low-rank adapter: y = x w + scale (x a) b.
#include "call.h"
#include "matrix.h"

namespace trainshed {
namespace {

struct Adapter {
  const float* x;
  Weights w;
  const float *a, *b;
  float scale;

  explicit Adapter(Call& call)
      : x(call.input("mk")),
        w(call.weights("kn")),
        a(call.input("kr")),
        b(call.input("rn")),
        scale(static_cast<float>(call.number("scale"))) {}

  // The narrow side of the adapter, in either pass.
  void scaled_product(Matrix left, Matrix right, Shape shape, float* low) const {
    product(left, right, shape, {low, shape.n});
    for_each_vec(shape.m * shape.n,
                 [&](long at, long n) { store(low + at, scale * load(low + at, n), n); });
  }
};

void adapted(Call& call) {
  const Adapter in(call);
  float *y = call.output("mn"), *low = call.output("mr");
  if (!call.ready()) return;
  const long m = call['m'], k = call['k'], n = call['n'], r = call['r'];
  in.scaled_product({in.x, k}, {in.a, r}, {m, k, r}, low);
  product({low, r}, Matrix{in.b, n}, {m, r, n}, {y, n});
  product({in.x, k}, in.w, {m, k, n}, {y, n}, {y, n});
}

void adapted_gradient(Call& call) {
  const Adapter in(call);
  const float *low = call.input("mr"), *d_y = call.input("mn");
  float *d_x = call.output("mk"), *d_a = call.output("kr"), *d_b = call.output("rn");
  if (!call.ready()) return;
  const long m = call['m'], k = call['k'], n = call['n'], r = call['r'];
  const Scratch d_low(m * r), turned_d_a(r * k);
  in.scaled_product({d_y, n}, {in.b, 1, n}, {m, n, r}, d_low);
  product({low, 1, r}, Matrix{d_y, n}, {r, m, n}, {d_b, n});
  // A result only `r` wide would leave most of each tile empty.
  product({d_low, 1, r}, Matrix{in.x, k}, {r, m, k}, {turned_d_a, k});
  for (long i = 0; i < k; i++) {
    for (long j = 0; j < r; j++) d_a[i * r + j] = turned_d_a[j * k + i];
  }
  product({d_low, r}, Matrix{in.a, 1, r}, {m, r, k}, {d_x, k});
  product({d_y, n}, in.w.transposed(), {m, n, k}, {d_x, k}, {d_x, k});
}

const Kernel kAdapted("adapted", adapted), kAdaptedGradient("adapted_gradient", adapted_gradient);

}  // namespace
}  // namespace trainshed
