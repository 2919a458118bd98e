#pragma once

#include <string>
#include <vector>

namespace quadrel::stablehlo {

/// What is known of one version of an op of the dialect vhlo.
struct VersionedOp {
  /// With no version. An unknown version keeps its suffix, so that no rule has its name.
  std::string_view name;
  /// A file stores an op's own attributes with no names, in this order. Those after the last that
  /// a rule reads are left out.
  std::vector<std::string_view> properties;
};

/// For a name such as "gather_v2".
VersionedOp versionedOp(std::string_view name);

} // namespace quadrel::stablehlo
