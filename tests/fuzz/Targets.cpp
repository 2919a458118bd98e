#include "tests/fuzz/Targets.hpp"

#include "lib/storage/Archive.hpp"
#include "lib/storage/Digest.hpp"
#include "lib/support/Bytes.hpp"
#include "lib/support/TargetFile.hpp"
#include "quadrel/Error.hpp"
#include "session/saved/Qdx.hpp"
#include "session/saved/Settings.hpp"
#include "tools/Npy.hpp"

#include <cstring>
#include <sstream>

namespace quadrel::test {
namespace {

void require(bool holds, const char *what) {
  if (!holds)
    throw std::logic_error(what);
}

/// With no folder, so that it reads no other file.
std::shared_ptr<importer::Storage> storageOf(std::string_view bytes) {
  Array array(DType::U8, {std::ssize(bytes)});
  bytes.copy(reinterpret_cast<char *>(array.data()), bytes.size());
  return std::make_shared<importer::Storage>(array, std::filesystem::path());
}

/// Small inputs get values, since those may decide shapes.
importer::Bindings bindingsFor(const importer::Model &model) {
  importer::Bindings bindings;
  for (const importer::Port &port : model.inputs()) {
    importer::Data &data = bindings.inputs.emplace_back();
    if (port.hasDefault || !port.dtype)
      continue;
    Shape shape;
    double size = 1;
    for (const importer::Dimension &dimension :
         port.shape.value_or(std::vector<importer::Dimension>())) {
      shape.push_back(dimension.size.value_or(2));
      size *= std::max<double>(shape.back(), 1);
    }
    if (size > 0x1p50)
      throw InputError("an input is too large");
    data = importer::Data::of(size <= 16 ? Array(*port.dtype, shape)
                                         : importer::placeholder(*port.dtype, shape));
    if (port.isSequence)
      data.kind = importer::Data::Kind::Sequence;
    for (int64_t i = 0; size <= 16 && port.dtype == DType::I64 && i < elementCount(shape); ++i)
      data.tensors[0].as<int64_t>()[i] = i + 1;
  }
  return bindings;
}

void import(const std::shared_ptr<importer::Storage> &storage) {
  constexpr int mostSegments = 4;
  const importer::Model model = importer::Model::open(storage);
  model.requireSupported();
  importer::Bindings bindings = bindingsFor(model);
  for (int count = 0; count < mostSegments; ++count) {
    const importer::Segment segment = model.import(bindings);
    if (!segment.decision)
      return;
    segment.assume(bindings);
  }
}

/// Mends the size and the checksum first, or nothing behind them would be reached.
void readQdx(std::string file) {
  if (const uint64_t size = file.size(); size >= 16 + digestLength) {
    std::memcpy(&file[8], &size, sizeof size);
    file.resize(size - digestLength);
    file += archive::checksumOf(ByteRange::borrow(file));
  }
  const std::shared_ptr<importer::Storage> storage = storageOf(file);
  session::openQdx(storage);
  import(storage);
}

void readNpy(std::string_view bytes) {
  const Array array = cli::parseNpy(bytes, DType::BF16, "x");
  const Array again = cli::parseNpy(cli::toNpy(array), array.type(), "x");
  require(again.shape() == array.shape() && bytesOf(again) == bytesOf(array),
          "an array changes when it is saved");
}

void readTargetFile(std::string_view bytes) {
  std::istringstream text{std::string(bytes)};
  const Target target = readTarget(text, "chip");
  std::istringstream saved(session::targetText(target));
  require(readTarget(saved, {}).toJson() == target.toJson(), "a target changes when it is saved");
}

} // namespace

bool feed(std::string_view reader, std::string_view bytes) {
  try {
    if (reader == "qdx")
      readQdx(std::string(bytes));
    else if (reader == "npy")
      readNpy(bytes);
    else if (reader == "target")
      readTargetFile(bytes);
    else if (reader == "onnx")
      import(storageOf(bytes));
    else
      throw std::invalid_argument("the readers are qdx, npy, target and onnx");
    return true;
  } catch (const InputError &) {
    return false;
  } catch (const Unsupported &) {
    return false;
  }
}

} // namespace quadrel::test
