#include "tests/fuzz/Targets.hpp"

#include "lib/storage/Archive.hpp"
#include "lib/storage/Digest.hpp"
#include "lib/support/Bytes.hpp"
#include "lib/support/TargetFile.hpp"
#include "onnx-import/Model.hpp"
#include "quadrel/Error.hpp"
#include "session/saved/Qdx.hpp"
#include "session/saved/Settings.hpp"
#include "stablehlo-import/Model.hpp"
#include "tools/Npy.hpp"

#include <cstring>
#include <sstream>

namespace quadrel::test {
namespace {

void require(bool holds, const char *what) {
  if (!holds)
    throw std::logic_error(what);
}

/// Small inputs get values, since those may decide shapes.
frontend::Bindings bindingsFor(const frontend::FrontEnd &model) {
  frontend::Bindings bindings;
  for (const frontend::Port &port : model.inputs()) {
    Data &data = bindings.inputs.emplace_back();
    if (port.hasDefault || !port.dtype)
      continue;
    Shape shape;
    double size = 1;
    for (const Dimension &dimension : port.shape.value_or(std::vector<Dimension>())) {
      shape.push_back(dimension.size.value_or(2));
      size *= std::max<double>(shape.back(), 1);
    }
    if (size > 0x1p50)
      throw InputError("an input is too large");
    Array array =
        size <= 16 ? Array(*port.dtype, shape) : frontend::placeholder(*port.dtype, shape);
    for (int64_t i = 0; size <= 16 && port.dtype == DType::I64 && i < elementCount(shape); ++i)
      array.as<int64_t>()[i] = i + 1;
    data = {port.isSequence ? Data::Kind::Sequence : Data::Kind::Tensor, {array}};
  }
  return bindings;
}

void import(const frontend::FrontEnd &model) {
  constexpr int mostSegments = 4;
  model.requireSupported();
  frontend::Bindings bindings = bindingsFor(model);
  for (int count = 0; count < mostSegments; ++count) {
    const frontend::Segment segment = model.import(bindings);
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
  import(*session::openQdx(ByteRange::borrow(file), {}).first);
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
      import(*importer::openBytes(ByteRange::borrow(bytes), {}));
    else if (reader == "mlirbc")
      import(*stablehlo::open(ByteRange::borrow(bytes), {}));
    else
      throw std::invalid_argument("the readers are qdx, npy, target, onnx and mlirbc");
    return true;
  } catch (const InputError &) {
    return false;
  } catch (const Unsupported &) {
    return false;
  }
}

} // namespace quadrel::test
