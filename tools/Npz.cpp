#include "tools/Npz.hpp"

#include "quadrel/Error.hpp"
#include "tools/Files.hpp"
#include "tools/Npy.hpp"

#include <fmt/core.h>
#include <minizip/unzip.h>
#include <minizip/zip.h>
#include <optional>

namespace quadrel::cli {
namespace {

constexpr std::string_view suffix = ".npy";
constexpr size_t blockSize = 1 << 16;

/// The current member's name and bytes, unless it is damaged.
std::optional<std::pair<std::string, std::string>> readMember(unzFile archive) {
  std::string block(blockSize, '\0');
  unz_file_info64 info{};
  if (unzGetCurrentFileInfo64(archive, &info, block.data(), block.size(), nullptr, 0, nullptr, 0) !=
          UNZ_OK ||
      unzOpenCurrentFile(archive) != UNZ_OK)
    return std::nullopt;
  std::string name = block.substr(0, info.size_filename);
  std::string bytes;
  int count = 0;
  while ((count = unzReadCurrentFile(archive, block.data(), block.size())) > 0)
    bytes.append(block, 0, count);
  // Closing compares the checksum.
  if (unzCloseCurrentFile(archive) != UNZ_OK || count < 0)
    return std::nullopt;
  return std::pair(std::move(name), std::move(bytes));
}

/// The end of an archive that is being written. minizip seeks back into the member that it is
/// writing, to fill in its checksum, and no further; so the members before it can be passed on.
struct Tail {
  std::string bytes;
  /// These count from the start of the archive.
  size_t start = 0;
  size_t position = 0;

  static Tail &of(void *stream) { return *static_cast<Tail *>(stream); }

  zlib_filefunc64_def callbacks() {
    return {.zopen64_file = [](void *tail, const void *, int) { return tail; },
            .zwrite_file =
                [](void *, void *stream, const void *data, uLong size) {
                  Tail &tail = of(stream);
                  tail.bytes.replace(tail.position - tail.start, size,
                                     static_cast<const char *>(data), size);
                  tail.position += size;
                  return size;
                },
            .ztell64_file = [](void *, void *stream) -> ZPOS64_T { return of(stream).position; },
            .zseek64_file = [](void *, void *stream, ZPOS64_T offset, int origin) -> long {
              if (origin != ZLIB_FILEFUNC_SEEK_SET || offset < of(stream).start)
                return -1;
              of(stream).position = offset;
              return 0;
            },
            .zclose_file = [](void *, void *) { return 0; },
            .zerror_file = [](void *, void *) { return 0; },
            .opaque = this};
  }

  void passTo(const Sink &sink) {
    sink(bytes);
    start += bytes.size();
    bytes.clear();
  }
};

bool writeMember(zipFile archive, const std::string &name, std::string_view bytes) {
  constexpr uLong namesAreUtf8 = 1 << 11;
  // A fixed date makes equal outputs equal files.
  const zip_fileinfo info{.tmz_date = {.tm_mday = 1, .tm_year = 1980}};
  const int isLarge = bytes.size() >= 0xffffffff ? 1 : 0;
  if (zipOpenNewFileInZip4_64(archive, name.c_str(), &info, nullptr, 0, nullptr, 0, nullptr, 0, 0,
                              0, 0, 0, 0, nullptr, 0, 0, namesAreUtf8, isLarge) != ZIP_OK)
    return false;
  for (size_t at = 0; at < bytes.size(); at += blockSize)
    if (zipWriteInFileInZip(archive, &bytes[at], std::min(blockSize, bytes.size() - at)) != ZIP_OK)
      return false;
  return zipCloseFileInZip(archive) == ZIP_OK;
}

} // namespace

std::map<std::string, std::string> readNpz(const std::filesystem::path &path) {
  const auto damaged = [&] {
    return InputError(
        fmt::format("cannot read {}: the archive is empty, damaged or cut short", path.string()));
  };
  const std::unique_ptr<void, int (*)(unzFile)> archive(unzOpen64(path.c_str()), unzClose);
  if (!archive)
    throw damaged();
  std::map<std::string, std::string> members;
  for (int status = unzGoToFirstFile(archive.get()); status != UNZ_END_OF_LIST_OF_FILE;
       status = unzGoToNextFile(archive.get())) {
    auto member = status == UNZ_OK ? readMember(archive.get()) : std::nullopt;
    if (!member)
      throw damaged();
    auto &[name, bytes] = *member;
    if (name.ends_with("data.pkl"))
      throw InputError(fmt::format("cannot read {}: it was saved by PyTorch; save the array with "
                                   "numpy.save",
                                   path.string()));
    if (name.ends_with(suffix))
      members[name.substr(0, name.size() - suffix.size())] = std::move(bytes);
  }
  if (members.empty())
    throw InputError(fmt::format("cannot read {}: the archive has no .npy file", path.string()));
  return members;
}

void writeNpz(const std::filesystem::path &path,
              const std::vector<std::pair<std::string, Array>> &arrays) {
  const auto require = [&](bool succeeded) {
    if (!succeeded)
      throw Error(fmt::format("cannot write {}: the archive could not be made", path.string()));
  };
  writeFile(path, [&](const Sink &sink) {
    Tail tail;
    zlib_filefunc64_def callbacks = tail.callbacks();
    const auto close = [](zipFile open) { return zipClose(open, nullptr); };
    std::unique_ptr<void, decltype(close)> archive(
        zipOpen2_64("", APPEND_STATUS_CREATE, nullptr, &callbacks));
    for (const auto &[name, array] : arrays) {
      require(writeMember(archive.get(), name + std::string(suffix), toNpy(array)));
      tail.passTo(sink);
    }
    require(close(archive.release()) == ZIP_OK);
    tail.passTo(sink);
  });
}

} // namespace quadrel::cli
