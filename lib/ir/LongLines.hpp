// A scan, a sort, an arg-reduce and the updates of a scatter each need a whole line in one place,
// and a convolution or a pool all that its window spans. These build the same results from steps in
// which no such line has more than `longest` elements.
#pragma once

#include "lib/ir/Function.hpp"

namespace quadrel::ir {

/// `longest` may not be less.
constexpr int64_t leastLongestLine = 16;

Value inShortLines(const ArgReduce &op, Value x);
Value inShortLines(const Scan &op, Value x, int64_t longest);
/// Only the first `count` indices of each line.
Value inShortLines(const Sort &op, Value x, int64_t count, int64_t longest);
Value inShortLines(const Scatter &op, Value data, Value indices, Value updates, int64_t longest);

bool isTooWide(const std::vector<Window> &window, int64_t longest);
/// A Sum over such a window may be split, and is then stored before it is divided. F16 cannot be
/// trusted to hold it.
bool hasManyTaps(const std::vector<Window> &window);
Value inShortLines(const Convolve &op, Value x, Value weights, int64_t longest);
Value inShortLines(const Pool &op, Value x, int64_t longest);

} // namespace quadrel::ir
