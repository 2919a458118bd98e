#include "onnx-import/Model.hpp"
#include "lib/storage/Archive.hpp"
#include "lib/support/Fail.hpp"
#include "lib/support/Spelling.hpp"
#include "lib/support/Suggest.hpp"
#include "session/ModelState.hpp"
#include "session/Text.hpp"

namespace quadrel {
namespace {

using Indices = std::map<std::string, size_t>;

void publish(const std::vector<frontend::Port> &from, std::vector<Port> &ports, Indices &indices) {
  for (const frontend::Port &source : from) {
    indices.try_emplace(source.name, ports.size());
    ports.push_back(source);
  }
}

size_t indexOf(const Indices &indices, const std::string &name, std::string_view kind) {
  if (const auto found = indices.find(name); found != indices.end())
    return found->second;
  fail("the model has no {} '{}'{}", kind, name, suggest(name, session::keysOf(indices)));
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

Model detail::ModelState::wrap(std::shared_ptr<const frontend::FrontEnd> frontEnd, std::string name,
                               session::Saved saved) {
  if (name.empty())
    name = frontEnd->description().graphName;
  ModelState state{std::move(frontEnd), std::move(name), std::move(saved)};
  publish(state.frontEnd->inputs(), state.inputs, state.inputIndices);
  publish(state.frontEnd->outputs(), state.outputs, state.outputIndices);
  return Model(std::make_shared<const ModelState>(std::move(state)));
}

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
    return detail::ModelState::wrap(importer::openFile(bytes, path), name);
  };
  return inContext([&] { return fmt::format("cannot load '{}'", path.string()); }, open);
}

Model Model::parse(const Array &bytes, const std::filesystem::path &folder) {
  const auto open = [&] {
    if (archive::hasMagic(bytes))
      return openQdx(bytes, {}, {});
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

Cache session::cacheOf(const Model &model) {
  return {.saved = detail::ModelState::of(model).saved.compiled,
          .folder = CacheFolder::ofEnvironment()};
}

} // namespace quadrel
