// RNN, GRU and LSTM. The inputs of all the steps are projected by one product, before the loop.
// For halves, the gates and the states are f32, since a half would lose a state's small changes.

#include "onnx-import/rules/Activations.hpp"
#include "onnx-import/rules/Indexing.hpp"
#include "onnx-import/rules/Loops.hpp"
#include "onnx-import/rules/Quantised.hpp"
#include "onnx-import/rules/Rules.hpp"

namespace quadrel::importer {
namespace {

using Values = std::vector<Value>;

/// One direction's W or R, as [input, gates * hidden].
struct Matrix {
  Value values;
  /// If it is quantised, its scale and its zero point.
  Values quantisation;

  Value times(Value x) const {
    return quantisation.empty() ? ir::matmul(ir::convert(x, values.dtype()), values)
                                : dynamicProduct(x, values, quantisation[0], quantisation[1]);
  }
  Matrix adoptedBy(Trace &trace) const {
    Matrix adopted{trace.adopt(values)};
    for (const Value &parameter : quantisation)
      adopted.quantisation.push_back(trace.adopt(parameter));
    return adopted;
  }
};

/// One direction's step, with its values in the function that is being built.
struct Cell {
  Operation &op;
  std::span<const Activation> activations;
  /// This step's input times W, with W's bias: [batch, gates * hidden].
  Value projected;
  /// R, and its bias.
  Matrix recurrence;
  std::optional<Value> bias;
  std::optional<Value> peepholes;

  Value gate(size_t activation, Value x) const {
    if (op.isSet("clip"))
      x = clamp(x, -op.real("clip"), op.real("clip"));
    return activations[activation](x);
  }
  /// The recurrent term of `count` gates.
  Value recur(Value hidden, int64_t first, int64_t count) const {
    const int64_t size = hidden.shape()[1];
    const auto part = [&](Value x) { return ir::sliceAxis(x, -1, first * size, count * size); };
    const Value product =
        widen(Matrix{part(recurrence.values), recurrence.quantisation}.times(hidden));
    return bias ? product + part(*bias) : product;
  }
};

Values plainStep(const Cell &cell, const Values &state) {
  return {cell.gate(0, cell.projected + cell.recur(state[0], 0, 1))};
}

Values gruStep(const Cell &cell, const Values &state) {
  const Value hidden = state[0];
  const bool resetsLast = cell.op.flag("linear_before_reset");
  const Values x = splitEvenly(cell.projected, 1, 3);
  const int64_t together = resetsLast ? 3 : 2;
  const Values r = splitEvenly(cell.recur(hidden, 0, together), 1, together);
  const Value update = cell.gate(0, x[0] + r[0]);
  const Value reset = cell.gate(0, x[1] + r[1]);
  const Value fresh =
      cell.gate(1, x[2] + (resetsLast ? reset * r[2] : cell.recur(reset * hidden, 2, 1)));
  return {((1 - update) * fresh) + (update * hidden)};
}

Values lstmStep(const Cell &cell, const Values &state) {
  const Values sums = splitEvenly(cell.projected + cell.recur(state[0], 0, 4), 1, 4);
  const auto gate = [&](size_t index, Value memory) {
    if (!cell.peepholes)
      return cell.gate(0, sums[index]);
    return cell.gate(0, sums[index] + (splitEvenly(*cell.peepholes, 0, 3)[index] * memory));
  };
  const Value input = gate(0, state[1]);
  const Value forget = cell.op.flag("input_forget") ? 1 - input : gate(2, state[1]);
  const Value memory = (forget * state[1]) + (input * cell.gate(1, sums[3]));
  return {gate(1, memory) * cell.activations[2](memory), memory};
}

struct CellKind {
  Values (*step)(const Cell &, const Values &);
  int64_t gates;
  size_t states;
  std::vector<std::string> activations;
  /// W and R are transposed integers, and their scales and zero points are inputs 8 to 11.
  bool quantised = false;
};

class Layer {
public:
  Layer(Operation &op, CellKind kind)
      : op_(op), kind_(std::move(kind)), x_(swapIfBatchFirst(op.in(0, 3))),
        direction_(op.choice("direction", {"forward", "reverse", "bidirectional"})),
        directions_(direction_ == "bidirectional" ? 2 : 1),
        hidden_(op.in(2, 3).shape()[kind_.quantised ? 1 : 2]) {
    if (op.integer("hidden_size", hidden_) != hidden_)
      fail("its hidden_size is {}, but R has {}", op.integer("hidden_size"), hidden_);
    const int64_t width = kind_.gates * hidden_;
    const auto matrices = [&](int64_t depth) {
      return kind_.quantised ? Shape{directions_, depth, width} : Shape{directions_, width, depth};
    };
    expectShape(op.in(1), matrices(x_.shape()[2]), "W");
    expectShape(op.in(2), matrices(hidden_), "R");
    if (op.has(3))
      expectShape(op.in(3), {directions_, 2 * width}, "B");
    if (op.has(7))
      expectShape(op.in(7), {directions_, 3 * hidden_}, "P");
    if (op.has(4)) {
      expectShape(op.in(4), {x_.shape()[1]}, "the sequence lengths");
      lengths_ = unsqueeze(ir::convert(op.in(4), DType::I64), 1);
      op.builder().faultIf(less(*lengths_, 0) | less(x_.shape()[0], *lengths_),
                           "a sequence length is out of range");
    }
    readActivations();
  }

  Values outputs() {
    std::vector<Values> pieces(1 + kind_.states);
    for (int64_t direction = 0; direction < directions_; ++direction) {
      const Values results = run(direction);
      for (size_t i = 0; i < pieces.size(); ++i)
        pieces[i].push_back(results[i]);
    }
    const Value sequence = stack(pieces[0], 1);
    Values results{op_.flag("layout") ? ir::moveAxis(sequence, 2, 0) : sequence};
    for (size_t i = 1; i < pieces.size(); ++i)
      results.push_back(swapIfBatchFirst(stack(pieces[i], 0)));
    return results;
  }

private:
  Value swapIfBatchFirst(Value x) const { return op_.flag("layout") ? ir::moveAxis(x, 0, 1) : x; }

  void readActivations() {
    std::vector<std::string> names = op_.texts("activations");
    if (names.empty())
      for (int64_t i = 0; i < directions_; ++i)
        names.insert(names.end(), kind_.activations.begin(), kind_.activations.end());
    if (names.size() < directions_ * kind_.activations.size())
      fail("expected {} activations, found {}", directions_ * kind_.activations.size(),
           names.size());
    Coefficients alphas(op_.reals("activation_alpha"));
    Coefficients betas(op_.reals("activation_beta"));
    for (const std::string &name : names)
      activations_.push_back(activationNamed(name, alphas, betas));
  }

  /// Reverses each sequence within its own length.
  Value reversed(Value x) const {
    if (!lengths_)
      return flip(x, 0);
    const Value time = positions(x, 0);
    return ir::gather(x, where(less(time, *lengths_), *lengths_ - 1 - time, time), 0);
  }

  Values initialState(int64_t direction) const {
    const Shape shape{directions_, x_.shape()[1], hidden_};
    Values state;
    for (size_t input = 5; input < 5 + kind_.states; ++input) {
      const Value all = op_.has(input) ? swapIfBatchFirst(op_.in(input, 3))
                                       : filled(op_.function(), x_.dtype(), shape, 0);
      expectShape(all, shape, "the initial state");
      state.push_back(widen(pick(all, 0, direction)));
    }
    return state;
  }

  /// Every step's hidden state, and then the last states.
  Values run(int64_t direction) {
    const bool backwards = direction == 1 || direction_ == "reverse";
    const auto own = [&](size_t input) { return pick(op_.in(input), 0, direction); };
    const auto matrix = [&](size_t input) {
      return kind_.quantised ? Matrix{own(input), {own(6 + (2 * input)), own(7 + (2 * input))}}
                             : Matrix{ir::moveAxis(own(input), 0, 1)};
    };
    const Values biases = op_.has(3) ? splitEvenly(own(3), 0, 2) : Values();
    Value projected = matrix(1).times(backwards ? reversed(x_) : x_);
    if (!biases.empty())
      projected = projected + biases[0];
    const Matrix recurrence = matrix(2);
    const std::optional<Value> peepholes = op_.has(7) ? std::optional(own(7)) : std::nullopt;

    const Step step = [&](Value time, const Values &state) {
      Trace &trace = op_.builder().trace();
      Cell cell{op_, std::span(activations_).subspan(direction * kind_.activations.size()),
                widen(rowOfTrip(op_.builder(), projected, time)), recurrence.adoptedBy(trace)};
      if (!biases.empty())
        cell.bias = widen(trace.adopt(biases[1]));
      if (peepholes)
        cell.peepholes = widen(trace.adopt(*peepholes));
      Trip trip{kind_.step(cell, state)};
      trip.stacked = {ir::convert(trip.carried[0], x_.dtype())};
      if (lengths_) {
        const Value live = less(time, trace.adopt(*lengths_));
        trip.stacked[0] = where(live, trip.stacked[0], 0);
        for (size_t i = 0; i < state.size(); ++i)
          trip.carried[i] = where(live, trip.carried[i], state[i]);
      }
      return trip;
    };
    const Trip whole = repeat(op_.builder(), x_.shape()[0], initialState(direction), step);
    Values results{backwards ? reversed(whole.stacked[0]) : whole.stacked[0]};
    // As in ONNX Runtime, a sequence of no steps ends in zeros.
    for (const Value &last : whole.carried)
      results.push_back(
          ir::convert(lengths_ ? where(less(0, *lengths_), last, 0) : last, x_.dtype()));
    return results;
  }

  Operation &op_;
  CellKind kind_;
  Value x_;
  std::string direction_;
  int64_t directions_;
  int64_t hidden_;
  /// [batch, 1].
  std::optional<Value> lengths_;
  std::vector<Activation> activations_;
};

template <bool quantised> Results lstm(Operation &op) {
  return Layer(op, {lstmStep, 4, 2, {"Sigmoid", "Tanh", "Tanh"}, quantised}).outputs();
}

} // namespace

Rules recurrentRules() {
  return {
      {"GRU",
       [](Operation &op) -> Results {
         return Layer(op, {gruStep, 3, 1, {"Sigmoid", "Tanh"}}).outputs();
       }},
      {"LSTM", lstm<false>},
      {"RNN",
       [](Operation &op) -> Results { return Layer(op, {plainStep, 1, 1, {"Tanh"}}).outputs(); }},
      {"com.microsoft.DynamicQuantizeLSTM", lstm<true>},
  };
}

} // namespace quadrel::importer
