#include "poplar/vertex/VertexProgram.hpp"

#include "poplar/vertex/Devices.hpp"
#include "poplar/vertex/Estimator.hpp"
#include "poplar/vertex/Guard.hpp"
#include "poplar/vertex/Link.hpp"

#include <cstring>
#include <unordered_map>

namespace quadrel::vertex {

using mapped::Index;

struct VertexProgram::State {
  struct Class {
    std::unique_ptr<Estimator> estimator;
    const tile::VertexClass *description = nullptr;
    /// By the vertex's state, which holds the sizes of its fields and none of their addresses. Its
    /// floats are left out, since estimates follow only integers.
    std::unordered_map<std::string, Estimate> known;
  };

  Context context;
  std::unique_ptr<llvm::Module> module;
  std::map<Index, Class> classes;

  tile::VertexCode guarded() {
    std::vector<Index> used;
    used.reserve(classes.size());
    for (const auto &[index, type] : classes)
      used.push_back(index);
    classes.clear();
    return guard(context, *module, used);
  }
};

VertexProgram::VertexProgram(const mapped::Graph &graph, const std::set<Index> &classes)
    : state_(std::make_unique<State>()) {
  state_->module = linkVertices(state_->context, graph, classes);
  for (const Index index : classes)
    state_->classes[index] = {
        std::make_unique<Estimator>(*state_->module->getFunction(entryOf(index)), graph.target),
        &graph.classes[index]};
}

VertexProgram::~VertexProgram() = default;

VertexProgram::Size VertexProgram::sizeOf(Index vertexClass) const {
  return state_->classes.at(vertexClass).estimator->size();
}

VertexProgram::Estimate VertexProgram::estimate(Index vertexClass, std::string_view state,
                                                std::span<const tile::Pointer> pointers) {
  State::Class &type = state_->classes.at(vertexClass);
  std::string key(state);
  for (const tile::Field &field : type.description->fields)
    if (isFloat(field.type))
      std::fill_n(key.begin() + field.offset, field.ownElements * quadrel::sizeOf(field.type), 0);
  const auto [entry, isNew] = type.known.try_emplace(std::move(key));
  Estimate &all = entry->second;
  if (!isNew)
    return all;
  std::string bytes(state);
  int64_t longest = 1;
  uint64_t unused = Estimator::stateAddress;
  for (const tile::Pointer &pointer : pointers) {
    tile::Reference reference;
    std::memcpy(&reference, &bytes[pointer.slot], sizeof reference);
    unused += Estimator::stateAddress;
    reference.address =
        pointer.role == tile::Role::State ? Estimator::stateAddress + pointer.address : unused;
    std::memcpy(&bytes[pointer.slot], &reference, sizeof reference);
    longest = std::max<int64_t>(longest, reference.size);
  }
  const int64_t workers = std::max<int64_t>(type.description->workers, 1);
  for (int64_t worker = 0; worker < workers; ++worker) {
    const Estimate own = type.estimator->estimate(bytes, worker, ceilDiv(longest, workers));
    all = {std::max(all.slots, own.slots), all.flops + own.flops, all.isAssumed || own.isAssumed};
  }
  return all;
}

tile::VertexCode VertexProgram::generateForHost() {
  tile::VertexCode code = state_->guarded();
  code.text = hostBitcodeOf(state_->context, *state_->module);
  return code;
}

tile::VertexCode VertexProgram::generateForGpu() {
  tile::VertexCode code = state_->guarded();
  code.text = ptxOf(state_->context, *state_->module);
  return code;
}

} // namespace quadrel::vertex
