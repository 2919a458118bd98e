// Advice, and what bounds a run, in the words that the summary and the page share.
#pragma once

#include "quadrel/Report.hpp"

namespace quadrel::report {

/// "--precision f16", or "--dim batch=8".
std::string flagsOf(const Advice &advice);

/// A line for each piece of advice or each remedy, and one on what was planned in vain or left out.
std::vector<std::string> adviceLinesOf(const Report &report);

/// What the run does in the phase that Report::boundBy() names, and for how much of its time.
std::string boundTextOf(const Report &report);

} // namespace quadrel::report
