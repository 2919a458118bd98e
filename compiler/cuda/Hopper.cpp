// Writes kernels/wgmma.cuh for a plan, with the tensor maps through which it reads.
#include "compiler/cuda/Access.hpp"
#include "compiler/cuda/FoldNorms.hpp"
#include "compiler/cuda/HopperPlan.hpp"
#include "compiler/cuda/Wgmma.hpp"
#include "compiler/cuda/training/RolledEpilogue.hpp"

#include <fmt/core.h>

namespace quadrel::compiler::gpu {
namespace {

struct Maps {
  cuda::TensorMap lhs;
  cuda::TensorMap rhs;
};

/// [batch, rows, k] as [rows, batch, k], or if it is turned as [k, batch, rows]. A batch that
/// broadcasts shrinks to one.
std::optional<cuda::Strided> rowsFirst(Operand operand, bool isTurned) {
  if (operand.view.stride(0) == 0)
    operand.view.axes[0].clear();
  operand.view = operand.view.transposed(isTurned ? Axes{2, 0, 1} : Axes{1, 0, 2});
  return asStrided(operand);
}

/// The limits of the copy engine's im2col mode.
bool engineTakes(const std::vector<ir::Window> &window) {
  const int64_t reach = window.size() == 2 ? 128 : 16;
  return window.size() <= 3 && std::ranges::all_of(window, [&](const ir::Window &along) {
           return along.stride <= 8 && along.padLow < reach && along.padHigh < reach &&
                  along.span() <= reach;
         });
}

std::optional<Maps> mapsOf(const Product &product) {
  const ir::Convolve *convolve = product.convolve;
  std::optional<cuda::Strided> lhs;
  std::optional<cuda::Strided> rhs;
  if (product.gradient != nullptr) {
    const std::vector<ir::Window> &window = product.gradient->forward.window;
    lhs = rowsFirst(product.lhs, true);
    rhs = asStrided(product.rhs);
    const bool isChunked =
        isHalf(product.type) && product.m % 8 == 0 && runOf(product.rhs.view) >= 8;
    if (!lhs || !rhs || product.batch > 1 || !isChunked || !engineTakes(window) ||
        product.wholeK > INT32_MAX / 2)
      return std::nullopt;
    return Maps{{*lhs}, {*rhs, {}, window}};
  }
  if (convolve == nullptr) {
    lhs = rowsFirst(product.lhs, product.lhsIsTurned);
    rhs = rowsFirst(product.rhs, product.rhsIsTurned);
  } else if (product.batch == 1 && engineTakes(convolve->window)) {
    lhs = asStrided(product.lhs);
    if (const auto taps = product.rhs.view.reshaped({product.n, product.taps, product.depth}))
      rhs = asStrided({product.rhs.tensor, *taps});
  }
  if (!lhs || !rhs || std::max(product.m, product.n) > std::numeric_limits<std::int32_t>::max())
    return std::nullopt;
  return Maps{{*lhs, {}, convolve != nullptr ? convolve->window : std::vector<ir::Window>()},
              {*rhs}};
}

/// Loads what a tap reads of successive places of the window, from that of `pixel` on.
std::string pixelsCall(const cuda::TensorMap &map, std::string_view pixel, std::string_view tap,
                       std::string_view channel) {
  std::string corner;
  std::string shifts;
  int64_t pixels = 1;
  int64_t taps = 1;
  for (size_t axis = map.window.size(); axis-- > 0;) {
    const ir::Window &along = map.window[axis];
    const int64_t outputs = along.outputSize(map.tensor.shape[axis + 1]);
    corner += fmt::format("int({} / {} % {}) * {} - {}, ", pixel, pixels, outputs, along.stride,
                          along.padLow);
    shifts += fmt::format(", u32({}) / {} % {} * {}", tap, taps, along.size, along.dilation);
    pixels *= outputs;
    taps *= along.size;
  }
  return fmt::format("loadPixels(to, map, barrier, {}, {}{} / {}{})", channel, corner, pixel,
                     pixels, shifts);
}

const char *batchOf(const cuda::TensorMap &map) {
  return map.tensor.shape[1] > 1 ? "tile.batch" : "0";
}

std::string loadLeftFunction(std::string_view name, const Product &product,
                             const cuda::TensorMap &map) {
  std::string left = fmt::format("loadBox(to, map, barrier, k, {}, tile.m)", batchOf(map));
  if (!map.window.empty())
    left = pixelsCall(map, "tile.m", "tap", "k");
  else if (product.lhsIsTurned)
    left = fmt::format("UNROLL for (int m = 0; m < TILE_M; m += 64)\n    loadBox(to + m * 128, "
                       "map, barrier, tile.m + m, {}, tile.firstK() + k)",
                       batchOf(map));
  return fmt::format("DEVICE void {}(u32 to, const TensorMap &map, u32 barrier, "
                     "const Tile &tile, int tap, int k) {{\n  {};\n}}\n",
                     name, left);
}

std::string loadPanelFunction(const Product &product, const cuda::TensorMap &map) {
  const std::string right =
      map.window.empty() ? fmt::format("loadBox<PAIRED>(to, map, barrier, n, {}, k)", batchOf(map))
                         : pixelsCall(map, "k", fmt::format("n / {}", product.tapPitch),
                                      fmt::format("n % {}", product.tapPitch));
  return fmt::format("DEVICE void loadRhsPanel(u32 to, const TensorMap &map, u32 barrier, "
                     "const Tile &tile, u32 n, u32 k) {{\n  {};\n}}\n",
                     product.rhsIsTurned ? right : "");
}

/// A thread's sums are pairs of columns, 8 apart. If the copy engine deals out the right operand's
/// rows to match, they are `width` neighbours instead, which it can finish where they are.
std::optional<cuda::TensorMap> dealtRows(const Product &product, const cuda::Strided &rhs,
                                         int64_t rows, int64_t width) {
  const int64_t group = 4 * width;
  const int64_t pitch = rhs.strides[0];
  // Any gap between a convolution's taps was made by arrange(), and holds zeros.
  const int64_t tapPitch = roundUp(product.depth, engineRowBytes / sizeOf(product.type));
  const bool hasOnePlane =
      rhs.shape[1] == 1 || (product.convolve != nullptr && rhs.strides[1] == tapPitch);
  if (width < 4 || product.n % group != 0 || rows % group != 0 || !hasOnePlane)
    return std::nullopt;
  return cuda::TensorMap{{rhs.address,
                          {product.n / group, width / 2, 4, 2,
                           rhs.shape[1] == 1 ? product.k : product.taps * tapPitch},
                          {group * pitch, 2 * pitch, width * pitch, pitch, 1}},
                         {rows / group, width / 2, 4, 2}};
}

/// Declares what kernels/rowmoments.cuh needs, with a folded norm or without one.
void writeMoments(Writer &writer, const Product &product) {
  const RowMoments read = product.readMoments != nullptr ? *product.readMoments : RowMoments();
  writer.flag("WRITES_MOMENTS", product.writtenMoments != nullptr);
  writer.flag("READS_MOMENTS", product.readMoments != nullptr);
  writer.integer("NORM_PIECES", std::max<int64_t>(read.columns / momentColumns, 1));
  writer.flag("CENTRED", read.norm.centred);
  writer.real("EPSILON", read.norm.epsilon);
  if (product.writtenMoments != nullptr)
    writer.pointer("writtenMoments", product.writtenMoments->pieces);
  if (product.readMoments != nullptr)
    writer.pointer("readMoments", read.pieces);
  writer.include("rowmoments");
}

/// Ends the text with kernels/bf16x6.cuh, after the template that it completes.
cuda::KernelLaunch finishEmulated(Writer &writer, const Product &product, const HopperPlan &plan) {
  writer.integer("SPLITTER_REGISTERS", plan.residents == 1 ? 64 : 56);
  product.writeOperands(writer);
  for (const char *name : {"warp", "limbs", "wgmma"})
    writer.include(name);
  writer.code(multiplyHeldFunction(DType::BF16, plan.tileN, false));
  return writer.finish("bf16x6", plan.blocks, plan.threads(), plan.sharedBytes());
}

/// The tensor maps of each of the kernel's products, with their boxes.
struct Operands {
  std::vector<Product> products;
  std::vector<Maps> maps;
  bool areDealt = false;
};

Operands operandsOf(const Context &context, const Product &product, const HopperPlan &plan,
                    int64_t width) {
  Operands operands{{product}};
  if (const Kernel *second = product.addend != nullptr ? product.addend : product.gate)
    operands.products.emplace_back(context, *second);
  const int64_t rhsRows = plan.paired || product.gate != nullptr ? plan.tileN / 2 : plan.tileN;
  const auto setBox = [&](cuda::TensorMap &map, int64_t rows) {
    map.box = map.window.empty() ? Shape{rows, 1} : Shape{rows};
  };
  std::vector<cuda::TensorMap> dealt;
  for (const Product &each : operands.products) {
    Maps &maps = operands.maps.emplace_back(*mapsOf(each));
    setBox(maps.lhs, product.lhsIsTurned ? 64 : plan.tileM);
    setBox(maps.rhs, product.rhsIsTurned ? 64 : rhsRows);
    if (const auto rows = dealtRows(each, maps.rhs.tensor, rhsRows, width))
      dealt.push_back(*rows);
  }
  operands.areDealt = dealt.size() == operands.maps.size() && plan.splits == 1 &&
                      !product.rhsIsTurned && !isRolled(context, product, plan);
  for (size_t i = 0; operands.areDealt && i < dealt.size(); ++i)
    operands.maps[i].rhs = dealt[i];
  return operands;
}

/// Declares what kernels/wgmma.cuh needs, with a second product or without one.
void writeSecondProduct(Writer &writer, const Operands &operands) {
  const Product &first = operands.products.front();
  const Product &last = operands.products.back();
  writer.integer("SIDES", first.sides());
  writer.extent("ADDEND_TAPS", first.addend != nullptr ? last.taps : 0);
  writer.extent("ADDEND_DEPTH", last.depth);
  writer.code(loadLeftFunction("loadAddendLhs", last, operands.maps.back().lhs));
  writer.code(fmt::format("#undef HAS_SECOND\n#define HAS_SECOND {}\n", operands.maps.size() - 1));
}

/// A kernel that reads more than it writes is likely to follow one that wrote all that, first rows
/// first. So the last rows are those that the L2 cache still has.
bool runsBackwards(const Context &context, const Product &product) {
  constexpr int64_t cachedBytes = 16 << 20;
  const int64_t elements = elementCount(product.lhs.view.shape());
  return !context.isTraining && elements * sizeOf(product.type) > cachedBytes &&
         elements > product.batch * product.m * product.n;
}

cuda::Candidate candidateOf(Context &context, const Product &product, const HopperPlan &plan) {
  const int64_t rounds = ceilDiv(product.tiles(plan.tileM, plan.tileN) * plan.splits, plan.blocks);
  const int64_t width = widthFor(context, *product.kernel, product.n);
  const bool rolled = isRolled(context, product, plan);
  const Operands operands = operandsOf(context, product, plan, width);
  const Maps &maps = operands.maps.front();
  Writer writer(context);
  writer.flag("BACKWARDS", rounds > 1 && runsBackwards(context, product));
  writer.flag("PAIRED", plan.paired);
  writer.flag("LHS_IS_TURNED", product.lhsIsTurned);
  writer.flag("RHS_IS_TURNED", product.rhsIsTurned);
  writer.flag("PROMOTES", plan.promotes);
  writer.flag("DEALT", operands.areDealt);
  writer.flag("EMULATED", plan.isEmulated);
  writer.integer("LIMB_BYTES", plan.limbBytes());
  writer.flag("ROLLED", rolled);
  writer.integer("THREADS", plan.threads());
  writer.extent("BLOCKS", plan.blocks);
  writer.integer("GROUPS", plan.groups);
  writer.integer("TEAMS", plan.teams);
  writer.integer("SPLITS", plan.splits);
  writer.integer("STAGES", plan.stages);
  writer.integer("RESIDENTS", plan.residents);
  writer.integer("STAGING_BYTES", plan.stagingBytes());
  writer.integer("TEAM_REGISTERS", plan.tradesRegisters() ? plan.registers() : 0);
  writer.integer("PRODUCER_REGISTERS", plan.consumers() == 2 && !plan.isEmulated ? 40 : 32);
  // Emulation keeps a step's products and limbs in some of them.
  writer.integer("REGISTERS", plan.registers() - (plan.isEmulated ? plan.sums() + 24 : 0));
  writer.flag("REUSES_STAGES",
              rounds * ceilDiv(stepsOf(context, product), plan.splits) > plan.stages);
  writer.flag("RHS_IS_WEIGHT", std::ranges::all_of(operands.products, [&](const Product &each) {
                return context.isWeight(each.rhs);
              }));
  writer.flag("RHS_HAS_BATCH",
              product.convolve == nullptr && !operands.areDealt && maps.rhs.tensor.shape[1] > 1);
  product.writeTiles(writer, plan.tileM, plan.tileN / product.sides(), width);
  writer.include("hopper");
  writeMoments(writer, product);
  writer.code(loadLeftFunction("loadLhs", product, maps.lhs));
  writer.code(loadPanelFunction(product, maps.rhs));
  writeSecondProduct(writer, operands);
  const std::vector<DType> &encodings = product.kernel->encodings;
  writer.code(product.hasCodes() ? multiplyCodesFunction(encodings[0], encodings[1], plan.tileN)
                                 : multiplyFunction(product.type, plan.tileN, product.lhsIsTurned,
                                                    product.rhsIsTurned));
  const int64_t cluster = plan.paired ? 2 : plan.splits;
  writer.code(fmt::format("#undef CLUSTER\n#define CLUSTER {}\n",
                          cluster > 1 ? fmt::format("__cluster_dims__({}, 1, 1)", cluster) : ""));

  if (rolled) {
    writer.include("wgmma");
    writeRolledEpilogue(writer, context, product, plan);
  }
  cuda::KernelLaunch launch = plan.isEmulated
                                  ? finishEmulated(writer, product, plan)
                                  : writer.finish(rolled ? "wgmmarolled" : "wgmma", plan.blocks,
                                                  plan.threads(), plan.sharedBytes());
  for (const Maps &each : operands.maps)
    launch.maps.insert(launch.maps.end(), {each.lhs, each.rhs});
  launch.prefetch.emplace();
  for (cuda::TensorMap &map : launch.maps)
    map.keepsF32 = plan.isEmulated;
  return {fmt::format("{} {}x{} groups {} teams {} split {} stages {} residents {}{}",
                      plan.isEmulated ? "bf16x6" : "wgmma", plan.tileM, plan.tileN, plan.groups,
                      plan.teams, plan.splits, plan.stages, plan.residents,
                      plan.paired ? " paired" : ""),
          {launch}};
}

} // namespace

bool suitsHopper(const Context &context, const Product &product) {
  return context.gpu().arch == 90 && mapsOf(product);
}

Candidates hopperCandidates(Context &context, const Product &product, int64_t count) {
  if (!suitsHopper(context, product))
    return {};
  Candidates candidates;
  for (const HopperPlan &plan : planForHopper(context, product, count))
    candidates.push_back(candidateOf(context, product, plan));
  return candidates;
}

} // namespace quadrel::compiler::gpu
