#include "compiler/cuda/Product.hpp"

#include "compiler/cuda/Access.hpp"
#include "compiler/cuda/FoldNorms.hpp"
#include "compiler/cuda/MatrixVector.hpp"
#include "compiler/cuda/training/ColumnSums.hpp"
#include "compiler/kernel/Bodies.hpp"

#include <fmt/core.h>

#include <utility>

namespace quadrel::compiler::gpu {
namespace {

/// With fewer multiplies than this, the libraries lose to Hopper's kernel, which starts while the
/// one before it runs. They would only cost the time to load them.
constexpr int64_t largeProduct = int64_t{1} << 28;
/// A shorter sum of f32 is as quick off the tensor cores, and can be more accurate there.
constexpr int64_t shortestEmulated = 64;

bool runsAlongLastAxis(const View &view) {
  return !view.axes.back().empty() && view.axes.back().back().stride == 1;
}

/// Defines `rhsAt`, which gives an element of the right operand.
void writeRhsAt(Writer &writer, const Product &product) {
  std::string body = "  Index row;\n  return rhsRow(a, batch, n, row) ? rhsValue(element(a.w, row, "
                     "k)) : Value(0);\n";
  if (product.gradient != nullptr) {
    const Shape image = product.rhs.view.shape();
    writeLocate(writer, image, product.gradient->forward.window, "w");
    body = fmt::format(
        "  Index row;\n  const bool inside = locate(a, k, n / {0}, row) && n % {0} < {1};\n"
        "  return inside ? element(a.w, row, batch * {1} + n % {0}) : Value(0);\n",
        product.tapPitch, image.back() / product.batch);
  }
  writer.code(fmt::format(
      "DEVICE Value rhsAt(const Args &a, Index batch, Index n, Index k) {{\n{}}}\n", body));
}

double epilogueCostOf(const Context &context, const Kernel &kernel) {
  double bytes = 0;
  for (const Operand &extra : kernel.extras)
    bytes += extra.view.isContiguous() ? sizeOf(context.typeOf(extra)) : 0;
  for (const TensorId result : storedResultsOf(kernel))
    bytes += sizeOf(context.program.buffers[result].type);
  const double operations =
      std::ranges::count(kernel.body.instructions, Instruction::Kind::Apply, &Instruction::kind);
  return std::max({1.0, bytes / 3, operations / 6});
}

Candidates dotCandidates(Context &context, const Product &product) {
  if (product.convolve != nullptr || product.m > 8 || !runsAlongLastAxis(product.rhs.view))
    return {};
  constexpr int64_t warps = 4;
  Writer writer(context);
  writer.integer("THREADS", 32 * warps);
  writer.integer("ALONG", std::min(runOf(product.rhs.view), chunkOf(product.type)));
  writer.flag("RHS_IS_WEIGHT", product.readsWeight(context));
  product.writeOperands(writer);
  product.writeTiles(writer, product.m, 1, 1);
  return {{"dot", {writer.finish("dot", ceilDiv(product.batch * product.n, warps), 32 * warps)}}};
}

void append(Candidates &to, Candidates more) { std::ranges::move(more, std::back_inserter(to)); }

/// For a matrix in a buffer that lies as [K, N]. cuBLASLt reads it there. Our own kernels run along
/// K, so their candidates start with a transpose.
Candidates depthMajorCandidates(Context &context, const Product &product) {
  Candidates candidates =
      context.allowsLibraries ? libraryCandidates(context, product) : Candidates();
  const int64_t libraries = std::ssize(candidates);
  const Shape shape = product.rhs.view.shape();
  // Codes may differ in type from the left operand's.
  const DType type = context.typeOf(product.rhs);
  const cuda::BufferId turned = context.addBuffer(type, elementCount(shape));
  const cuda::Launch transpose = elementwiseKernel(context, copyKernel(product.rhs, type, turned));
  Kernel kernel = *product.kernel;
  kernel.inputs[1] = {turned, View::contiguous(shape).transposed({0, 2, 1})};
  const bool allowedLibraries = std::exchange(context.allowsLibraries, false);
  for (cuda::Candidate &candidate : productCandidates(context, kernel)) {
    candidate.name.insert(0, "a transpose and ");
    candidate.launches.insert(candidate.launches.begin(), transpose);
    candidates.push_back(std::move(candidate));
  }
  context.allowsLibraries = allowedLibraries;
  // With so many rows, the tensor cores repay the transpose of f32.
  if (product.isEmulated && product.m >= 256)
    std::rotate(candidates.begin(), candidates.begin() + libraries, candidates.end() - 1);
  return candidates;
}

/// Only the kernels that work out each address for themselves can follow the indices.
Candidates gatheredCandidates(Context &context, const Product &product) {
  Candidates candidates = dotCandidates(context, product);
  if (product.m > 4 && context.hasTensorCoresFor(product.type) && product.isChunked())
    append(candidates, mmaCandidates(context, product, context.breadth));
  candidates.push_back(simtCandidate(context, product));
  return candidates;
}

} // namespace

Product::Product(const Context &context, const Kernel &kernel)
    : kernel(&kernel), convolve(std::get_if<ir::Convolve>(&kernel.anchor)),
      gradient(std::get_if<ir::WeightGradient>(&kernel.anchor)),
      type(context.typeOf(kernel.inputs[0])), lhs(kernel.inputs[0]), rhs(kernel.inputs[1]) {
  if (convolve != nullptr) {
    const Shape weights = rhs.view.shape();
    batch = convolve->groups;
    m = elementCount(kernel.shape) / weights.front();
    n = weights.front() / batch;
    k = elementCount(weights) / weights.front();
    depth = weights.back();
    rhs.view = *rhs.view.reshaped({batch, n, k});
  } else if (gradient != nullptr) {
    std::swap(lhs, rhs);
    batch = gradient->forward.groups;
    m = kernel.shape.front() / batch;
    k = depth = elementCount(lhs.view.shape()) / kernel.shape.front();
    n = tapPitch = rhs.view.shape().back() / batch;
    for (const ir::Window &along : gradient->forward.window)
      n *= along.size;
    lhs.view = lhs.view.reshaped({k, batch, m})->transposed({1, 2, 0});
    lhsIsTurned = rhsIsTurned = true;
  } else {
    batch = kernel.shape[0];
    m = kernel.shape[1];
    n = kernel.shape[2];
    k = depth = lhs.view.extent(2);
    rhs.view = rhs.view.transposed({0, 2, 1});
    if (std::holds_alternative<ir::GatherContract>(kernel.anchor))
      indices = &kernel.inputs[2];
    const bool mayTurn = context.gpu().arch == 90 && context.isTraining && indices == nullptr;
    lhsIsTurned = mayTurn && isTurned(lhs, type);
    rhsIsTurned = mayTurn && m >= 32 && isTurned(rhs, type);
  }
  taps = k / depth;
  wholeK = k;
  isEmulated = context.emulates(type) && gradient == nullptr && indices == nullptr &&
               k >= shortestEmulated && depth * sizeOf(type) >= engineRowBytes / 2;
  if (context.isTraining || hasCodes())
    epilogueCost = epilogueCostOf(context, kernel);
  writtenMoments = momentsOf(context.writtenMoments, kernel);
  readMoments = momentsOf(context.readMoments, kernel);
  if (indices == nullptr && kernel.inputs.size() > 2) {
    const bool isGated =
        std::ranges::any_of(kernel.body.instructions, [&](const Instruction &each) {
          return each.kind == Instruction::Kind::Anchor && anchorIndexOf(each) == anchors();
        });
    (isGated ? gate : addend) = &context.inlined.at(kernel.inputs[2].tensor);
  }
}

bool Product::isChunked() const {
  const int64_t chunk = chunkOf(type);
  return (lhsIsTurned || (depth % chunk == 0 && runOf(lhs.view) >= chunk)) &&
         (rhsIsTurned || (depth % chunk == 0 && runOf(rhs.view) >= chunk));
}

void Product::writeTiles(Writer &writer, int64_t tileM, int64_t tileN, int64_t width) const {
  writer.extent("BATCH", parts * batch);
  writer.extent("PARTS", parts);
  writer.extent("WHOLE_K", wholeK);
  writer.extent("M", m);
  writer.extent("N", n);
  writer.extent("K", k);
  writer.extent("TAPS", taps);
  writer.extent("DEPTH", depth);
  writer.integer("TILE_M", tileM);
  writer.integer("TILE_N", tileN);
  writer.flag("GROUPED", convolve != nullptr);
  writer.alias("Element", type);
  writer.epilogue(*kernel, width, anchors());
  writer.include("product");
}

void Product::writeOperands(Writer &writer) const {
  writer.operand("x", lhs);
  writer.operand("w", rhs);
  for (const auto &[side, name] : {std::pair(0, "lhs"), std::pair(1, "rhs")})
    writer.code(fmt::format(
        "template <class T> DEVICE Value {}Value(T x) {{ return {}(x); }}\n", name,
        hasFloatCodes() ? fmt::format("decode_{}", toString(kernel->encodings[side])) : "Value"));
  if (convolve != nullptr)
    writeLocate(writer, lhs.view.shape(), convolve->window);
  writer.code(fmt::format(
      "DEVICE bool lhsAt(const Args &a, Index batch, Index m, Index k, Index &at) {{\n{}}}\n",
      convolve != nullptr ? "  const bool inside = locate(a, m, k / DEPTH, at);\n"
                            "  at += a.x.step(batch * DEPTH + k % DEPTH);\n  return inside;\n"
                          : "  at = a.x.row(batch, m) + a.x.step(k);\n  return true;\n"));
  if (gradient != nullptr)
    return;
  std::string body = "  row = a.w.row(batch, n);\n  return true;\n";
  if (indices != nullptr) {
    writer.operand("ids", {indices->tensor, indices->view.reshaped({1, batch}).value()});
    body = fmt::format("  const auto id = element(a.ids, a.ids.row(0), batch);\n"
                       "  const bool inside = id >= 0 && id < {};\n"
                       "  row = a.w.row(inside ? Index(id) : 0, n);\n  return inside;\n",
                       rhs.view.extent(0));
  }
  writer.code(fmt::format(
      "DEVICE bool rhsRow(const Args &a, Index batch, Index n, Index &row) {{\n{}}}\n", body));
}

cuda::Candidate simtCandidate(Context &context, const Product &product) {
  const int64_t tile = product.tiles(64, 64) >= context.gpu().multiprocessors ? 64 : 32;
  Writer writer(context);
  writer.flag("LHS_ALONG_K", runsAlongLastAxis(product.lhs.view));
  writer.flag("RHS_ALONG_K", product.gradient == nullptr && runsAlongLastAxis(product.rhs.view));
  product.writeOperands(writer);
  writeRhsAt(writer, product);
  product.writeTiles(writer, tile, tile,
                     std::min(tile / 16, widthFor(context, *product.kernel, product.n)));
  return {fmt::format("simt {0}x{0}", tile),
          {writer.finish("simt", product.tiles(tile, tile), 256)}};
}

Candidates productCandidates(Context &context, const Kernel &kernel) {
  const Product product(context, kernel);
  // No other kind of candidate can take part in a folded norm or run two products, which leaves
  // time for more tilings.
  if (product.readMoments != nullptr || product.writtenMoments != nullptr ||
      product.addend != nullptr || product.gate != nullptr)
    return hopperCandidates(context, product, context.breadth * 5 / 3);
  // The tiling decides the order of sums down the columns.
  if (kernel.summedResults > 0)
    return hopperCandidates(context, product, 1);
  if (product.indices != nullptr)
    return gatheredCandidates(context, product);
  if (product.convolve != nullptr && product.depth == 1 && product.batch > 1)
    return depthwiseCandidates(context, product);

  const int64_t work = product.batch * product.m * product.n * product.k;
  const bool isTurned = product.lhsIsTurned || product.rhsIsTurned;
  if (product.gradient != nullptr ||
      (product.lhsIsTurned && product.rhsIsTurned && work >= smallProduct))
    return weightGradientCandidates(context, product);
  if (product.convolve == nullptr && !isTurned && work >= smallProduct &&
      (isFloat(product.type) || product.hasCodes()) && product.type != DType::F64 &&
      context.program.buffers[product.rhs.tensor].isBound() &&
      isDepthMajor(kernel.inputs[1], product.type))
    return depthMajorCandidates(context, product);
  const bool readsWeightsOnce = isMatrixVector(context, kernel);
  Candidates candidates = readsWeightsOnce ? Candidates{matrixVectorCandidate(context, kernel)}
                                           : dotCandidates(context, product);
  if (readsWeightsOnce && (product.m <= 4 || hasAbsorbed(context, kernel)))
    return candidates;
  if (work >= smallProduct) {
    const bool onTensorCores = context.hasTensorCoresFor(product.type) && product.isChunked();
    const Candidates hopper = onTensorCores || (product.isEmulated && product.isChunked())
                                  ? hopperCandidates(context, product, context.breadth)
                                  : Candidates();
    // These all sum in one order, which no other kind of candidate is sure to.
    if (context.isTraining && isHalf(product.type) && !hopper.empty() && candidates.empty())
      return hopper;
    // Hopper's kernel wins unless its tiles of 64 rows by 128 bytes are partly empty. The other one
    // fills a step with several taps.
    const int64_t tapBytes = product.depth * sizeOf(product.type);
    Candidates mma;
    if (onTensorCores && !isTurned &&
        (hopper.empty() || (!context.isTraining && (product.m < 64 || tapBytes % 128 != 0))))
      mma = mmaCandidates(context, product, context.breadth / (hopper.empty() ? 1 : 3));
    const bool hasThinTaps = product.taps > 1 && tapBytes <= 32;
    append(candidates, hasThinTaps ? mma : hopper);
    append(candidates, hasThinTaps ? hopper : mma);
    // The libraries keep f32 off the tensor cores, so they beat only tiles that are mostly empty.
    const bool isOutrun = product.isEmulated && std::min(product.m, product.n) >= 32;
    if (context.allowsLibraries &&
        (hopper.empty() || (work >= largeProduct && !isOutrun &&
                            (!context.isTraining || product.convolve == nullptr))))
      append(candidates,
             libraryCandidates(context, product, hopper.empty() || !context.isTraining));
  } else if (!candidates.empty()) {
    return candidates;
  }
  candidates.push_back(simtCandidate(context, product));
  return candidates;
}

} // namespace quadrel::compiler::gpu
