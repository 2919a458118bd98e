#include "lib/storage/Safetensors.hpp"

#include "lib/support/Bytes.hpp"
#include "lib/support/Fail.hpp"
#include "lib/support/Interrupt.hpp"
#include "quadrel/AtomicFile.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>

namespace quadrel {
namespace {

using Json = nlohmann::json;

constexpr int64_t prefixBytes = 8;
/// The format's own limit.
constexpr uint64_t mostHeaderBytes = 100'000'000;
constexpr const char *metadataKey = "__metadata__";
/// In the order of DType.
constexpr std::array<std::string_view, 13> typeNames{
    "BOOL", "I8", "U8", "I16", "U16", "I32", "U32", "I64", "U64", "F16", "BF16", "F32", "F64"};

Array tensorOf(const std::string &name, const Json &entry, const ByteRange &data) {
  const auto *found = std::ranges::find(typeNames, entry.at("dtype").get<std::string>());
  if (found == typeNames.end())
    fail("'{}' has an unknown type", name);
  const auto type = static_cast<DType>(found - typeNames.begin());
  const auto shape = entry.at("shape").get<Shape>();
  const auto [begin, end] = entry.at("data_offsets").get<std::pair<int64_t, int64_t>>();
  int64_t bytes = sizeOf(type);
  for (const int64_t size : shape)
    if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes))
      fail("'{}' has an impossible shape", name);
  if (begin < 0 || end < begin || end - begin != bytes)
    fail("the bytes of '{}' do not suit its shape", name);
  if (end > data.size())
    fail("it is cut short, within '{}'", name);
  return data.part(begin, bytes).read().viewAs(type, shape);
}

} // namespace

Safetensors Safetensors::read(const ByteRange &file) {
  const uint64_t length =
      file.size() < prefixBytes ? UINT64_MAX : file.part(0, prefixBytes).read().as<uint64_t>()[0];
  if (length > mostHeaderBytes || static_cast<int64_t>(length) > file.size() - prefixBytes)
    fail("it has no safetensors header, or is cut short");
  const ByteRange data = file.part(prefixBytes + length, file.size());
  Safetensors contents;
  int64_t bytes = 0;
  try {
    const Json header = Json::parse(file.part(prefixBytes, length).text());
    for (const auto &[name, entry] : header.get_ref<const Json::object_t &>()) {
      checkInterrupt();
      if (name == metadataKey)
        entry.get_to(contents.metadata);
      else
        bytes += (contents.tensors[name] = tensorOf(name, entry, data)).byteSize();
      if (bytes > data.size())
        fail("its tensors overlap");
    }
  } catch (const Json::exception &error) {
    fail("its header is damaged: {}", error.what());
  }
  if (bytes != data.size())
    fail("it has bytes that belong to no tensor");
  return contents;
}

void Safetensors::write(const std::filesystem::path &path) const {
  // With the widest elements first, every tensor is aligned.
  std::vector<std::pair<std::string, Array>> ordered(tensors.begin(), tensors.end());
  std::ranges::stable_sort(ordered, std::greater(),
                           [](const auto &one) { return sizeOf(one.second.type()); });
  Json header{{metadataKey, metadata}};
  int64_t offset = 0;
  for (const auto &[name, array] : ordered) {
    header[name] = {{"dtype", typeNames.at(static_cast<size_t>(array.type()))},
                    {"shape", array.shape()},
                    {"data_offsets", {offset, offset + array.byteSize()}}};
    offset += array.byteSize();
  }
  std::string text;
  try {
    text = header.dump();
  } catch (const Json::type_error &) {
    fail("safetensors needs names in UTF-8, and one of the model's is not");
  }
  text.resize(roundUp(std::ssize(text), prefixBytes), ' ');
  const uint64_t length = text.size();

  AtomicFile file(path);
  file.write({reinterpret_cast<const char *>(&length), prefixBytes});
  file.write(text);
  for (const auto &[name, array] : ordered) {
    checkInterrupt();
    file.write(bytesOf(array));
  }
  file.sync();
  file.commit();
}

} // namespace quadrel
