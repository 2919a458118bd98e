// The ONNX front end. This is the one header of the folder that others include.
#pragma once

#include "lib/frontend/FrontEnd.hpp"

namespace quadrel::importer {

using Model = std::shared_ptr<const frontend::FrontEnd>;

constexpr const char *packedSection = "model.onnx";

// Each opens the files of external data. A large weight is not read until it is needed. Inputs
// with defaults are among the model's, except before IR version 4, where they are constants.

/// `bytes` are those of the file at `path`. External data is looked for beside it.
Model openFile(ByteRange bytes, const std::filesystem::path &path);
/// External data is looked for in `folder`, unless that is empty.
Model openBytes(ByteRange bytes, const std::filesystem::path &folder);
/// What FrontEnd::pack() gave for `location`. `path` is the file that holds both parts, if any.
Model openPacked(ByteRange model, const std::string &location, ByteRange data,
                 const std::filesystem::path &path);

/// Reads one .pb file of ONNX's test data, which holds what `port` declares.
Data readData(const std::filesystem::path &path, const frontend::Port &port);

} // namespace quadrel::importer
