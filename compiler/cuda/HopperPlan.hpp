#pragma once

#include "compiler/cuda/Product.hpp"

namespace quadrel::compiler::gpu {

/// One tiling of a product for kernels/wgmma.cuh, which explains the words.
struct HopperPlan {
  int64_t tileM = 64;
  int64_t tileN = 64;
  int64_t groups = 1;
  int64_t teams = 1;
  int64_t splits = 1;
  /// The blocks that fit on a multiprocessor. With two, the next kernel can start beside this one.
  int64_t residents = 1;
  bool paired = false;
  bool promotes = false;
  int64_t stages = 0;
  int64_t blocks = 0;
  /// An estimate, which only has to rank the plans.
  double cycles = 0;
  /// Whether it is for kernels/bf16x6.cuh, with a warpgroup of splitters.
  bool isEmulated = false;

  int64_t consumers() const { return groups * teams; }
  /// The registers that a thread spends on sums.
  int64_t sums() const { return (tileM * tileN / (128 * groups)) + (promotes ? tileN / 2 : 0); }
  /// Whether the producer has a whole warpgroup, which gives its registers to the teams.
  bool tradesRegisters() const;
  /// The registers of a team's thread.
  int64_t registers() const;
  int64_t threads() const {
    return (128 * (consumers() + (isEmulated ? 1 : 0))) + (tradesRegisters() ? 128 : 32);
  }
  /// The shared memory that holds the limbs of the right operand.
  int64_t limbBytes() const { return isEmulated ? 3 * tileN * 128 : 0; }
  int64_t stagingBytes() const;
  int64_t sharedBytes() const;
};

/// The steps of 128 bytes along k, with those of an addend.
int64_t stepsOf(const Context &context, const Product &product);

/// Up to `count` plans, the likeliest first. In a step of training they all sum in the same order.
std::vector<HopperPlan> planForHopper(const Context &context, const Product &product,
                                      int64_t count);

} // namespace quadrel::compiler::gpu
