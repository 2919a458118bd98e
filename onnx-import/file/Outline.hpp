#pragma once

#include "lib/storage/ByteRange.hpp"

namespace quadrel::importer {

/// The keys of TensorProto.external_data that say where, in the model's own bytes, a tensor is.
constexpr const char *inPlaceOffset = "in_place_offset";
constexpr const char *inPlaceLength = "in_place_length";

/// A ModelProto's encoding, with the bytes of each large tensor replaced by where they lie.
/// Protobuf would copy every weight to parse it, and stops at 2 GB; this reads none of them.
/// If the bytes are not a model, the error says what they seem to be.
std::string outline(const ByteRange &model);

} // namespace quadrel::importer
