#include "onnx-import/Model.hpp"
#include "lib/frontend/ModelState.hpp"
#include "lib/storage/Archive.hpp"
#include "lib/support/Fail.hpp"
#include "lib/support/Spelling.hpp"
#include "lib/support/Suggest.hpp"
#include "lib/support/Text.hpp"
#include "session/saved/Qdx.hpp"
#include "stablehlo-import/Model.hpp"

namespace quadrel {
namespace {

using Indices = std::map<std::string, size_t>;

size_t indexOf(const Indices &indices, const std::string &name, std::string_view kind) {
  if (const auto found = indices.find(name); found != indices.end())
    return found->second;
  fail("the model has no {} '{}'{}", kind, name, suggest(name, keysOf(indices)));
}

Data readPort(const std::vector<frontend::Port> &ports, size_t index,
              const std::filesystem::path &path, std::string_view kind) {
  if (index >= ports.size())
    fail("{} is for {} number {}, but the model has only {}", path.string(), kind, index,
         ports.size());
  return importer::readData(path, ports[index]);
}

Model openQdx(const ByteRange &bytes, const std::filesystem::path &path, const std::string &name) {
  auto [frontEnd, saved] = session::openQdx(bytes, path);
  return detail::ModelState::wrap(std::move(frontEnd), name, std::move(saved));
}

} // namespace

Model Model::load(const std::filesystem::path &path) {
  const ByteRange bytes = ByteRange::open(path);
  // Many a model is "model.onnx" in a folder that says which.
  std::error_code ignored;
  const std::filesystem::path folder = std::filesystem::absolute(path, ignored).parent_path();
  const std::string name =
      path.stem() == "model" ? folder.filename() / path.filename() : path.filename();
  const auto open = [&] {
    if (lowerCase(path.extension().string()) == ".qdx" || archive::hasMagic(bytes))
      return openQdx(bytes, path, name);
    if (lowerCase(path.extension().string()) == ".mlirbc" || stablehlo::hasMagic(bytes))
      return detail::ModelState::wrap(stablehlo::open(bytes, path), name);
    return detail::ModelState::wrap(importer::openFile(bytes, path), name);
  };
  return inContext([&] { return fmt::format("cannot load '{}'", path.string()); }, open);
}

Model Model::parse(const Array &bytes, const std::filesystem::path &folder) {
  const auto open = [&] {
    if (archive::hasMagic(bytes))
      return openQdx(bytes, {}, {});
    if (stablehlo::hasMagic(bytes))
      return detail::ModelState::wrap(stablehlo::open(bytes, {}), {});
    return detail::ModelState::wrap(importer::openBytes(bytes, folder), {});
  };
  return inContext([] { return "cannot load the model"; }, open);
}

std::vector<std::filesystem::path> Model::files() const { return state_->frontEnd->files(); }
const SessionOptions &Model::options() const { return state_->saved.options; }
const std::vector<Port> &Model::inputs() const { return state_->inputs; }
const std::vector<Port> &Model::outputs() const { return state_->outputs; }

size_t Model::inputIndex(const std::string &name) const {
  return indexOf(state_->inputIndices, name, "input");
}

size_t Model::outputIndex(const std::string &name) const {
  return indexOf(state_->outputIndices, name, "output");
}

Data Model::readInput(size_t index, const std::filesystem::path &path) const {
  return readPort(state_->frontEnd->inputs(), index, path, "input");
}

Data Model::readOutput(size_t index, const std::filesystem::path &path) const {
  return readPort(state_->frontEnd->outputs(), index, path, "output");
}

} // namespace quadrel
