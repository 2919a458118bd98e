#include <ipudef.h>
#include <poplar/Vertex.hpp>

#include <complex>

using namespace poplar;

struct Sum : Vertex {
  Input<Vector<float>> in;
  Output<float> out;

  bool compute() {
    *out = 0;
    for (const float value : in)
      *out += value;
    return true;
  }
};

struct Increment : Vertex {
  InOut<int> value;
  int step = 1;

  void compute() { *value += step; }
};

struct Move : Vertex {
  Input<int> from;
  Output<int> to;

  void compute() { to = *from; }
};

struct Bump : Vertex {
  InOut<Vector<int>> all;
  unsigned index;

  void compute() { ++all[index]; }
};

struct Say : Vertex {
  Input<half> value;

  void compute() { printf("%s %d %.2f\n", "said", 7, *value); }
};

enum class Sign { Plus, Minus };

namespace kernels {
template <typename T, Sign S> class Scale : public MultiVertex {
public:
  InOut<Vector<T, VectorLayout::ONE_PTR, 8>> values;
  Input<T> factor;
  unsigned count;

  void compute(unsigned worker) {
    for (unsigned i = worker; i < count; i += numWorkers())
      values[i] *= S == Sign::Plus ? factor * 1 : -factor;
  }
};
template class Scale<float, Sign::Plus>;
template class Scale<half, Sign::Minus>;
} // namespace kernels

struct Lists : Vertex {
  Vector<Input<Vector<int>>> rows;
  Input<VectorList<int, VectorListLayout::DELTANELEMENTS>> ragged;
  Vector<Output<int>> sums;
  Vector<int> weights;
  int offsets[2];
  int runs;

  void compute() {
    ++runs;
    for (unsigned i = 0; i < sums.size(); ++i) {
      int sum = offsets[i % 2] * runs;
      for (const int value : rows[i])
        sum += value * weights[i];
      for (const int value : ragged[i])
        sum += value;
      sums[i] = sum;
    }
  }
};

struct Wide : Vertex {
  Input<Vector<half, VectorLayout::SPAN, 8>> in;
  Output<Vector<half4>> squares;
  Output<Vector<float>> powers;

  void compute() {
    const half4 four = *reinterpret_cast<const half4 *>(&in[0]);
    squares[0] = four * four;
    const half2 two = {in[0], in[1]};
    const float2 wide = {ipu::sqrt(two)[1], std::exp(static_cast<float>(two[0]))};
    powers[0] = wide[0];
    powers[1] = wide[1];
    powers[2] = tanh(in[0]);
    powers[3] = std::numeric_limits<half>::lowest();
    const std::complex<float> z(in[1], in[3]);
    const std::complex<float> quotient = z * z / std::complex<float>(in[0], in[3]);
    powers[4] = quotient.real();
    powers[5] = quotient.imag() * std::abs(z);
  }
};

/// Does the wrong thing that `mode` names.
struct Faulty : Vertex {
  Input<Vector<int>> in;
  Output<Vector<int>> out;
  int mode;
  unsigned index;

  bool compute() {
    if (mode == 0)
      out[index] = 1;
    if (mode == 1)
      in[index] = 1;
    if (mode == 2)
      out[0] = 5 / in[0];
    if (mode == 3)
      out[0] = in[index];
    assert(mode != 4);
    return mode != 5;
  }
};

/// Writes every byte value, and counts its calls.
struct Bytes : Vertex {
  Output<Vector<unsigned char>> out;
  InOut<int> calls;

  void compute() {
    for (unsigned i = 0; i < out.size(); ++i)
      out[i] = i;
    ++*calls;
  }
};

struct Accumulate : Vertex {
  Output<float> out;

  void compute() { *out += 1; }
};

struct Quotient : Vertex {
  Input<float> a;
  Input<float> b;
  Output<float> out;

  void compute() { *out = a / b; }
};
