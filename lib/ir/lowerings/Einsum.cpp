#include "lib/ir/lowerings/Einsum.hpp"

#include "lib/ir/Math.hpp"
#include "lib/support/Fail.hpp"
#include "lib/support/Lists.hpp"

#include <algorithm>
#include <cctype>
#include <functional>
#include <map>

namespace quadrel::ir {
namespace {

/// A letter's code, or for an axis under an ellipsis, its place from the end: -1, -2 and so on.
using Labels = Axes;

struct Operand {
  Value value;
  Labels labels;
};

bool has(const Labels &labels, int64_t label) { return std::ranges::count(labels, label) > 0; }

int64_t placeOf(const Labels &labels, int64_t label) {
  return std::ranges::find(labels, label) - labels.begin();
}

Labels those(Labels labels, const std::function<bool(int64_t)> &wanted) {
  std::erase_if(labels, std::not_fn(wanted));
  return labels;
}

int64_t letterCount(std::string_view term) {
  return std::ssize(term) - (term.find("...") == std::string_view::npos ? 0 : 3);
}

Labels parseTerm(std::string_view term, int64_t ellipsisRank) {
  Labels labels;
  const size_t ellipsis = term.find("...");
  for (size_t i = 0; i < term.size(); ++i) {
    if (i == ellipsis) {
      labels = joined(labels, axisRange(-ellipsisRank, 0));
      i += 2;
    } else if (std::isalpha(static_cast<unsigned char>(term[i])) != 0) {
      labels.push_back(term[i]);
    } else {
      fail("expected letters and at most one ellipsis, found the term '{}'", term);
    }
  }
  return labels;
}

Value arranged(const Operand &x, const Labels &order) {
  Axes permutation;
  for (const int64_t label : order)
    permutation.push_back(placeOf(x.labels, label));
  return transpose(x.value, permutation);
}

/// Takes the diagonal of each pair of axes that share a label, and drops the axes of size 1, which
/// are the only ones that broadcast.
Operand simplified(Operand x) {
  for (int64_t axis = x.value.rank() - 1; axis >= 0; --axis) {
    const int64_t size = x.value.shape()[axis];
    const int64_t first = placeOf(x.labels, x.labels[axis]);
    if (x.value.shape()[first] != size)
      fail("a diagonal needs axes of one size, found {}", toString(x.value.shape()));
    if (first < axis) {
      const Value paired = moveAxis(x.value, axis, first + 1);
      const Value line = reshape(paired, spliced(paired.shape(), first, first + 2, {size * size}));
      x.value = sliceAxis(line, first, 0, size, size + 1);
    } else if (size == 1) {
      x.value = squeeze(x.value, {axis});
    } else {
      continue;
    }
    x.labels.erase(x.labels.begin() + axis);
  }
  return x;
}

Operand summedExcept(const Operand &x, const Labels &kept) {
  Axes axes;
  for (int64_t axis = 0; axis < x.value.rank(); ++axis)
    if (!has(kept, x.labels[axis]))
      axes.push_back(axis);
  return {squeeze(reduce(Combine::Sum, x.value, axes), axes),
          those(x.labels, [&](int64_t label) { return has(kept, label); })};
}

class Contraction {
public:
  Contraction(std::string equation, const std::vector<Value> &inputs) {
    std::erase(equation, ' ');
    const size_t arrow = equation.find("->");
    std::string_view terms = std::string_view(equation).substr(0, arrow);
    if (std::ranges::count(terms, ',') + 1 != inputs.size())
      fail("expected a term for each of {} inputs, found '{}'", inputs.size(), equation);
    for (size_t i = 0; i < inputs.size(); ++i) {
      const std::string_view term = terms.substr(0, terms.find(','));
      terms.remove_prefix(std::min(term.size() + 1, terms.size()));
      addOperand(inputs[i], term);
    }
    if (arrow != std::string::npos)
      output_ = parseTerm(equation.substr(arrow + 2), ellipsisRank_);
    else
      for (const auto &[label, count] : uses_)
        if (label < 0 || count == 1)
          output_.push_back(label);
    for (const int64_t label : output_)
      if (!sizes_.contains(label) || std::ranges::count(output_, label) > 1)
        fail("the output of '{}' repeats a letter, or has one that no input has", equation);
  }

  Value result() const {
    Operand total = operands_[0];
    for (size_t i = 1; i < operands_.size(); ++i) {
      Labels needed = output_;
      for (size_t later = i + 1; later < operands_.size(); ++later)
        needed = joined(needed, operands_[later].labels);
      total = multiply(summedExcept(total, joined(needed, operands_[i].labels)),
                       summedExcept(operands_[i], joined(needed, total.labels)), needed);
    }
    total = summedExcept(total, output_);
    const Labels order = those(output_, [&](int64_t label) { return has(total.labels, label); });
    return reshape(arranged(total, order), shapeOf(output_));
  }

private:
  void addOperand(Value x, std::string_view term) {
    const int64_t spare = std::max<int64_t>(x.rank() - letterCount(term), 0);
    const Labels labels = parseTerm(term, spare);
    if (std::ssize(labels) != x.rank())
      fail("the term '{}' does not suit {}", term, toString(x.type()));
    ellipsisRank_ = std::max(ellipsisRank_, spare);
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      ++uses_[labels[axis]];
      int64_t &size = sizes_.try_emplace(labels[axis], 1).first->second;
      const int64_t own = x.shape()[axis];
      if (size != 1 && own != 1 && own != size)
        fail("axis {} of the term '{}' has size {}, but elsewhere {}", axis, term, own, size);
      size = own == 1 ? size : own;
    }
    operands_.push_back(simplified({x, labels}));
  }

  Shape shapeOf(Labels labels) const {
    for (int64_t &label : labels)
      label = sizes_.at(label);
    return labels;
  }

  Operand multiply(const Operand &a, const Operand &b, const Labels &needed) const {
    const auto shared = [&](bool kept) {
      return those(a.labels, [&](int64_t l) { return has(b.labels, l) && has(needed, l) == kept; });
    };
    const Labels batch = shared(true);
    const Labels depth = shared(false);
    const Labels rows = those(a.labels, [&](int64_t label) { return !has(b.labels, label); });
    const Labels columns = those(b.labels, [&](int64_t label) { return !has(a.labels, label); });
    const auto matrix = [&](const Operand &x, const Labels &first, const Labels &second) {
      const Shape sides{elementCount(shapeOf(first)), elementCount(shapeOf(second))};
      return reshape(arranged(x, joined(joined(batch, first), second)),
                     joined(shapeOf(batch), sides));
    };
    const Value left = matrix(a, rows, depth);
    const Value right = matrix(b, depth, columns);
    const Labels labels = joined(joined(batch, rows), columns);
    return {reshape(depth.empty() ? left * right : matmul(left, right), shapeOf(labels)), labels};
  }

  std::vector<Operand> operands_;
  Labels output_;
  std::map<int64_t, int64_t> sizes_;
  std::map<int64_t, int64_t> uses_;
  int64_t ellipsisRank_ = 0;
};

} // namespace

Value einsum(std::string equation, const std::vector<Value> &operands) {
  return Contraction(std::move(equation), operands).result();
}

} // namespace quadrel::ir
