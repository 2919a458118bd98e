// A cast is known by its results on every code, since passes rewrite its operations.
#include "compiler/tile/plan/Float8Casts.hpp"

#include "lib/ir/lowerings/FloatFormat.hpp"
#include "lib/ir/reference/Evaluate.hpp"
#include "lib/support/Elements.hpp"

#include <cstring>
#include <map>

namespace quadrel::compiler {
namespace {

using ir::Pointwise;

template <typename Element> Array tableOf(DType type, const Element &element) {
  Array table(type, {ir::float8Codes});
  for (int code = 0; code < ir::float8Codes; ++code) {
    const uint64_t bits = element(code).bits;
    std::memcpy(table.data() + (code * sizeOf(type)), &bits, sizeOf(type));
  }
  return table;
}

/// Runs the part of a body that depends on one instruction alone.
class Trial {
public:
  Trial(const ScalarBody &body, std::int32_t source, Array table)
      : body_(body), tables_{{source, std::move(table)}} {}

  /// None if the instruction has any other source.
  std::optional<Array> run(std::int32_t index) {
    constexpr size_t mostSteps = 64;
    if (const auto known = tables_.find(index); known != tables_.end())
      return known->second;
    const Instruction &step = body_.instructions[index];
    if (step.kind == Instruction::Kind::Literal)
      return tableOf(step.type, [&](int) { return step.literal; });
    steps.insert(index);
    if (step.kind != Instruction::Kind::Apply || steps.size() > mostSteps)
      return std::nullopt;
    std::vector<Array> operands;
    for (const std::int32_t operand : step.operands) {
      std::optional<Array> table = run(operand);
      if (!table)
        return std::nullopt;
      operands.push_back(std::move(*table));
    }
    const ir::Node node{ir::Map{step.op}, {}, {{step.type, {ir::float8Codes}}}};
    return tables_[index] = ir::evaluate(node, operands).front();
  }

  std::set<std::int32_t> steps;

private:
  const ScalarBody &body_;
  std::map<std::int32_t, Array> tables_;
};

/// The steps from the bytes `source` to `result`, if they decode. Otherwise none.
std::set<std::int32_t> decoding(const ScalarBody &body, std::int32_t source, std::int32_t result) {
  Trial trial(body, source,
              tableOf(DType::U8, [](int code) { return Scalar::ofInteger(DType::U8, code); }));
  const std::optional<Array> numbers = trial.run(result);
  return numbers && ir::float8TypeOf(elementsOf<double>(*numbers)) ? trial.steps
                                                                   : std::set<std::int32_t>();
}

/// The steps from the f32 `source` to `result`, if they give each finite number of a type its code.
std::set<std::int32_t> encoding(const ScalarBody &body, std::int32_t source, std::int32_t result) {
  for (const DType type : ir::float8Types) {
    const ir::FloatFormat format = ir::floatFormat(type).value_or(ir::FloatFormat());
    Trial trial(body, source, tableOf(DType::F32, [&](int code) {
                  return Scalar::ofReal(DType::F32, format.numberOf(code));
                }));
    const std::optional<Array> codes = trial.run(result);
    if (!codes)
      break;
    int code = 0;
    while (code < ir::float8Codes &&
           (!std::isfinite(format.numberOf(code)) || Scalar::at(*codes, code).integer() == code))
      ++code;
    if (code == ir::float8Codes)
      return trial.steps;
  }
  return {};
}

} // namespace

Float8Casts float8CastsOf(const ScalarBody &body) {
  // A cast starts from one of the last few candidates. Trying no more keeps a long body cheap.
  constexpr size_t mostTried = 4;
  Float8Casts casts;
  std::vector<std::int32_t> bytes;
  std::vector<std::int32_t> floats;
  for (std::int32_t index = 0; index < std::ssize(body.instructions); ++index) {
    const Instruction &step = body.instructions[index];
    if (step.kind != Instruction::Kind::Apply)
      continue;
    const DType operand = body.instructions[step.operands.back()].type;
    if (step.op == Pointwise::Convert && operand == DType::U8 && step.type == DType::I32)
      bytes.push_back(step.operands.back());
    if (step.op == Pointwise::Bitcast && operand == DType::F32)
      floats.push_back(step.operands.back());
    const bool decodes = step.op == Pointwise::Select && isFloat(step.type);
    const bool encodes = step.op == Pointwise::Convert && step.type == DType::U8;
    const std::span sources(decodes ? bytes : floats);
    for (const std::int32_t source :
         sources.last(decodes || encodes ? std::min(sources.size(), mostTried) : 0))
      if (auto steps = (decodes ? decoding : encoding)(body, source, index); !steps.empty()) {
        casts.instructions.merge(steps);
        ++casts.count;
        break;
      }
  }
  return casts;
}

} // namespace quadrel::compiler
