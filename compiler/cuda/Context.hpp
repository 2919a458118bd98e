#pragma once

#include "compiler/cuda/Inline.hpp"
#include "lib/cuda/Program.hpp"

#include <map>
#include <span>

namespace quadrel::compiler::gpu {

using Candidates = std::vector<cuda::Candidate>;

/// The scatters of a new key and a new value, which the attention over their caches does itself.
struct Appends {
  Kernel keys;
  Kernel values;
  /// Whether no earlier step writes either cache.
  bool areFirstWrites = false;
};

/// What is left of a norm that has been folded into the products around it. The product that writes
/// its operand also writes, for each piece of each row, the mean and the sum of the squared
/// distances from that mean. The products that read its result merge those.
struct RowMoments {
  /// f32 [pieces in a row, rows, 2].
  cuda::BufferId pieces = -1;
  int64_t columns = 0;
  ir::Norm norm;
};

/// The program being built. Tensor i of the kernel program is its buffer i, and tensors that
/// share memory have been given one number.
class Context {
public:
  Context(const KernelProgram &kernels, const cuda::Gpu &gpu, int64_t breadth);

  const cuda::Gpu &gpu() const { return program.gpu; }
  DType typeOf(const Operand &operand) const { return program.buffers[operand.tensor].type; }
  /// Whether no step of the program writes it, so that a kernel may read it before it waits for the
  /// kernels before it. That holds for a constant and a resident parameter, but not a mutable one.
  bool isWeight(const Operand &operand) const {
    const cuda::Buffer &buffer = program.buffers[operand.tensor];
    return buffer.prepared || buffer.role == ir::ParameterRole::Resident;
  }
  bool areWeights(std::span<const Operand> operands) const;
  bool hasTensorCoresFor(DType type) const;
  /// Whether the type is f32 that must keep its accuracy, as kernels/limbs.cuh lets it on Hopper.
  bool emulates(DType type) const { return type == DType::F32 && !tf32 && gpu().arch == 90; }

  cuda::BufferId addBuffer(DType type, int64_t size);
  /// Names the KERNEL in `text`, and returns its index. Equal texts are stored once.
  std::int32_t addSource(std::string_view family, std::string text);

  cuda::Program program;
  InlinedTensors inlined;
  /// By the attention's first result.
  std::map<TensorId, Appends> appends;
  /// By the first result of the product that writes them, and of each that reads them. In a
  /// reader's body, anchor 1 is the row's mean and anchor 2 is the factor that normalises the row.
  std::map<TensorId, RowMoments> writtenMoments;
  std::map<TensorId, RowMoments> readMoments;
  /// How many tilings of a product or an attention become candidates.
  int64_t breadth;
  /// Whether the program is a step of training.
  bool isTraining = false;
  /// The half in which a step of mixed precision stores its activations. A value is rounded to it
  /// only as it is stored.
  std::optional<DType> storageHalf;
  /// Whether the kernel at hand may multiply f32 as TF32.
  bool tf32 = false;
  /// The body of a branch or a loop cannot hold all that a library may put in a graph.
  bool allowsLibraries = true;

private:
  std::map<std::string, std::int32_t> sourceByName_;
};

} // namespace quadrel::compiler::gpu
