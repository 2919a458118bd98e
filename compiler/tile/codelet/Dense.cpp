// Maps, windows and reductions, which work a vector at a time along their blocks' last axis.
#include "compiler/tile/codelet/Codelets.hpp"

namespace quadrel::compiler::codelet {
namespace {

Vals evaluate(Emitter &emit, const MapCodelet &spec, const Vals &inputs) {
  const auto &instructions = spec.body.instructions;
  Vals values;
  for (const Instruction &step : instructions) {
    if (step.kind == Instruction::Kind::Anchor) {
      values.push_back(inputs.front());
    } else if (step.kind == Instruction::Kind::Extra) {
      values.push_back(inputs[step.operands[0] + spec.hasAnchor]);
    } else if (step.kind == Instruction::Kind::Literal) {
      values.push_back(emit.literal(step.literal).splat());
    } else {
      Vals operands;
      for (const int32_t operand : step.operands)
        operands.push_back(values[operand]);
      values.push_back(
          apply(emit, step.op, operands, instructions[step.operands.back()].type, step.type));
    }
  }
  return values;
}

class MapWriter {
public:
  MapWriter(Emitter &emit, const MapCodelet &spec) : emit_(emit), spec_(spec) {
    for (const MapCodelet::Input &input : spec.inputs)
      inputs_.push_back(emit.buffer(input.type));
    for (const int32_t result : spec.body.results)
      results_.push_back(emit.buffer(spec.body.instructions[result].type));
    arguments_ = emit.arguments(MapArguments<Val>{
        Vals(spec.outerRank + 1), std::vector<Vals>(inputs_.size(), Vals(spec.outerRank))});
  }

  void descend(int64_t level, const Val &row, const Vals &offsets) {
    if (level == spec_.outerRank) {
      writeRow(row * arguments_.extents.back(), offsets);
      return;
    }
    emit_.loop(arguments_.extents[level], [&](const Val &i) {
      Vals inner;
      for (size_t input = 0; input < offsets.size(); ++input)
        inner.push_back(offsets[input] + (i * arguments_.strides[input][level]));
      descend(level + 1, (row * arguments_.extents[level]) + i, inner);
    });
  }

private:
  void writeRow(const Val &to, const Vals &offsets) {
    Vals loaded(inputs_.size());
    for (size_t i = 0; i < inputs_.size(); ++i)
      if (spec_.inputs[i].splat)
        loaded[i] = inputs_[i].load(offsets[i]).splat();
    emit_.vectors(arguments_.extents.back(), [&](const Val &column, const Val &mask) {
      for (size_t i = 0; i < inputs_.size(); ++i)
        if (!spec_.inputs[i].splat)
          loaded[i] = inputs_[i].load(offsets[i] + column, mask);
      const Vals values = evaluate(emit_, spec_, loaded);
      for (size_t i = 0; i < results_.size(); ++i)
        results_[i].store(to + column, values[spec_.body.results[i]], mask);
    });
  }

  Emitter &emit_;
  const MapCodelet &spec_;
  std::vector<Memory> inputs_;
  std::vector<Memory> results_;
  MapArguments<Val> arguments_;
};

} // namespace

void write(Emitter &emit, const MapCodelet &spec) {
  MapWriter(emit, spec).descend(0, emit.index(0), Vals(spec.inputs.size(), emit.index(0)));
}

void write(Emitter &emit, const WindowCodelet &spec) {
  const Memory x = emit.buffer(spec.operand);
  const Memory w = spec.weighted ? emit.buffer(spec.operand) : x;
  const Memory y = emit.buffer(spec.result);
  const auto arguments = emit.arguments(WindowArguments<Val>{
      .rows = std::vector<Stride>(spec.tapRank + 1), .taps = std::vector<Stride>(spec.tapRank)});
  const Val &channels = arguments.channels;
  const Val identity = emit.literal(ir::identityOf(spec.combine, spec.result)).splat();
  emit.nest(arguments.rows, emit.index(0), {},
            [&](const Val &corner, const Val &row, const Vals &) {
              emit.vectors(channels, [&](const Val &channel, const Val &mask) {
                const Vals all = emit.nest(
                    arguments.taps, corner + channel, {identity},
                    [&](const Val &at, const Val &tap, const Vals &so) {
                      const Val value = x.load(at, mask);
                      return Vals{
                          spec.weighted
                              ? multiplyAdd(value, w.load((tap * channels) + channel, mask), so[0])
                              : combine(spec.combine, so[0], value, spec.result)};
                    });
                y.store((row * channels) + channel, all[0], mask);
              });
              return Vals();
            });
}

void write(Emitter &emit, const ReduceCodelet &spec) {
  const Memory x = emit.buffer(spec.operand);
  const Memory y = emit.buffer(spec.result);
  const Val count = emit.part().count;
  const auto arguments = emit.arguments<ReduceArguments<Val>>();
  const Val accumulate = asFlag(arguments.accumulate);
  const Val &length = arguments.length;
  const Val &inner = arguments.inner;
  const Val identity = emit.literal(ir::identityOf(spec.combine, spec.result));
  const auto join = [&](const Val &a, const Val &b) {
    return combine(spec.combine, a, b, spec.result);
  };
  emit.loop(arguments.outer, [&](const Val &a) {
    if (spec.alongRows) {
      const Vals all = emit.vectors(
          count, {identity.splat()}, [&](const Val &r, const Val &mask, const Vals &so) {
            return Vals{select(mask, join(so[0], x.load((a * length) + r, mask)), so[0])};
          });
      const Val own = firstLane(combineLanes(spec.combine, all[0], spec.result));
      y.store(a, select(accumulate, join(y.load(a), own), own));
      return;
    }
    emit.vectors(inner, [&](const Val &c, const Val &mask) {
      const Val start = select(accumulate, y.load((a * inner) + c, mask), identity.splat());
      const Vals all = emit.loop(count, {start}, [&](const Val &r, const Vals &so) {
        return Vals{join(so[0], x.load((((a * length) + r) * inner) + c, mask))};
      });
      y.store((a * inner) + c, all[0], mask);
    });
  });
}

} // namespace quadrel::compiler::codelet
