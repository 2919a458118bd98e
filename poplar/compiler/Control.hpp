// Writes a schedule's programs out for each chip. A function's statements are written at every call
// of it, and share their code. A chip takes a branch or a loop only if it has work in it.
#pragma once

#include "poplar/compiler/Statements.hpp"

namespace quadrel::mapped {

/// The steps of each of the programs. Statements are numbered alike for every kind of device.
std::vector<ChipSteps> lowerControl(const Graph &graph, const Schedule &schedule,
                                    Statements &statements, Assembler &assembler);

} // namespace quadrel::mapped
