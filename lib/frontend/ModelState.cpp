#include "lib/frontend/ModelState.hpp"

namespace quadrel {
namespace {

void publish(const std::vector<frontend::Port> &from, std::vector<Port> &ports,
             std::map<std::string, size_t> &indices) {
  for (const frontend::Port &source : from) {
    indices.try_emplace(source.name, ports.size());
    ports.push_back(source);
  }
}

} // namespace

Model detail::ModelState::wrap(std::shared_ptr<const frontend::FrontEnd> frontEnd, std::string name,
                               frontend::Saved saved) {
  if (name.empty())
    name = frontEnd->description().graphName;
  ModelState state{std::move(frontEnd), std::move(name), std::move(saved)};
  publish(state.frontEnd->inputs(), state.inputs, state.inputIndices);
  publish(state.frontEnd->outputs(), state.outputs, state.outputIndices);
  return Model(std::make_shared<const ModelState>(std::move(state)));
}

Cache cacheOf(const Model &model) {
  return {.saved = detail::ModelState::of(model).saved.compiled,
          .folder = CacheFolder::ofEnvironment()};
}

} // namespace quadrel
