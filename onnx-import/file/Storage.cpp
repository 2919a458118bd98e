#include "onnx-import/file/Storage.hpp"

#include "lib/support/Fail.hpp"

namespace quadrel::importer {

namespace fs = std::filesystem;

namespace {

fs::path resolved(const fs::path &path) {
  std::error_code ignored;
  return fs::weakly_canonical(fs::absolute(path, ignored), ignored);
}

bool isWithin(const fs::path &path, const fs::path &folder) {
  const fs::path relative = path.lexically_relative(folder);
  return !folder.empty() && !relative.empty() && *relative.begin() != "..";
}

void checkLocation(const std::string &location) {
  const fs::path path = fs::path(location).lexically_normal();
  if (location.empty() || location.find('\0') != std::string::npos)
    fail("its external data has no valid location");
  if (path.is_absolute() || *path.begin() == "..")
    fail("its external data is at '{}', outside the model's folder", location);
}

} // namespace

Storage::Storage(Place place)
    : bytes_(std::move(place.bytes)), enclosesData_(place.enclosed.has_value()) {
  if (!place.path.empty()) {
    path_ = fs::absolute(place.path);
    folder_ = resolved(path_.parent_path());
    linkedFolder_ = resolved(path_).parent_path();
  } else if (!place.folder.empty()) {
    folder_ = resolved(place.folder);
  }
  if (place.enclosed)
    externals_[place.enclosed->first].bytes = place.enclosed->second;
}

fs::path Storage::pathOf(const std::string &location) const {
  if (enclosesData_)
    fail("the model has external data in '{}', which its file does not hold", location);
  if (folder_.empty())
    fail("the model has external data in '{}', so it must be loaded from its path", location);
  const fs::path relative = fs::path(location).lexically_normal();
  std::error_code ignored;
  const bool isByLinkedModel = !fs::exists(folder_ / relative, ignored) && !linkedFolder_.empty() &&
                               fs::exists(linkedFolder_ / relative, ignored);
  return (isByLinkedModel ? linkedFolder_ : folder_) / relative;
}

ByteRange Storage::openExternal(const std::string &location, const fs::path &path) const {
  // Hugging Face's cache links the model and its data into one folder of blobs.
  const fs::path target = resolved(path);
  if (!target.empty() && !isWithin(target, folder_) && !isWithin(target, linkedFolder_))
    fail("the external data '{}' links to '{}', outside the model's folder", location,
         target.string());
  ByteRange bytes = ByteRange::open(path);
  if (bytes.startsWith("version https://git-lfs"))
    fail("'{}' is a Git LFS pointer, not the data: run `git lfs pull`", path.string());
  return bytes;
}

void Storage::hold(const std::string &location) const {
  checkLocation(location);
  const std::scoped_lock lock(mutex_);
  if (externals_.contains(location))
    return;
  External &file = externals_[location];
  try {
    file.path = pathOf(location);
    file.bytes = openExternal(location, file.path);
  } catch (const InputError &error) {
    file.error = error.what();
  }
}

ByteRange Storage::external(const std::string &location) const {
  const std::scoped_lock lock(mutex_);
  const External &file = externals_.at(location);
  if (!file.bytes)
    throw InputError(file.error);
  return *file.bytes;
}

ByteRange Storage::find(const std::string &location, int64_t offset, int64_t size) const {
  const ByteRange whole = location.empty() ? bytes_ : external(location);
  if (offset < 0 || offset > whole.size() || size > whole.size() - offset)
    fail("'{}' is truncated: expected {} bytes at offset {}, found {} in all", location, size,
         offset, whole.size());
  return whole.part(offset, size);
}

std::vector<fs::path> Storage::paths() const {
  std::vector<fs::path> paths{path_};
  const std::scoped_lock lock(mutex_);
  for (const auto &[location, file] : externals_)
    paths.push_back(file.path);
  std::erase(paths, fs::path());
  return paths;
}

} // namespace quadrel::importer
