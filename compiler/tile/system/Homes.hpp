// Where the resident and mutable parameters stay. A chip keeps one box of a parameter, which holds
// all that its jobs read of it; or one for each micro-batch, if the parameter has samples. Boxes
// on different chips may overlap, and a task that writes the parameter writes them all.
//
// Variables have homes too. Those follow what loops and branches read: a job outside them may have
// to ask another chip.
#pragma once

#include "compiler/tile/system/Schemes.hpp"

namespace quadrel::compiler {

struct Home {
  /// As in a Job.
  int64_t chip = 0;
  Box box;
  /// Whether it is in Streaming Memory.
  bool isStreamed = false;
};

/// Those of one share, by parameter. They cover that share's part of it.
using Homes = std::map<TensorId, std::vector<Home>>;

Homes chooseHomes(const Scheme &scheme, const Budget &budget, int64_t share, const Target &target);

} // namespace quadrel::compiler
