#include "onnx-import/file/Outline.hpp"

#include "lib/ir/Weight.hpp"
#include "lib/support/Bytes.hpp"
#include "lib/support/Fail.hpp"
#include "onnx-import/Limits.hpp"

#include <utility>

namespace quadrel::importer {
namespace {

using namespace std::string_view_literals;

/// The messages on a path from a model to a tensor. The numbers below are onnx.proto's.
enum class Message : std::uint8_t { Other, Model, Function, Graph, Node, Attribute, Tensor };

Message messageAt(Message parent, uint64_t field) {
  using enum Message;
  switch (parent) {
  case Model:
    return field == 7 ? Graph : field == 25 ? Function : Other;
  case Function:
    return field == 7 ? Node : Other;
  case Graph:
    return field == 1 ? Node : field == 5 ? Tensor : Other;
  case Node:
    return field == 5 ? Attribute : Other;
  case Attribute:
    return field == 5 ? Tensor : field == 6 ? Graph : Other;
  default:
    return Other;
  }
}

/// raw_data, and the packed float_data and double_data, which are laid out alike.
bool holdsElements(uint64_t field) { return field == 9 || field == 4 || field == 10; }

enum WireType : std::uint8_t { Varint = 0, Fixed64 = 1, Delimited = 2, Fixed32 = 5 };

/// Reads the model through a small buffer, so that what is skipped is never read.
class Window {
public:
  explicit Window(const ByteRange &model) : model_(model) {}

  /// Valid until the next call.
  std::string_view at(int64_t offset, int64_t size) {
    constexpr int64_t leastBytes = 16 << 10;
    if (offset < start_ || offset + size > start_ + std::ssize(text_)) {
      buffer_ = model_.part(offset, std::max(size, leastBytes)).read();
      text_ = bytesOf(buffer_);
      start_ = offset;
    }
    return text_.substr(offset - start_, size);
  }

private:
  const ByteRange &model_;
  Array buffer_;
  std::string_view text_;
  int64_t start_ = 0;
};

/// A part of the model, such as what is left of a message.
struct Span {
  int64_t offset = 0;
  int64_t size = 0;
};

Span takeBytes(Span &rest, uint64_t count) {
  if (std::cmp_greater(count, rest.size))
    fail("it is truncated or damaged: a field of {} bytes has only {} left", count, rest.size);
  const Span taken{rest.offset, static_cast<int64_t>(count)};
  rest = {rest.offset + taken.size, rest.size - taken.size};
  return taken;
}

uint64_t takeVarint(Window &model, Span &rest) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const auto byte = static_cast<std::uint8_t>(model.at(takeBytes(rest, 1).offset, 1)[0]);
    value |= static_cast<uint64_t>(byte & 0x7f) << shift;
    if (byte < 0x80)
      return value;
  }
  fail("it is not an ONNX model");
}

void putVarint(std::string &text, uint64_t value) {
  for (; value >= 0x80; value >>= 7)
    text += static_cast<char>(value | 0x80);
  text += static_cast<char>(value);
}

void putField(std::string &text, uint64_t field, std::string_view bytes) {
  putVarint(text, field << 3 | Delimited);
  putVarint(text, bytes.size());
  text += bytes;
}

void putExternalData(std::string &tensor, std::string_view key, uint64_t value) {
  std::string entry;
  putField(entry, 1, key);
  putField(entry, 2, std::to_string(value));
  putField(tensor, 13, entry);
}

/// Moves past a field's value, and says where its bytes are.
Span takeValue(Window &model, Span &rest, uint64_t tag) {
  switch (tag < 8 ? 7 : tag & 7) {
  case Varint:
    takeVarint(model, rest);
    return {};
  case Fixed64:
    return takeBytes(rest, 8);
  case Fixed32:
    return takeBytes(rest, 4);
  case Delimited:
    return takeBytes(rest, takeVarint(model, rest));
  default:
    fail("it is not an ONNX model");
  }
}

std::string rewrite(Window &model, Span rest, Message kind, int64_t depth) {
  if (depth > limits::nesting)
    fail<Unsupported>("its subgraphs nest past the limit of {}", limits::nesting);
  std::string result;
  while (rest.size > 0) {
    const int64_t start = rest.offset;
    const uint64_t tag = takeVarint(model, rest);
    const uint64_t field = tag >> 3;
    const Span value = takeValue(model, rest, tag);
    const Message inner = (tag & 7) == Delimited ? messageAt(kind, field) : Message::Other;
    if (inner != Message::Other) {
      putField(result, field, rewrite(model, value, inner, depth + (inner == Message::Graph)));
    } else if (kind == Message::Tensor && holdsElements(field) &&
               value.size > ir::Weight::smallSize * sizeOf(DType::F64)) {
      putExternalData(result, inPlaceOffset, value.offset);
      putExternalData(result, inPlaceLength, value.size);
    } else {
      result += model.at(start, rest.offset - start);
    }
  }
  return result;
}

/// Knows by their first bytes the files that people mistake for models.
void refuseLookalikes(std::string_view text) {
  if (text.empty())
    fail("it is empty");
  if (text.starts_with("version https://git-lfs"))
    fail("it is a Git LFS pointer, not the model: run `git lfs pull`");
  const bool zip = text.starts_with("PK\3\4");
  const bool pickle = text.size() > 1 && text[0] == '\x80' && text[1] >= 2 && text[1] <= 5;
  if (pickle || (zip && text.find("data.pkl") != std::string_view::npos))
    fail("it is a PyTorch checkpoint, not an ONNX model: export it with torch.onnx.export");
  const std::tuple<size_t, std::string_view, const char *> signatures[] = {
      {0, "PK\3\4", "a zip archive"},
      {0, "\x1f\x8b", "a gzip archive"},
      {0, "GGUF", "a GGUF file"},
      {0, "\x89HDF", "an HDF5 file"},
      {0, "\x93NUMPY", "a NumPy array"},
      {0, "<!DOCTYPE", "a web page"},
      {0, "<html", "a web page"},
      {4, "TFL3", "a TensorFlow Lite model"},
      {4, "ORTM", "in ONNX Runtime's own format"},
      {5, "\0\0\0{\""sv, "a safetensors file"},
  };
  for (const auto &[offset, magic, what] : signatures)
    if (text.size() > offset && text.substr(offset).starts_with(magic))
      fail("it is {}, not an ONNX model", what);
}

} // namespace

std::string outline(const ByteRange &model) {
  refuseLookalikes(model.part(0, 512).text());
  Window window(model);
  return rewrite(window, {0, model.size()}, Message::Model, 0);
}

} // namespace quadrel::importer
