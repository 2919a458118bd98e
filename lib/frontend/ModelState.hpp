#pragma once

#include "lib/frontend/FrontEnd.hpp"
#include "lib/storage/Cache.hpp"
#include "quadrel/Model.hpp"

namespace quadrel::frontend {

/// What a .qdx file has beside its model.
struct Saved {
  /// With no sizes, since those would bind every run.
  SessionOptions options;
  /// They stand in for the sizes that nothing else gives.
  Sizes sizes;
  std::shared_ptr<const Cache::Entries> compiled;
};

} // namespace quadrel::frontend

namespace quadrel::detail {

/// What stands behind a public Model.
struct ModelState {
  std::shared_ptr<const frontend::FrontEnd> frontEnd;
  /// For people: the file's name, or the graph's.
  std::string name;
  /// Empty unless it is from a .qdx file.
  frontend::Saved saved;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::map<std::string, size_t> inputIndices;
  std::map<std::string, size_t> outputIndices;

  /// With no `name`, the model goes by its graph's.
  static Model wrap(std::shared_ptr<const frontend::FrontEnd> frontEnd, std::string name,
                    frontend::Saved saved = {});
  static const ModelState &of(const Model &model) { return *model.state_; }
};

} // namespace quadrel::detail

namespace quadrel {

inline const frontend::FrontEnd &frontEndOf(const Model &model) {
  return *detail::ModelState::of(model).frontEnd;
}

/// The model's own compiled code, and then the folder that the environment names.
Cache cacheOf(const Model &model);

} // namespace quadrel
