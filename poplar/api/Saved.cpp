// An executable as bytes: a line that names the build, the length and the digest of the rest, and
// then lib/storage's encoding of it.
#include "lib/cuda/Program.hpp"
#include "lib/storage/Digest.hpp"
#include "lib/storage/Encoding.hpp"
#include "poplar/api/Access.hpp"
#include "poplar/api/Compiled.hpp"

#include <istream>

namespace poplar {

namespace {

constexpr std::string_view magic = "quadrel-executable";

} // namespace

void Executable::serialize(std::ostream &stream) const {
  if (!compiled_)
    fail("an Executable is saved that no graph was compiled to");
  const std::string body = encode(*compiled_);
  if (!(stream << fmt::format("{} {} {} {}\n", magic, buildId(), body.size(), digest(body)) << body
               << std::flush))
    fail<Error>("cannot write an executable to its stream");
}

Executable Executable::deserialize(std::istream &stream) {
  std::string first;
  std::string build;
  std::string expected;
  size_t size = 0;
  if (!(stream >> first >> build >> size >> expected) || first != magic)
    fail("the stream holds no executable of Quadrel's");
  if (build != buildId())
    fail("the executable was saved by another build of Quadrel: compile its graph again");
  stream.ignore();
  std::string body;
  for (std::string block(1 << 16, 0); stream && body.size() < size;) {
    stream.read(block.data(), std::min(block.size(), size - body.size()));
    body.append(block, 0, stream.gcount());
  }
  if (digest(body) != expected)
    fail("the saved executable is damaged: compile its graph again");
  Executable executable;
  executable.compiled_ = std::make_shared<const Compiled>(decode<Compiled>(body));
  return executable;
}

} // namespace poplar
