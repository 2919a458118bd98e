#include "session/training/Checkpoint.hpp"

#include "lib/storage/Digest.hpp"
#include "lib/storage/Safetensors.hpp"
#include "lib/support/Bytes.hpp"
#include "lib/support/Fail.hpp"

namespace quadrel::session {
namespace {

constexpr const char *versionKey = "quadrel.checkpoint";
constexpr const char *optimizerKey = "quadrel.optimizer";
constexpr const char *digestKey = "quadrel.digest";
constexpr const char *version = "1";

std::string digestOf(const Checkpoint &checkpoint) {
  std::string lines = checkpoint.optimizer + "\n";
  for (const auto &[name, array] : checkpoint.tensors)
    lines += fmt::format("{} {} {}\n", name, toString(TensorType{array.type(), array.shape()}),
                         digest(bytesOf(array)));
  return digest(lines);
}

} // namespace

Checkpoint Checkpoint::load(const std::filesystem::path &path) {
  const ByteRange bytes = ByteRange::open(path);
  Safetensors file;
  try {
    file = Safetensors::read(bytes);
  } catch (const InputError &error) {
    fail("cannot restore '{}': {}", path.string(), error.what());
  }
  if (!file.metadata.contains(versionKey))
    fail("cannot restore '{}': it is safetensors, but no checkpoint that Quadrel saved",
         path.string());
  const Checkpoint checkpoint{file.metadata[optimizerKey], std::move(file.tensors)};
  if (file.metadata[versionKey] != version)
    fail<Unsupported>("cannot restore '{}': its format is {}, and this release reads {}",
                      path.string(), file.metadata[versionKey], version);
  if (digestOf(checkpoint) != file.metadata[digestKey])
    fail("cannot restore '{}': it is damaged, as its contents do not match its digest",
         path.string());
  return checkpoint;
}

void Checkpoint::save(const std::filesystem::path &path) const {
  Safetensors{tensors,
              {{versionKey, version}, {optimizerKey, optimizer}, {digestKey, digestOf(*this)}}}
      .write(path);
}

} // namespace quadrel::session
