#include "lib/ir/Module.hpp"

namespace quadrel::ir {

std::vector<ParameterRole> Module::roles() const {
  std::vector<ParameterRole> all(function->parameters().size(), ParameterRole::Input);
  for (const int64_t parameter : resident)
    all[parameter] = ParameterRole::Resident;
  for (const auto &[output, parameter] : updates)
    all[parameter] = ParameterRole::Mutable;
  return all;
}

} // namespace quadrel::ir
