#include "compiler/cuda/MatrixVector.hpp"

#include "compiler/cuda/Access.hpp"
#include "compiler/cuda/Packed.hpp"
#include "compiler/cuda/Templates.hpp"
#include "lib/support/Overloaded.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace quadrel::compiler::gpu {
namespace {

constexpr int64_t tileRows = 16;
/// The bytes of a row that a thread takes at once, and that a warp does.
constexpr int64_t runBytes = 32;
constexpr int64_t warpBytes = 4 * runBytes;

struct Problem {
  Problem(const Context &context, const Kernel &kernel)
      : packed(std::get_if<ir::PackedContract>(&kernel.anchor)),
        type(context.typeOf(kernel.inputs[0])),
        x{kernel.inputs[0].tensor, asRows(kernel.inputs[0].view)}, m(x.view.extent(0)),
        n(kernel.shape.back()), k(x.view.extent(1)),
        bits(packed != nullptr ? packed->bits : 8 * sizeOf(type)),
        onTensorCores(isHalf(type) && context.hasTensorCoresFor(type)), weights(kernel.inputs[1]) {
    const View &view = weights.view;
    weights.view =
        packed != nullptr ? *view.reshaped({n, rowBytes()}) : asRows(view.transposed({0, 2, 1}));
  }

  int64_t rowBytes() const { return k * bits / 8; }
  /// The weights in a thread's run.
  int64_t run() const { return 8 * runBytes / bits; }
  /// With the sums of a packed product's halves of runs.
  int64_t xBytes() const {
    return (m * ((roundUp(k, 4 * run()) * sizeOf(type)) + 64)) +
           (packed != nullptr ? 8 * k / run() : 0);
  }

  const ir::PackedContract *packed;
  DType type;
  /// [m, k].
  Operand x;
  int64_t m, n, k, bits;
  bool onTensorCores;
  /// [n, k], or the codes as [n, bytes].
  Operand weights;
};

/// One way to run kernels/matvec.cuh, which explains the words.
struct Plan {
  Plan(const cuda::Gpu &gpu, const Problem &problem, bool isPaired) {
    constexpr int64_t smallRow = 2048;
    const int64_t tiles = ceilDiv(problem.n, isPaired ? tileRows / 2 : tileRows);
    const int64_t pieces = ceilDiv(problem.rowBytes(), warpBytes);
    // Packed weights take more warps than reading them does: two blocks, or one of twice the size.
    const bool isPacked = problem.packed != nullptr;
    const bool isWide = isPacked && problem.m == 1 && pieces >= 16 && tiles <= gpu.multiprocessors;
    warps = isWide ? 16 : warpsFor(pieces);
    const bool isSmall = tiles <= 2 * gpu.multiprocessors && problem.rowBytes() <= smallRow;
    const int64_t together = isSmall || (isPacked && problem.m <= 8) ? 2 : 1;
    blocks = std::min(tiles, together * gpu.multiprocessors);
    residents = ceilDiv(blocks, gpu.multiprocessors);

    // Every step has a fixed cost, so the best are the longest of which enough fit in the ring.
    const int64_t room = (gpu.sharedBytes * 95 / 100 / residents) - 1024;
    const int64_t own = ceilDiv(pieces, warps);
    const int64_t rest = (8 * warps * problem.m * (tileRows + 1)) + 64;
    const auto stageBytes = [&] { return (tileRows * ((warps * rounds * warpBytes) + 16)) + 8; };
    stagesX = rest + problem.xBytes() + (2 * stageBytes()) <= gpu.sharedBytes * 3 / 4;
    sharedBytes = rest + (stagesX ? problem.xBytes() : 16);
    // A packed round's scales wait in registers.
    const int64_t mostPacked = problem.m == 1 ? 2 : 1;
    for (int64_t most = isPacked ? mostPacked : 4; most > 0; --most) {
      rounds = ceilDiv(own, ceilDiv(own, most));
      const int64_t steps = ceilDiv(tiles, blocks) * ceilDiv(own, rounds);
      const int64_t fitting = (room - sharedBytes) / stageBytes();
      stages = std::min(steps, std::max<int64_t>(2, fitting));
      if (fitting >= std::min<int64_t>(steps, 2))
        break;
    }
    sharedBytes += stages * stageBytes();
  }

  /// About eight, with as few as can be left idle in a row's last segment.
  static int64_t warpsFor(int64_t pieces) {
    int64_t best = std::min<int64_t>(pieces, 8);
    for (const int64_t other : {9, 7, 10, 6, 11, 5})
      if (pieces > 8 && 10 * roundUp(pieces, other) < 9 * roundUp(pieces, best))
        best = other;
    return std::max<int64_t>(best, 4);
  }

  int64_t warps, rounds = 1, blocks, residents, stages, sharedBytes;
  bool stagesX;
};

/// The kernel that defines an inlined operand, if its anchor is one of these.
template <typename... Anchors>
const Kernel *inlinedAs(const Context &context, const Operand &operand) {
  const auto found = context.inlined.find(operand.tensor);
  return found != context.inlined.end() && isAnyOf<Anchors...>(found->second.anchor)
             ? &found->second
             : nullptr;
}

const Kernel *partnerOf(const Context &context, const Kernel &kernel) {
  for (const Operand &extra : kernel.extras)
    if (const Kernel *partner = inlinedAs<ir::Contract, ir::PackedContract>(context, extra))
      return partner;
  return nullptr;
}

void writeRows(Writer &writer, const Context &context, const Problem &problem) {
  const Kernel *kernel = inlinedAs<ir::Norm>(context, problem.x);
  const ir::Norm norm = kernel != nullptr ? std::get<ir::Norm>(kernel->anchor) : ir::Norm();
  writer.flag("NORMALISES", kernel != nullptr);
  writer.flag("CENTRED", norm.centred);
  writer.real("EPSILON", norm.epsilon);
  writer.flag("NORM_READS_WEIGHTS", kernel != nullptr && context.areWeights(kernel->extras));
  writer.operand("x", kernel != nullptr ? kernel->inputs[0] : problem.x);
  if (kernel != nullptr)
    writer.body("Norm", *kernel, chunkOf(problem.type));
}

void writeMatrix(Writer &writer, const Context &context, const Kernel &kernel, int half) {
  const Problem problem(context, kernel);
  writer.operand(fmt::format("w{}", half), problem.weights);
  if (problem.packed != nullptr) {
    writer.operand(fmt::format("scales{}", half), kernel.inputs[2]);
    writer.operand(fmt::format("zeros{}", half), kernel.inputs[3]);
  }
}

} // namespace

bool isMatrixVector(const Context &context, const Kernel &kernel) {
  constexpr int64_t leastWeights = 1 << 14;
  if (!isAnyOf<ir::Contract, ir::PackedContract>(kernel.anchor) ||
      (kernel.shape.size() == 3 && kernel.shape[0] > 1) ||
      !context.areWeights(std::span(kernel.inputs).subspan(1)))
    return false;
  const Problem problem(context, kernel);
  // With more rows, a dense matrix has better kernels, and a packed one is worth expanding.
  const int64_t mostRows = !problem.onTensorCores ? 8 : problem.packed != nullptr ? 32 : 16;
  if (!isFloat(problem.type) || problem.type == DType::F64 || problem.m > mostRows ||
      problem.n * problem.k < leastWeights || problem.rowBytes() % runBytes != 0 ||
      problem.weights.view.stride(1) != 1 ||
      runOf(problem.weights.view) < chunkOf(context.typeOf(problem.weights)))
    return false;
  const int64_t block = problem.packed != nullptr ? blockOf(kernel) : problem.run();
  return (block % problem.run() == 0 || (problem.run() % block == 0 && block >= 8)) &&
         Plan(context.gpu(), problem, false).sharedBytes <= context.gpu().sharedBytes;
}

bool absorbsNeighbours(const Context &context, const Kernel &kernel) {
  // A thread holds its share of the rows in registers.
  constexpr int64_t mostElements = 1 << 14;
  if (!isMatrixVector(context, kernel))
    return false;
  const Problem problem(context, kernel);
  return problem.m <= 8 && problem.m * problem.k <= mostElements &&
         Plan(context.gpu(), problem, false).stagesX;
}

bool hasAbsorbed(const Context &context, const Kernel &kernel) {
  return context.inlined.contains(kernel.inputs[0].tensor) || partnerOf(context, kernel) != nullptr;
}

cuda::Candidate matrixVectorCandidate(Context &context, const Kernel &kernel) {
  const Problem problem(context, kernel);
  const Kernel *partner = partnerOf(context, kernel);
  const Plan plan(context.gpu(), problem, partner != nullptr);
  Writer writer(context);
  writer.extent("M", problem.m);
  writer.extent("N", problem.n);
  writer.extent("K", problem.k);
  writer.extent("BLOCK", problem.packed != nullptr ? blockOf(kernel) : problem.k);
  writer.extent("BLOCKS", plan.blocks);
  writer.integer("BITS", problem.bits);
  writer.integer("WARPS", plan.warps);
  writer.integer("ROUNDS", plan.rounds);
  writer.integer("STAGES", plan.stages);
  // Registers are left for the next kernel, which starts to read while this one runs.
  writer.integer("RESIDENTS", problem.m > 2 || plan.warps > 12 ? 2 : 3);
  writer.integer("SHARED_BYTES", plan.sharedBytes);
  writer.flag("STAGES_X", plan.stagesX);
  writer.flag("PACKED", problem.packed != nullptr);
  writer.flag("PAIRED", partner != nullptr);
  writer.flag("ON_TENSOR_CORES", problem.onTensorCores);
  writer.flag("SCALES_SUMS", problem.packed != nullptr && problem.m == 1 && problem.bits >= 4 &&
                                 problem.onTensorCores && plan.stagesX &&
                                 2 * blockOf(kernel) >= problem.run());
  writer.alias("Element", problem.type);
  writeRows(writer, context, problem);
  writeMatrix(writer, context, kernel, 0);
  writeMatrix(writer, context, partner != nullptr ? *partner : kernel, 1);
  writer.epilogue(kernel, 1);
  if (context.gpu().arch == 90)
    writer.include("hopper");
  for (const char *part : {"warp", "packed", "ring"})
    writer.include(part);
  return {fmt::format("matvec of {} warps, {} stages", plan.warps, plan.stages),
          {writer.finish("matvec", plan.blocks, 32 * plan.warps, plan.sharedBytes)}};
}

} // namespace quadrel::compiler::gpu
