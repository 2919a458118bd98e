#include "compiler/cuda/Writer.hpp"

#include "compiler/cuda/Access.hpp"
#include "compiler/cuda/Lookup.hpp"
#include "compiler/cuda/Steps.hpp"
#include "compiler/cuda/Templates.hpp"
#include "compiler/cuda/training/ColumnSums.hpp"
#include "compiler/kernel/Bodies.hpp"
#include "lib/support/Fail.hpp"

#include <algorithm>

namespace quadrel::compiler::gpu {
namespace {

/// How far `coordinate` moves along an axis, as terms that each start with a plus.
std::string displacement(const std::vector<Factor> &factors, const std::string &coordinate) {
  std::string text;
  int64_t below = 1;
  for (size_t i = factors.size(); i-- > 0; below *= factors[i].extent) {
    if (factors[i].stride == 0)
      continue;
    text += " + " + coordinate;
    text += below == 1 ? "" : fmt::format(" / Index({})", below);
    text += i == 0 ? "" : fmt::format(" % Index({})", factors[i].extent);
    text += factors[i].stride == 1 ? "" : fmt::format(" * Index({})", factors[i].stride);
  }
  return text;
}

int64_t lowestElementOf(const View &view) {
  int64_t lowest = view.offset;
  for (const std::vector<Factor> &axis : view.axes)
    for (const Factor factor : axis)
      lowest += (factor.extent - 1) * std::min<int64_t>(factor.stride, 0);
  return lowest;
}

std::string_view wideName(DType type) { return typeName(accumulatorOf(type)); }

/// Whether kernels/pointwise.cuh has a quicker function for 16-bit floats. Those that a backward
/// pass spells its slopes with flush what only a subnormal bf16 could hold.
bool hasQuickForm(ir::Pointwise op, bool isTraining) {
  using enum ir::Pointwise;
  return op == Sigmoid || op == Gelu || op == GeluTanh ||
         (isTraining && (op == Exp || op == Tanh || op == Erf || op == Div));
}

bool applies(const Instruction &instruction, ir::Pointwise op) {
  return instruction.kind == Instruction::Kind::Apply && instruction.op == op;
}

/// Whether a value is seen only as a code of 8 bits, perhaps rounded, shifted and clamped first.
bool isQuantised(const ScalarBody &body, std::int32_t value) {
  using enum ir::Pointwise;
  std::set<std::int32_t> wide{value};
  const auto isWide = [&](std::int32_t each) { return wide.contains(each); };
  for (std::int32_t user = value + 1; user < std::ssize(body.instructions); ++user) {
    const Instruction &use = body.instructions[user];
    if (use.kind != Instruction::Kind::Apply || std::ranges::none_of(use.operands, isWide))
      continue;
    if (use.op == Round || use.op == Add || use.op == Min || use.op == Max || use.op == Relu)
      wide.insert(user);
    else if (use.op != Convert || sizeOf(use.type) > 1 || use.type == DType::Bool)
      return false;
  }
  return std::ranges::none_of(body.results, isWide);
}

/// Whether all of the kernel's elements have the same value.
bool isUniform(const Kernel &kernel, const Instruction &value) {
  if (value.kind != Instruction::Kind::Extra)
    return value.kind == Instruction::Kind::Literal;
  return kernel.extras[value.operands[0]].view.reshaped({elementCount(kernel.shape)})->stride(0) ==
         0;
}

/// A call that stands for the instruction in fewer steps, if there is one.
std::optional<std::string> shortcut(const Kernel &kernel, std::int32_t value) {
  const std::vector<Instruction> &all = kernel.body.instructions;
  const Instruction &instruction = all[value];
  const std::vector<std::int32_t> &operands = instruction.operands;
  if (applies(instruction, ir::Pointwise::Div) && instruction.type == DType::F32 &&
      isUniform(kernel, all[operands[1]]) && isQuantised(kernel.body, value))
    return fmt::format("quantisingDiv(v{}, v{})", operands[0], operands[1]);
  // Halves are carried in f32, whose own rounding they do not notice.
  if (applies(instruction, ir::Pointwise::Add) && isHalf(instruction.type))
    for (const size_t side : {0, 1})
      if (const Instruction &term = all[operands[side]]; applies(term, ir::Pointwise::Mul))
        return fmt::format("fmaf(v{}, v{}, v{})", term.operands[0], term.operands[1],
                           operands[1 - side]);
  return std::nullopt;
}

/// `isUpdate` marks the optimiser's work in a step of mixed precision.
std::string application(const ScalarBody &body, const Instruction &instruction,
                        const Context &context, bool isUpdate) {
  std::string arguments;
  for (const std::int32_t operand : instruction.operands)
    arguments += fmt::format("{}v{}", arguments.empty() ? "" : ", ", operand);
  const std::string_view type = typeName(instruction.type);
  switch (instruction.op) {
  case ir::Pointwise::Convert:
    if (isStorageOnly(instruction.type))
      return fmt::format("encode_{}({})", toString(instruction.type), arguments);
    if (instruction.type == context.storageHalf &&
        body.instructions[instruction.operands[0]].type == DType::F32)
      return arguments;
    return fmt::format("do_convert<{}>({})", type, arguments);
  case ir::Pointwise::Bitcast: {
    // A trip through f32 would lose the bits of a 16-bit NaN.
    const Instruction &from = body.instructions[instruction.operands[0]];
    return fmt::format("widen(bitCast<{}>(asStored<{}>({})))", type, typeName(from.type),
                       from.kind == Instruction::Kind::Extra
                           ? fmt::format("extras.e{}.at[i]", from.operands[0])
                           : arguments);
  }
  case ir::Pointwise::Div:
  case ir::Pointwise::Sqrt:
  case ir::Pointwise::Tanh:
    if (instruction.op == ir::Pointwise::Tanh
            ? context.isTraining && instruction.type == DType::BF16
            : isUpdate && instruction.type == DType::F32)
      return fmt::format("near_{}({})", toString(instruction.op), arguments);
    [[fallthrough]];
  default:
    return fmt::format("{}_{}({})",
                       isHalf(instruction.type) && hasQuickForm(instruction.op, context.isTraining)
                           ? "half"
                           : "do",
                       toString(instruction.op), arguments);
  }
}

std::string expression(const ScalarBody &body, const Instruction &instruction,
                       const Context &context, bool isUpdate) {
  switch (instruction.kind) {
  case Instruction::Kind::Anchor:
    return anchorIndexOf(instruction) == 0
               ? "anchor[i]"
               : fmt::format("anchor[{} * WIDTH + i]", anchorIndexOf(instruction));
  case Instruction::Kind::Extra:
    return fmt::format("extras.e{}[i]", instruction.operands[0]);
  case Instruction::Kind::Literal:
    return literal(instruction.literal);
  default:
    return application(body, instruction, context, isUpdate);
  }
}

/// Statements that define v0, v1 and so on for element i.
std::string statementsOf(const Kernel &kernel, const Context &context) {
  const ScalarBody &body = kernel.body;
  const bool isUpdate =
      context.storageHalf && std::ranges::any_of(kernel.results, [&](TensorId result) {
        return context.program.buffers[result].isBound();
      });
  std::string steps;
  for (std::int32_t i = 0; i < std::ssize(body.instructions); ++i)
    steps += fmt::format(
        "    const {} v{} = {};\n", wideName(body.instructions[i].type), i,
        shortcut(kernel, i).value_or(expression(body, body.instructions[i], context, isUpdate)));
  return steps;
}

/// Defines `partsOf` too, which gives the tensor of a summed result.
std::string finishFunction(const Kernel &kernel, int64_t anchors, const Context &context) {
  const ScalarBody &body = kernel.body;
  const size_t stored = storedResultsOf(kernel).size();
  std::string parts;
  std::string arrays;
  std::string steps = statementsOf(kernel, context);
  std::string stores;
  for (size_t i = stored; i < body.results.size(); ++i) {
    steps += fmt::format("    totals[{}][i] += v{};\n", i - stored, body.results[i]);
    parts += fmt::format("sum == {} ? a.y{} : ", i - stored, i);
  }
  for (size_t i = 0; i < stored; ++i) {
    arrays +=
        fmt::format("  {} y{}[WIDTH];\n", wideName(body.instructions[body.results[i]].type), i);
    steps += fmt::format("    y{}[i] = v{};\n", i, body.results[i]);
    stores += fmt::format("  {1}write<Guarded>(a.y{0} + (row * COLUMNS + column), y{0}, stores);\n",
                          i, i == 0 ? "const Finished first = " : "");
  }
  return fmt::format("using Finished = Pack<{}, WIDTH>;\n"
                     "template <bool Guarded = false>\n"
                     "DEVICE Finished finish(const Args &a, Index row, Index column,\n"
                     "                   const Value (&anchor)[{}WIDTH], const Extras &extras,\n"
                     "                   bool stores = true, f32 (*totals)[WIDTH] = nullptr) {{\n"
                     "{}  UNROLL for (int i = 0; i < WIDTH; ++i) {{\n{}  }}\n{}  return {};\n}}\n"
                     "DEVICE f32 *partsOf(const Args &a, int sum) {{ return {}nullptr; }}\n",
                     typeName(context.program.buffers[kernel.results[0]].type),
                     anchors > 1 ? fmt::format("{} * ", anchors) : "", arrays, steps, stores,
                     stored > 0 ? "first" : "{}", parts);
}

} // namespace

std::string_view typeName(DType type) { return isStorageOnly(type) ? "u8" : toString(type); }

std::string literal(Scalar scalar) {
  if (scalar.type == DType::Bool)
    return scalar.bits != 0 ? "true" : "false";
  return fmt::format("widen(bitCast<{}>(u{}({:#x}ull)))", typeName(scalar.type),
                     8 * sizeOf(scalar.type), scalar.bits);
}

void Writer::extent(std::string_view name, int64_t value) {
  largest_ = std::max(largest_, value);
  declarations_ += fmt::format("constexpr Index {} = {};\n", name, value);
}

void Writer::integer(std::string_view name, int64_t value) {
  declarations_ += fmt::format("constexpr int {} = {};\n", name, value);
}

void Writer::flag(std::string_view name, bool value) {
  declarations_ += fmt::format("constexpr bool {} = {};\n", name, value);
}

void Writer::real(std::string_view name, double value) {
  if (!std::isfinite(value))
    fail<Unsupported>("a scale or an epsilon of {} cannot run on a GPU", value);
  declarations_ += fmt::format("constexpr f64 {} = {:.17e};\n", name, value);
}

void Writer::alias(std::string_view name, DType type) {
  declarations_ += fmt::format("using {} = {};\n", name, typeName(type));
}

void Writer::declareSource(std::string_view name, const Kernel &kernel) {
  const std::string_view type = typeName(context_.program.buffers[kernel.results[0]].type);
  const int64_t size = elementCount(kernel.shape);
  largest_ = std::max(largest_, size);
  std::string members;
  const auto declare = [&](const std::string &member, const Operand &operand) {
    declareView(fmt::format("{}_{}", name, member), operand);
    members += fmt::format("  View_{0}_{1} {1};\n", name, member);
  };
  for (size_t i = 0; i < kernel.inputs.size(); ++i)
    declare(fmt::format("x{}", i), kernel.inputs[i]);
  std::string packs;
  std::string reads;
  for (size_t i = 0; i < kernel.extras.size(); ++i) {
    const Operand &extra = kernel.extras[i];
    declare(fmt::format("e{}", i), {extra.tensor, *extra.view.reshaped({size})});
    packs += fmt::format(" Pack<{}, N> e{};", typeName(context_.typeOf(extra)), i);
    reads += fmt::format("  extras.e{0} = read<N>(a.e{0}, a.e{0}.row(), at);\n", i);
  }
  if (!std::holds_alternative<Elementwise>(kernel.anchor))
    reads += fmt::format(
        "  {0} anchor[N] = {{}}, *const values = anchor;\n"
        "  constexpr int PIECE = N < {1} ? N : {1};\n"
        "  UNROLL for (int first = 0; first < N; first += PIECE) {{\n"
        "    const Index row = (at + first) / {2}, column = (at + first) % {2};\n{3}  }}\n",
        wideName(kernel.anchorType), pieceOf(kernel), kernel.shape.back(),
        lookupStatements(context_, kernel, pieceOf(kernel)));
  declarations_ += fmt::format(
      "struct Source_{0} {{\n{1}}};\n"
      "template <int N> DEVICE Pack<{2}, N> loadAt(const Source_{0} &a, Index at) {{\n"
      "  struct {{{3} }} extras;\n{4}  Pack<{2}, N> pack;\n"
      "  UNROLL for (int i = 0; i < N; ++i) {{\n{5}    pack.at[i] = narrow<{2}>(v{6});\n  }}\n"
      "  return pack;\n}}\n",
      name, members, type, packs, reads, statementsOf(kernel, context_), kernel.body.results[0]);
}

void Writer::declareView(std::string_view name, const Operand &operand) {
  const View &view = operand.view;
  std::string parameters;
  std::string row;
  for (int64_t axis = 0; axis + 1 < view.rank(); ++axis) {
    parameters += fmt::format("{}Index i{}", axis == 0 ? "" : ", ", axis);
    row += displacement(view.axes[axis], fmt::format("i{}", axis));
  }
  const std::string_view type = typeName(context_.typeOf(operand));
  std::string source = fmt::format("const {} *", type);
  int64_t origin = view.offset;
  if (const auto inlined = context_.inlined.find(operand.tensor);
      inlined != context_.inlined.end()) {
    declareSource(name, inlined->second);
    source = fmt::format("Source_{} ", name);
  } else {
    // With the offset in the pointer, kernels that read different slices share their text.
    pointers_.push_back({operand.tensor, lowestElementOf(view)});
    origin -= pointers_.back().offset;
  }
  declarations_ += fmt::format(
      "struct View_{} {{\n  using Type = {};\n  static constexpr int run = {}, repeat = {};\n"
      "  static constexpr Index origin = {};\n  {}data;\n"
      "  static DEVICE Index row({}) {{ return origin{}; }}\n"
      "  static DEVICE Index step(Index i) {{ return 0{}; }}\n}};\n",
      name, type, runOf(view), repeatOf(view), origin, source, parameters, row,
      displacement(view.axes.back(), "i"));
  largest_ = std::max(largest_, elementCount(view.shape()));
}

void Writer::operand(std::string_view name, const Operand &operand) {
  declareView(name, operand);
  members_ += fmt::format("  View_{0} {0};\n", name);
}

void Writer::pointer(std::string_view name, cuda::BufferId buffer) {
  members_ += fmt::format("  {} *{};\n", typeName(context_.program.buffers[buffer].type), name);
  pointers_.push_back({buffer});
}

void Writer::terms(const Kernel &kernel) {
  std::string packs;
  std::string reads;
  std::string stores;
  for (size_t i = 0; i < kernel.extras.size(); ++i) {
    operand(fmt::format("t{}", i), kernel.extras[i]);
    packs += fmt::format("  Pack<{}, PACK> e{};\n", typeName(context_.typeOf(kernel.extras[i])), i);
    reads +=
        fmt::format("  extras.e{0} = read<PACK>(a.t{0}, a.t{0}.row(outer, row), column);\n", i);
  }
  for (size_t i = 0; i < kernel.body.results.size(); ++i)
    stores += fmt::format("    terms[{}][i] = v{};\n", i, kernel.body.results[i]);
  code(fmt::format(
      "struct Operands {{\n{}}};\n"
      "DEVICE Operands operandsAt(const Args &a, Index outer, Index row, Index column) {{\n"
      "  Operands extras;\n{}  return extras;\n}}\n"
      "DEVICE void termsOf(const Operands &extras, Value (*terms)[PACK]) {{\n"
      "  UNROLL for (int i = 0; i < PACK; ++i) {{\n{}{}  }}\n}}\n",
      packs, reads, statementsOf(kernel, context_), stores));
}

void Writer::epilogue(const Kernel &kernel, int64_t width, int64_t anchors) {
  const Shape shape = asRows(View::contiguous(kernel.shape)).shape();
  extent("ROWS", shape[0]);
  extent("COLUMNS", shape[1]);
  integer("WIDTH", width);
  integer("SUMMED", kernel.summedResults);
  alias("Value", accumulatorOf(kernel.anchorType));
  flag("EXTRAS_ARE_WEIGHTS", context_.areWeights(kernel.extras));

  std::string columnPacks;
  std::string columnCopies;
  std::string packs;
  std::string reads;
  int64_t rowBytes = 0;
  for (size_t i = 0; i < kernel.extras.size(); ++i) {
    const Operand &extra = kernel.extras[i];
    const View rows = asRows(extra.view);
    const bool isOfColumns = rows.stride(0) == 0 && rows.stride(1) != 0;
    (isOfColumns ? columnPacks : packs) +=
        fmt::format("  Pack<{}, WIDTH> e{};\n", typeName(context_.typeOf(extra)), i);
    if (isOfColumns)
      columnCopies += fmt::format("    e{0} = loadPack<WIDTH>(from.e{0}.at);\n", i);
    else
      rowBytes += repeatOf(rows) >= width ? 4 : width * sizeOf(context_.typeOf(extra));
    if (const auto partner = context_.inlined.find(extra.tensor);
        partner != context_.inlined.end() && !isLookup(partner->second.anchor)) {
      body("Partner", partner->second, width);
      packs += fmt::format(
          "  PartnerExtras partner;\n"
          "  DEVICE void meetPartner(f32 sum) {{ e{} = finishPartner(&sum, partner); }}\n",
          i);
      reads += "  extras.partner = fetchPartner(a, row, column);\n";
      continue;
    }
    operand(fmt::format("e{}", i), {extra.tensor, rows});
    reads += fmt::format("  extras.e{0} = read<WIDTH>(a.e{0}, a.e{0}.row(row), column);\n", i);
  }
  for (size_t i = 0; i < kernel.results.size(); ++i)
    pointer(fmt::format("y{}", i), kernel.results[i]);
  integer("ROW_EXTRA_BYTES", rowBytes);
  code(fmt::format("struct ColumnExtras {{\n{}  DEVICE void loadColumns(const ColumnExtras &from) "
                   "{{\n{}  }}\n}};\n"
                   "struct Extras : ColumnExtras {{\n{}}};\n"
                   "DEVICE Extras fetch(const Args &a, Index row, Index column) {{\n"
                   "  Extras extras;\n{}  return extras;\n}}\n{}",
                   columnPacks, columnCopies, packs, reads,
                   finishFunction(kernel, anchors, context_)));
}

void Writer::body(std::string_view name, const Kernel &kernel, int64_t width) {
  std::string packs;
  std::string reads;
  for (size_t i = 0; i < kernel.extras.size(); ++i) {
    const Operand &extra = kernel.extras[i];
    operand(fmt::format("e{}{}", name, i), {extra.tensor, asRows(extra.view)});
    packs += fmt::format("  Pack<{}, {}> e{};\n", typeName(context_.typeOf(extra)), width, i);
    reads += fmt::format("  extras.e{0} = read<{1}>(a.e{2}{0}, a.e{2}{0}.row(row), column);\n", i,
                         width, name);
  }
  code(
      fmt::format("struct {0}Extras {{\n{1}}};\n"
                  "DEVICE {0}Extras fetch{0}(const Args &a, Index row, Index column) {{\n"
                  "  {0}Extras extras;\n{2}  return extras;\n}}\n"
                  "DEVICE Pack<{3}, {4}> finish{0}(const f32 *anchor, const {0}Extras &extras) {{\n"
                  "  Pack<{3}, {4}> pack;\n  UNROLL for (int i = 0; i < {4}; ++i) {{\n"
                  "{5}    pack.at[i] = narrow<{3}>(v{6});\n  }}\n  return pack;\n}}\n",
                  name, packs, reads, typeName(context_.program.buffers[kernel.results[0]].type),
                  width, statementsOf(kernel, context_), kernel.body.results[0]));
}

void Writer::code(std::string_view text) { functions_ += fmt::format("\n{}", text); }

void Writer::include(std::string_view templateName) { code(templateNamed(templateName)); }

cuda::KernelLaunch Writer::finish(std::string_view templateName, int64_t blocks, int64_t threads,
                                  int64_t sharedBytes) {
  constexpr int64_t narrowLimit = std::numeric_limits<std::int32_t>::max();
  if (blocks > narrowLimit)
    fail<Unsupported>("a kernel of {} blocks is too large for a GPU", blocks);
  include(templateName);
  int64_t largest = std::max(largest_, blocks * threads);
  for (const cuda::Address &pointer : pointers_)
    largest = std::max(largest, context_.program.buffers[pointer.buffer].size);
  std::string text =
      fmt::format("using Index = {};\n{}struct Args {{\n{}}};\n{}",
                  largest > narrowLimit ? "u64" : "u32", declarations_, members_, functions_);
  return {context_.addSource(templateName, std::move(text)), blocks, threads, sharedBytes,
          pointers_};
}

int64_t widthFor(const Context &context, const Kernel &kernel, int64_t columns) {
  // The sums of codes are wide, but what is stored of them is often narrow.
  int64_t bytes = std::max<int64_t>(2, kernel.encodings.empty() ? sizeOf(kernel.anchorType) : 0);
  for (const TensorId result : storedResultsOf(kernel))
    bytes = std::max(bytes, sizeOf(context.program.buffers[result].type));
  return powerDividing(columns, 16 / bytes);
}

} // namespace quadrel::compiler::gpu
