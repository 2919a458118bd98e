#include "report/Template.hpp"

#include "report/pages/Fill.hpp"

namespace quadrel::report {

std::string reportPage(std::string_view json) {
  return pages::fill(
#include "report/pages/report.inc"
      , json);
}

} // namespace quadrel::report
