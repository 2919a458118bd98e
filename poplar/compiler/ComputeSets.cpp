#include "poplar/compiler/ComputeSets.hpp"

#include "lib/support/Fail.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

namespace quadrel::mapped {
namespace {

using tile::Pointer;
using tile::Reference;

constexpr int64_t stateAlignment = 16;

/// Which vertex writes each element.
class Writers {
public:
  Writers(const Graph &graph, const ComputeSet &set) : graph_(graph) {
    for (const Index vertex : set.vertices)
      for (const Vertex::Connection &connection : graph.vertices[vertex].connections)
        if (isWritten(fieldOf(vertex, connection).role))
          add(vertex, connection);
    std::ranges::sort(writes_, {}, [](const Write &write) {
      return std::tuple(write.variable, write.start, write.vertex);
    });
    // Each write that overlaps the last one kept is merged into it.
    size_t kept = 0;
    for (const Write &write : writes_) {
      Write *last = kept > 0 ? &writes_[kept - 1] : nullptr;
      if (last == nullptr || last->variable != write.variable || last->end <= write.start) {
        writes_[kept++] = write;
        continue;
      }
      const bool hasOthers = last->isShared || last->vertex != write.vertex;
      last->isUpdate &= write.isUpdate;
      if (hasOthers && (!last->isUpdate ||
                        graph.vertices[last->vertex].tile != graph.vertices[write.vertex].tile))
        refuse(*last, write);
      last->isShared = hasOthers;
      overlaps_.emplace(last->connection, std::pair(*last, write));
      overlaps_.emplace(write.connection, std::pair(*last, write));
      if (write.end > last->end)
        std::tie(last->end, last->vertex, last->connection) =
            std::tie(write.end, write.vertex, write.connection);
    }
    writes_.resize(kept);
  }

  /// The elements that the InOut fields of several vertices have, and their neighbours in those.
  std::vector<Run> shared() const {
    std::vector<Run> runs;
    for (const Write &write : writes_)
      if (write.isShared)
        runs.push_back({write.variable, write.start, write.end - write.start});
    return runs;
  }

  bool othersWrite(Index vertex, const View &view) const {
    for (const Run &run : coverOf(view))
      for (auto write = std::ranges::upper_bound(
               writes_, std::pair(run.variable, run.start), {},
               [](const Write &each) { return std::pair(each.variable, each.end); });
           write != writes_.end() && write->variable == run.variable &&
           write->start < run.start + run.count;
           ++write)
        if (write->vertex != vertex || write->isShared)
          return true;
    return false;
  }

  /// Two fields may share elements only where they lie: of two copies, either might win.
  void requireAlone(const Vertex::Connection &connection) const {
    if (const auto found = overlaps_.find(&connection); found != overlaps_.end())
      refuse(found->second.first, found->second.second);
  }

private:
  struct Write {
    Index variable = 0;
    Index vertex = 0;
    int64_t start = 0;
    int64_t end = 0;
    const Vertex::Connection *connection = nullptr;
    /// Whether only InOut fields have it, and whether several vertices do.
    bool isUpdate = false;
    bool isShared = false;
  };

  const Field &fieldOf(Index vertex, const Vertex::Connection &connection) const {
    return graph_.classes[graph_.vertices[vertex].vertexClass].fields[connection.field];
  }

  std::string describe(Index vertex, const Vertex::Connection &connection) const {
    return fmt::format("field '{}' of {}", nameOf(fieldOf(vertex, connection), connection.entry),
                       graph_.describeVertex(vertex));
  }

  void add(Index vertex, const Vertex::Connection &connection) {
    int64_t elements = 0;
    const size_t first = writes_.size();
    for (const Run &run : coverOf(connection.view)) {
      if (graph_.variables[run.variable].isConstant)
        fail<ConnectionError>("{} writes to the constant '{}'", describe(vertex, connection),
                              graph_.variables[run.variable].name);
      writes_.push_back({run.variable, vertex, run.start, run.start + run.count, &connection,
                         fieldOf(vertex, connection).role == Role::InOut});
      elements += run.count;
    }
    if (elements < connection.view.size())
      refuse(writes_[first], writes_[first]);
  }

  [[noreturn]] void refuse(const Write &first, const Write &second) const {
    fail<ConnectionError>(
        "element {} of '{}' is written twice in one compute set: by {}, and by {}", second.start,
        graph_.variables[second.variable].name, describe(first.vertex, *first.connection),
        describe(second.vertex, *second.connection));
  }

  const Graph &graph_;
  /// In order, and apart.
  std::vector<Write> writes_;
  std::map<const Vertex::Connection *, std::pair<Write, Write>> overlaps_;
};

class Lowering {
public:
  Lowering(const Graph &graph, const ComputeSet &set, int64_t chipTiles, const Memory &memory,
           Memory::Scratch &scratch, vertex::VertexProgram &code)
      : graph_(graph), target_(graph.target), set_(set), chipTiles_(chipTiles), memory_(memory),
        scratch_(scratch), code_(code), writers_(graph, set) {}

  LoweredComputeSet run() {
    std::vector<std::pair<Index, Index>> order;
    order.reserve(set_.vertices.size());
    size_t connections = 0;
    for (const Index vertex : set_.vertices) {
      order.emplace_back(graph_.vertices[vertex].tile, vertex);
      connections += graph_.vertices[vertex].connections.size();
    }
    std::ranges::sort(order);
    if (const auto [tile, vertex] = order.front(); tile == noTile)
      fail<MappingError>("{} is not mapped to a tile", graph_.describeVertex(vertex));
    for (int64_t first = 0; first < target_.tiles * target_.devices; first += chipTiles_)
      result_.chips.push_back({set_.name, first});
    for (tile::ComputeSet &chip : result_.chips) {
      chip.calls.reserve(order.size() / result_.chips.size());
      chip.pointers.reserve(connections / result_.chips.size());
    }
    for (auto next = order.begin(); next != order.end();) {
      const auto end = std::find_if(next, order.end(),
                                    [&](const auto &each) { return each.first != next->first; });
      addTile({next, end});
      next = end;
    }
    for (const Run &run : writers_.shared()) {
      const Variable &variable = graph_.variables[run.variable];
      spans_.clear();
      memory_.locate({run}, spans_);
      for (const Span &span : spans_)
        result_.chips[span.tile / chipTiles_].shared.push_back(
            {static_cast<Index>(span.tile % chipTiles_), span.address,
             span.count * sizeOf(variable.type), variable.name});
    }
    for (tile::ComputeSet &chip : result_.chips)
      std::ranges::sort(chip.shared);
    return std::move(result_);
  }

private:
  /// Each entry is the tile, and one of its vertices.
  void addTile(std::span<const std::pair<Index, Index>> vertices) {
    tile_ = vertices.front().first;
    step_ = &result_.chips[tile_ / chipTiles_];
    const auto own = static_cast<Index>(tile_ % chipTiles_);
    copies_.clear();
    workers_.assign(target_.workers, 0);
    step_->stateBytes.push_back({own});
    std::set<Index> classes;
    for (const auto &[tile, vertex] : vertices) {
      add(vertex);
      classes.insert(graph_.vertices[vertex].vertexClass);
    }
    // Workers take turns, so an instruction costs its worker as many cycles as there are workers.
    step_->cycles.push_back({own, target_.vertexCallCycles + std::ranges::max(workers_)});
    for (const Index type : classes)
      step_->classes.push_back({own, type});
  }

  void add(Index index) {
    const Vertex &vertex = graph_.vertices[index];
    const VertexClass &type = graph_.classes[vertex.vertexClass];
    step_->state.resize(roundUp(std::ssize(step_->state), stateAlignment));
    call_ = {.vertex = index,
             .vertexClass = vertex.vertexClass,
             .tile = static_cast<Index>(tile_ % chipTiles_),
             .state = std::ssize(step_->state),
             .firstPointer = std::ssize(step_->pointers)};
    step_->state += type.initial;

    connections_.clear();
    for (const Vertex::Connection &connection : vertex.connections)
      connections_.push_back(&connection);
    std::ranges::sort(connections_, {},
                      [](const auto *each) { return std::pair(each->field, each->entry); });
    nextConnection_ = 0;
    chipBytes_ = 0;
    for (Index field = 0; field < std::ssize(type.fields); ++field)
      addField(type.fields[field], field, vertex.find(field));
    // The supervisor's table has a word for each vertex.
    step_->stateBytes.back().count += roundUp(chipBytes_, 4) + 4;
    call_.stateBytes = std::ssize(step_->state) - call_.state;
    call_.pointers = std::ssize(step_->pointers) - call_.firstPointer;
    step_->calls.push_back(call_);
    charge(vertex, type);
  }

  void addField(const Field &field, Index index, const Vertex::Setting *setting) {
    chipBytes_ += field.chipBytes;
    const int64_t size = setting != nullptr ? setting->size : 0;
    if (field.ownElements > 0) {
      if (setting != nullptr)
        setting->bytes.copy(&step_->state[call_.state + field.offset], setting->bytes.size());
    } else if (field.role == Role::State) {
      const int64_t bytes = size * field.lanes * sizeOf(field.type);
      const int64_t address = extendState(bytes);
      if (setting != nullptr)
        setting->bytes.copy(step_->state.data() + call_.state + address, bytes);
      point({field.offset, address, bytes, index}, size);
      chipBytes_ += bytes;
    } else if (!field.isList) {
      connect(field, {.slot = field.offset, .field = index});
    } else {
      if (setting == nullptr)
        refuseUnconnected(field, -1);
      constexpr int64_t entryBytes = sizeof(Reference);
      const int64_t address = extendState(size * entryBytes);
      point({field.offset, address, size * entryBytes, index}, size);
      for (Index entry = 0; entry < size; ++entry)
        connect(field, {.slot = address + (entry * entryBytes), .field = index, .entry = entry});
      chipBytes_ += size * field.entryChipBytes;
    }
  }

  int64_t extendState(int64_t bytes) {
    const int64_t start = roundUp(std::ssize(step_->state), stateAlignment);
    step_->state.resize(start + bytes);
    return start - call_.state;
  }

  void point(const Pointer &pointer, uint64_t size) {
    const Reference reference{.size = size};
    std::memcpy(&step_->state[call_.state + pointer.slot], &reference, sizeof reference);
    step_->pointers.push_back(pointer);
  }

  [[noreturn]] void refuseUnconnected(const Field &field, Index entry) const {
    fail<ConnectionError>("field '{}' of {} is not connected", nameOf(field, entry),
                          graph_.describeVertex(call_.vertex));
  }

  void connect(const Field &field, Pointer pointer) {
    const auto isNext = [&] {
      return nextConnection_ < connections_.size() &&
             connections_[nextConnection_]->field == pointer.field &&
             connections_[nextConnection_]->entry == pointer.entry;
    };
    if (!isNext())
      refuseUnconnected(field, pointer.entry);
    const Vertex::Connection &connection = *connections_[nextConnection_++];
    if (isNext())
      fail<ConnectionError>("field '{}' of {} is connected twice", nameOf(field, pointer.entry),
                            graph_.describeVertex(call_.vertex));
    pointer.role = field.role;
    pointer.bytes = connection.view.bytes();
    std::tie(pointer.address, pointer.isCopy) = addressOf(connection, field);
    point(pointer, connection.view.size() / field.lanes);
  }

  /// With whether it is that of a copy.
  std::pair<int64_t, bool> addressOf(const Vertex::Connection &connection, const Field &field) {
    const View &view = connection.view;
    const int64_t elementBytes = sizeOf(view.type);
    const auto alignment = static_cast<int64_t>(std::bit_ceil<uint64_t>(field.alignment));
    std::vector<Run> runs = runsOf(view);
    spans_.clear();
    memory_.locate(runs, spans_);
    if (spans_.size() == 1 && spans_[0].tile == tile_ &&
        (spans_[0].count == 1 || spans_[0].step == elementBytes) &&
        spans_[0].address % alignment == 0 &&
        (isWritten(field.role) || !writers_.othersWrite(call_.vertex, view)))
      return {spans_[0].address, false};

    const bool isShared = field.role == Role::Input;
    if (const auto found = isShared ? copies_.find(runs) : copies_.end();
        found != copies_.end() && found->second % alignment == 0)
      return {found->second, true};
    const int64_t address =
        scratch_.take(tile_, view.bytes(), std::max<int64_t>(alignment, view.bytes() >= 8 ? 8 : 4));
    const Span copy = denseSpan(tile_, address, view);
    if (field.role != Role::Output)
      addMoves(spans_, {&copy, 1}, elementBytes, result_.before);
    if (isShared) {
      copies_[std::move(runs)] = address;
    } else {
      writers_.requireAlone(connection);
      addMoves({&copy, 1}, spans_, elementBytes, result_.after);
    }
    return {address, true};
  }

  void charge(const Vertex &vertex, const VertexClass &type) {
    int64_t cycles = 0;
    if (vertex.cycles) {
      cycles = *vertex.cycles * (type.workers > 0 ? 1 : target_.workers);
      result_.flops += vertex.flops;
    } else {
      const auto estimate =
          code_.estimate(vertex.vertexClass, std::string_view(step_->state).substr(call_.state),
                         std::span(step_->pointers).subspan(call_.firstPointer));
      cycles = estimate.slots * target_.workers;
      result_.flops += estimate.flops;
      if (estimate.isAssumed)
        result_.assumed.insert(vertex.vertexClass);
    }
    if (type.workers > 0)
      std::ranges::fill(workers_, std::ranges::max(workers_) + cycles);
    else
      *std::ranges::min_element(workers_) += cycles;
  }

  const Graph &graph_;
  const Target &target_;
  const ComputeSet &set_;
  int64_t chipTiles_;
  const Memory &memory_;
  Memory::Scratch &scratch_;
  vertex::VertexProgram &code_;
  Writers writers_;
  LoweredComputeSet result_;

  /// The tile at hand, its chip's vertices, the inputs that it has copies of, and when each of its
  /// workers is done.
  Index tile_ = 0;
  tile::ComputeSet *step_ = nullptr;
  std::map<std::vector<Run>, int64_t> copies_;
  Axes workers_;
  /// Of the vertex at hand.
  tile::VertexCall call_;
  std::vector<const Vertex::Connection *> connections_;
  size_t nextConnection_ = 0;
  int64_t chipBytes_ = 0;
  std::vector<Span> spans_;
};

} // namespace

LoweredComputeSet lowerComputeSet(const Graph &graph, Index computeSet, int64_t chipTiles,
                                  const Memory &memory, Memory::Scratch &scratch,
                                  vertex::VertexProgram &code) {
  return Lowering(graph, graph.computeSets[computeSet], chipTiles, memory, scratch, code).run();
}

} // namespace quadrel::mapped
