#include "lib/storage/Archive.hpp"
#include "lib/support/Fail.hpp"
#include "lib/support/Spelling.hpp"
#include "lib/support/Suggest.hpp"
#include "onnx-import/Context.hpp"
#include "session/ModelState.hpp"
#include "session/Text.hpp"

namespace quadrel {
namespace {

using Indices = std::map<std::string, size_t>;

void publish(const std::vector<importer::Port> &from, std::vector<Port> &ports, Indices &indices) {
  for (const importer::Port &source : from) {
    indices.try_emplace(source.name, ports.size());
    Port &port = ports.emplace_back(Port{.name = source.name,
                                         .typeName = source.typeName,
                                         .dtype = source.dtype,
                                         .hasDefault = source.hasDefault});
    if (!source.shape)
      continue;
    port.shape.emplace();
    for (const importer::Dimension &dimension : *source.shape)
      port.shape->push_back({dimension.size, dimension.name});
  }
}

size_t indexOf(const Indices &indices, const std::string &name, std::string_view kind) {
  if (const auto found = indices.find(name); found != indices.end())
    return found->second;
  fail("the model has no {} '{}'{}", kind, name, suggest(name, session::keysOf(indices)));
}

Data readPort(const std::vector<importer::Port> &ports, size_t index,
              const std::filesystem::path &path, std::string_view kind) {
  if (index >= ports.size())
    fail("{} is for {} number {}, but the model has only {}", path.string(), kind, index,
         ports.size());
  return session::toPublic(importer::readData(path, ports[index]));
}

/// With no `name`, the model goes by its graph's.
Model open(const std::shared_ptr<importer::Storage> &storage, bool isNamedQdx,
           const std::string &name) {
  session::Saved saved;
  if (isNamedQdx || archive::hasMagic(storage->bytes()))
    saved = session::openQdx(storage);
  const importer::Model onnx = importer::Model::open(storage);
  return detail::ModelState::wrap(onnx, name.empty() ? onnx.description().graphName : name,
                                  std::move(saved));
}

} // namespace

Model detail::ModelState::wrap(const importer::Model &onnx, std::string name,
                               session::Saved saved) {
  ModelState state{.onnx = onnx, .name = std::move(name), .saved = std::move(saved)};
  publish(onnx.inputs(), state.inputs, state.inputIndices);
  publish(onnx.outputs(), state.outputs, state.outputIndices);
  return Model(std::make_shared<const ModelState>(std::move(state)));
}

Model Model::load(const std::filesystem::path &path) {
  const auto storage = std::make_shared<importer::Storage>(path);
  // Many a model is "model.onnx" in a folder that says which.
  std::error_code ignored;
  const std::filesystem::path folder = std::filesystem::absolute(path, ignored).parent_path();
  const std::string name =
      path.stem() == "model" ? folder.filename() / path.filename() : path.filename();
  return importer::inContext(
      [&] { return fmt::format("cannot load '{}'", path.string()); },
      [&] { return open(storage, lowerCase(path.extension().string()) == ".qdx", name); });
}

Model Model::parse(const Array &bytes, const std::filesystem::path &folder) {
  const auto storage =
      std::make_shared<importer::Storage>(bytes.viewAs(DType::U8, {bytes.byteSize()}), folder);
  return importer::inContext([] { return "cannot load the model"; },
                             [&] { return open(storage, false, {}); });
}

std::vector<std::filesystem::path> Model::files() const { return state_->onnx.files(); }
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
  return readPort(state_->onnx.inputs(), index, path, "input");
}

Data Model::readOutput(size_t index, const std::filesystem::path &path) const {
  return readPort(state_->onnx.outputs(), index, path, "output");
}

Cache session::cacheOf(const Model &model) {
  return {.saved = detail::ModelState::of(model).saved.compiled,
          .folder = CacheFolder::ofEnvironment()};
}

Data session::toPublic(importer::Data data) {
  if (data.kind == importer::Data::Kind::Tensor)
    return std::move(data.tensors.front());
  return data.kind == importer::Data::Kind::None ? Data() : Data(std::move(data.tensors));
}

importer::Data session::toImporter(const Data &data) {
  using Kind = importer::Data::Kind;
  if (data.isNone())
    return {};
  return {data.isTensor() ? Kind::Tensor : Kind::Sequence, data.tensors()};
}

} // namespace quadrel
