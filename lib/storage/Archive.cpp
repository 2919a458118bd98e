#include "lib/storage/Archive.hpp"

#include "lib/storage/Digest.hpp"
#include "lib/support/Bytes.hpp"
#include "lib/support/Fail.hpp"
#include "lib/support/Parallel.hpp"
#include "lib/support/Types.hpp"
#include "quadrel/AtomicFile.hpp"

#include <array>
#include <bit>
#include <cstring>

namespace quadrel::archive {
namespace {

constexpr std::string_view magic = "\x89QDX\r\n\x1a\n";
/// The checksum is a digest of the blocks' digests, so that all cores can work on it.
constexpr size_t blockBytes = size_t{4} << 20;

struct Header {
  std::array<char, magic.size()> signature{};
  uint64_t fileBytes = 0;
  uint64_t version = 0;
  uint64_t sections = 0;
};

struct Entry {
  uint64_t offset = 0;
  uint64_t bytes = 0;
  std::array<char, 48> name{};
};

static_assert(std::endian::native == std::endian::little);
static_assert(sizeof(Header) == 32 && sizeof(Entry) == 64);

template <typename Record> Record recordAt(const ByteRange &file, size_t offset) {
  Record record;
  std::memcpy(&record, file.part(offset, sizeof record).read().data(), sizeof record);
  return record;
}

/// Writes a block at a time, and ends with the checksum.
class Writer {
public:
  explicit Writer(const std::filesystem::path &path) : file_(path) {}

  void put(std::string_view bytes) {
    offset_ += bytes.size();
    while (!bytes.empty()) {
      const std::string_view part = bytes.substr(0, blockBytes - block_.size());
      block_ += part;
      bytes.remove_prefix(part.size());
      if (block_.size() == blockBytes)
        flush();
    }
  }

  void put(const ByteRange &bytes) {
    for (int64_t at = 0; at < bytes.size(); at += blockBytes)
      put(bytesOf(bytes.part(at, blockBytes).read()));
  }

  template <typename Record> void putRecord(const Record &record) {
    put(std::string_view(reinterpret_cast<const char *>(&record), sizeof record));
  }

  void align() { put(std::string(roundUp(offset_, alignment) - offset_, '\0')); }

  void finish() {
    if (!block_.empty())
      flush();
    file_.write(digest(digests_));
    file_.sync();
    file_.commit();
  }

private:
  void flush() {
    digests_ += digest(block_);
    file_.write(block_);
    block_.clear();
  }

  AtomicFile file_;
  std::string block_;
  std::string digests_;
  size_t offset_ = 0;
};

/// Damage may have changed the version, so that is looked at last.
Header verify(const ByteRange &file) {
  const size_t size = file.size();
  if (!hasMagic(file))
    fail("it is damaged, or is not a .qdx file: it does not start as one does");
  if (size < sizeof(Header) + digestLength)
    fail("it is cut short, at {} bytes", size);
  const auto header = recordAt<Header>(file, 0);
  if (header.fileBytes != size)
    fail("it is cut short or damaged: it should have {} bytes, and has {}", header.fileBytes, size);
  const size_t end = size - digestLength;
  if (file.part(end, digestLength).text() != checksumOf(file.part(0, end)))
    fail("it is damaged: its checksum is wrong");
  if (header.version != version)
    fail<Unsupported>("it is of .qdx format {}, and this release of Quadrel reads format {}",
                      header.version, version);
  return header;
}

} // namespace

bool hasMagic(const ByteRange &file) { return file.startsWith(magic); }

std::string checksumOf(const ByteRange &bytes) {
  const size_t blocks = ceilDiv(bytes.size(), blockBytes);
  std::string digests(blocks * digestLength, '\0');
  const auto hash = [&](size_t block) {
    digest(bytesOf(bytes.part(block * blockBytes, blockBytes).read()))
        .copy(&digests[block * digestLength], digestLength);
  };
  inParallel(blocks, hash);
  return digest(digests);
}

Sections read(const ByteRange &file) {
  const Header header = verify(file);
  const size_t end = file.size() - digestLength;
  if (header.sections > (end - sizeof header) / sizeof(Entry))
    fail("it is too short for its {} sections", header.sections);
  Sections sections;
  for (size_t index = 0; index < header.sections; ++index) {
    const auto entry = recordAt<Entry>(file, sizeof header + (index * sizeof(Entry)));
    const std::string name(entry.name.begin(), std::ranges::find(entry.name, '\0'));
    if (entry.offset % alignment != 0 || entry.offset > end || entry.bytes > end - entry.offset)
      fail("its section '{}' is out of place", name);
    if (!sections.emplace(name, file.part(entry.offset, entry.bytes)).second)
      fail("it has two sections named '{}'", name);
  }
  return sections;
}

void write(const std::filesystem::path &path, const Contents &contents) {
  std::vector<Entry> table;
  size_t end = sizeof(Header) + (contents.size() * sizeof(Entry));
  for (const auto &[name, pieces] : contents) {
    Entry &entry = table.emplace_back();
    if (name.copy(entry.name.data(), entry.name.size()) < name.size())
      fail<Error>("the section name '{}' is too long", name);
    entry.offset = roundUp(end, alignment);
    for (const ByteRange &piece : pieces)
      entry.bytes += piece.size();
    end = entry.offset + entry.bytes;
  }
  Header header{.fileBytes = end + digestLength, .version = version, .sections = table.size()};
  magic.copy(header.signature.data(), magic.size());

  Writer writer(path);
  writer.putRecord(header);
  for (const Entry &entry : table)
    writer.putRecord(entry);
  for (const auto &[name, pieces] : contents) {
    writer.align();
    for (const ByteRange &piece : pieces)
      writer.put(piece);
  }
  writer.finish();
}

} // namespace quadrel::archive
