#pragma once

#include <string>

namespace quadrel::report {

/// report/pages/report.html with its data. It has a file to itself, so a changed page builds at
/// once.
std::string reportPage(std::string_view json);

} // namespace quadrel::report
