#pragma once

#include "lib/ir/Ops.hpp"

namespace quadrel::ir {

/// The type in which a transform of that length is summed.
DType fourierType(DType type, int64_t length);

struct Fourier {
  /// The signal is cut or padded with zeros to this.
  int64_t length = 1;
  /// The inverse is divided by the length.
  bool inverse = false;
  /// The spectrum is that of a real signal, and only has the bins up to length / 2.
  bool oneSided = false;
};

/// The discrete transform along `axis`. The last axis of `x` holds a real part, and perhaps an
/// imaginary one. That of the result holds both, unless the transform is a one-sided inverse.
Value fourier(Value x, int64_t axis, const Fourier &options);

} // namespace quadrel::ir
