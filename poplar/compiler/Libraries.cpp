#include "poplar/compiler/Libraries.hpp"

#include "compiler/tile/Compile.hpp"
#include "lib/ir/Ops.hpp"
#include "lib/tile/Footprint.hpp"
#include "poplar/compiler/Inline.hpp"

#include <algorithm>

namespace quadrel::mapped {
namespace {

/// A view's places, by the row-major indices of its elements.
class Places {
public:
  explicit Places(std::vector<Span> spans) : spans_(std::move(spans)) {
    for (const Span &span : spans_)
      starts_.push_back(starts_.back() + span.count);
  }

  void select(Run run, std::vector<Span> &selected) const {
    selected.clear();
    while (run.count > 0) {
      const auto index = std::ranges::upper_bound(starts_, run.start) - starts_.begin() - 1;
      const Span &span = spans_[index];
      const int64_t count = countWithin(run, starts_[index], starts_[index + 1]);
      selected.push_back({span.tile, span.address + ((run.start - starts_[index]) * span.step),
                          count, run.stride * span.step});
      run.start += count * run.stride;
      run.count -= count;
    }
  }

private:
  std::vector<Span> spans_;
  Axes starts_{0};
};

/// Visits the runs that fill one block of a transfer's destination, with their groups' offsets
/// added.
template <typename Visit>
void forEachRun(const tile::Transfer &transfer, int64_t block, const Visit &visit, size_t level = 0,
                const tile::Run &base = {}) {
  const tile::TransferGroup &group = transfer.groups[level];
  int64_t part = 0;
  for (const int64_t axis : group.axes)
    part = (part * transfer.destination.axes[axis].parts) +
           transfer.destination.axes[axis].partOf(block);
  for (int64_t index = group.firstRun[part]; index < group.firstRun[part + 1]; ++index) {
    tile::Run run = group.runs[index];
    run.block += base.block;
    run.from += base.from;
    run.to += base.to;
    if (level + 1 == transfer.groups.size())
      visit(run);
    else
      for (int64_t i = 0; i < run.count; ++i, run.from += run.fromStep, run.to += run.toStep)
        forEachRun(transfer, block, visit, level + 1, run);
  }
}

/// Adds the moves that do a copy's job, with `places` standing for the host.
void redirect(const tile::HostCopy &copy, bool toHost, const tile::Buffer &buffer,
              const Places &places, Index firstTile, std::vector<ByteMove> &moves) {
  const int64_t bytes = buffer.elementBytes;
  std::vector<Span> variables;
  for (int64_t block = 0; block < copy.transfer->destination.blocks(); ++block)
    forEachRun(*copy.transfer, block, [&](const tile::Run &run) {
      const int64_t own = toHost ? run.block : block;
      const Span inBuffer{static_cast<Index>(firstTile + buffer.tileOf(own)),
                          buffer.addressOf(own) + ((toHost ? run.from : run.to) * bytes), run.count,
                          (toHost ? run.fromStep : run.toStep) * bytes};
      places.select({0, toHost ? run.to : run.from, run.count, toHost ? run.toStep : run.fromStep},
                    variables);
      if (toHost)
        addMoves({&inBuffer, 1}, variables, bytes, moves);
      else
        addMoves(variables, {&inBuffer, 1}, bytes, moves);
    });
}

/// The moves that do the job of one of a plan's trips to the host.
std::vector<ByteMove> movesOf(const tile::HostStream &stream, const tile::Program &plan,
                              const node::Dataflow &calls, const Memory &memory) {
  std::map<int64_t, Places> ports;
  std::vector<ByteMove> moves;
  for (const tile::HostCopy &copy : stream.copies) {
    const View &view = (stream.toHost ? calls.outputs : calls.inputs)[copy.port];
    if (!ports.contains(copy.port))
      ports.emplace(copy.port, memory.locate(view));
    redirect(copy, stream.toHost, plan.buffers[copy.buffer], ports.at(copy.port), calls.tiles.first,
             moves);
  }
  return moves;
}

/// Has the latest step of a chip release more buffers.
void release(const std::vector<tile::BufferId> &buffers, int64_t chip, Statement &statement) {
  for (auto phase = statement.rbegin(); phase != statement.rend(); ++phase)
    for (auto each = phase->steps.rbegin(); each != phase->steps.rend(); ++each)
      if (each->first == chip) {
        each->second.released.insert(each->second.released.end(), buffers.begin(), buffers.end());
        return;
      }
}

/// The type that a call gives to one of its inputs, or to one of its outputs.
const TensorType &inputType(const node::Dataflow &calls, size_t input) {
  return calls.function->type(calls.function->parameters()[input]);
}

const TensorType &outputType(const node::Dataflow &calls, size_t output) {
  return calls.function->type(calls.function->outputs()[output].value);
}

} // namespace

void claimHomes(const Graph &graph, const std::map<Index, Lifetime> &lifetimes,
                Schedule &schedule) {
  for (const NodePtr &node : schedule.libraries) {
    const auto &calls = std::get<node::Dataflow>(node->action);
    const auto offer = [&](const View &view, const TensorType &type) {
      if (isWholeVariable(graph, view) && !lifetimes.contains(view.variable) &&
          view.type == graph.variables[view.variable].type)
        claim(graph, view, homeOf(type, graph.target, calls.tiles), schedule.homes);
    };
    for (size_t i = 0; i < calls.inputs.size(); ++i)
      offer(calls.inputs[i], inputType(calls, i));
    for (size_t i = 0; i < calls.outputs.size(); ++i)
      offer(calls.outputs[i], outputType(calls, i));
  }
}

Libraries::Libraries(const Graph &graph, const Homes &homes, Memory &memory, Assembler &assembler,
                     bool generateCode)
    : graph_(graph), homes_(homes), memory_(memory), assembler_(assembler),
      generateCode_(generateCode), codeBytes_(graph.target.tiles * graph.target.devices) {}

Libraries::Binding Libraries::bind(const node::Dataflow &calls) const {
  // A plan may read a home after it has sent a result out, so no copied result may lie in a home.
  std::set<Index> partWrites;
  for (const View &view : calls.outputs)
    if (!isWholeVariable(graph_, view) || view.type != graph_.variables[view.variable].type)
      forEachVariable(view, [&](Index variable) { partWrites.insert(variable); });
  const auto isHome = [&](const View &view, const TensorType &type) {
    return isWholeVariable(graph_, view) && homes_.contains(view.variable) &&
           !partWrites.contains(view.variable) &&
           view.type == graph_.variables[view.variable].type &&
           homes_.at(view.variable) == homeOf(type, graph_.target, calls.tiles);
  };

  const auto function = std::make_shared<ir::Function>();
  const Inlined values(*calls.function, *function, [&](int64_t index, const ir::Node &parameter) {
    return function->addParameter(parameter.results[0], graph_.nameOf(calls.inputs[index]));
  });
  Binding binding{{function}};
  std::map<Index, int64_t> parameters;
  for (size_t i = 0; i < calls.inputs.size(); ++i)
    if (isHome(calls.inputs[i], inputType(calls, i))) {
      parameters[calls.inputs[i].variable] = static_cast<int64_t>(i);
      binding.module.resident.insert(static_cast<int64_t>(i));
    }
  for (size_t i = 0; i < calls.outputs.size(); ++i) {
    const View &view = calls.outputs[i];
    const auto &[name, id] = calls.function->outputs()[i];
    ir::Value value = values[id];
    if (!parameters.contains(view.variable) && isHome(view, value.type())) {
      parameters[view.variable] = std::ssize(function->parameters());
      function->addParameter(value.type(), graph_.nameOf(view));
    }
    if (const auto found = parameters.find(view.variable);
        found != parameters.end() && isWholeVariable(graph_, view)) {
      const TensorType &type = function->type(function->parameters()[found->second]);
      value = ir::reshape(value, type.shape);
      binding.module.resident.erase(found->second);
      binding.module.updates[static_cast<int64_t>(i)] = found->second;
    }
    function->addOutput(value, name);
  }
  for (const auto &[variable, parameter] : parameters)
    binding.variables[parameter] = variable;
  return binding;
}

// The planner takes every tile to be as full as the fullest. If no plan fits that, one that needs
// more may still fit the tiles as they are.
tile::Program Libraries::planInRoom(const Binding &binding, const node::Dataflow &calls) const {
  const TileRange tiles = calls.tiles;
  Target target = graph_.target;
  target.devices = 1;
  target.tiles = tiles.count;
  Axes taken;
  for (Index tile = tiles.first; tile < tiles.first + tiles.count; ++tile)
    taken.push_back(memory_.lastingBytes(tile) + codeBytes_[tile]);
  // The plan counts its homes itself.
  for (const auto &[parameter, variable] : binding.variables) {
    const tile::Layout &layout = homes_.at(variable).layout;
    for (int64_t block = 0; block < layout.blocks(); ++block)
      taken[block] -= layout.blockElements() * sizeOf(graph_.variables[variable].type);
  }
  const int64_t whole = target.tileBytes;
  target.tileBytes = std::clamp(whole - std::ranges::max(taken), whole / 32, whole);
  for (bool isFirst = true;; isFirst = false) {
    tile::Program program = compiler::compileForTiles(
        binding.module, target,
        {.partials = calls.partials.value_or(DType::F32), .generateCode = generateCode_});
    const tile::Footprint footprint = tile::footprintOf(program);
    const int64_t needed = footprint.total(footprint.fullestTile());
    if (needed <= target.tileBytes || target.tileBytes == whole)
      return program;
    target.tileBytes = isFirst ? std::min(needed, whole) : whole;
  }
}

void Libraries::place(tile::Program &plan, const std::map<int64_t, Index> &variables,
                      Index firstTile) {
  for (const tile::Home &home : plan.homes) {
    tile::Buffer &buffer = plan.buffers[home.place];
    buffer.residence.reset();
    buffer.isMapped = true;
    buffer.offset = memory_.homeAddress(variables.at(home.parameter));
  }
  std::optional<Inlined> weights;
  for (tile::Buffer &buffer : plan.buffers) {
    if (!buffer.residence)
      continue;
    tile::Residence &residence = *buffer.residence;
    ir::Function &preparation = assembler_.preparation();
    if (!weights)
      weights.emplace(*plan.preparation, preparation, [&](int64_t, const ir::Node &parameter) {
        return preparation.addParameter(parameter.results[0]);
      });
    residence.prepared = (*weights)[residence.prepared].id;
    for (size_t block = 0; block < residence.tiles.size(); ++block)
      residence.addresses[block] =
          memory_.keep(firstTile + residence.tiles[block], buffer.blockBytes());
  }
}

Statement Libraries::splice(const tile::Program &plan, const Node &calls) {
  const auto &flow = std::get<node::Dataflow>(calls.action);
  Axes ops;
  for (const OpReport &op : plan.ops)
    ops.push_back(assembler_.addOp(op));
  std::map<int64_t, std::vector<tile::Step>> chips;
  for (int64_t chip = flow.tiles.first / assembler_.chipTiles(); chip < assembler_.chips();
       chip += assembler_.chipsPerReplica())
    chips[chip] = assembler_.adopt(plan, chip, flow.tiles.first % assembler_.chipTiles(),
                                   ops.empty() ? 0 : ops.front());
  Statement statement;
  for (size_t index = 0; index < plan.steps.size(); ++index) {
    const auto *stream = std::get_if<tile::HostStream>(&plan.steps[index].action);
    if (stream == nullptr) {
      Phase &phase = statement.emplace_back();
      for (auto &[chip, steps] : chips)
        phase.steps.emplace_back(chip, std::move(steps[index]));
      continue;
    }
    const int64_t op = ops[plan.steps[index].op];
    assembler_.op(op) = {calls.name + (stream->toHost ? "/results" : "/operands"), {calls.name}};
    assembler_.addExchange(movesOf(*stream, plan, flow, memory_), op, statement);
    for (const auto &[chip, steps] : chips)
      release(steps[index].released, chip, statement);
  }
  return statement;
}

Statement Libraries::lowerCalls(const Node &calls) {
  const auto &flow = std::get<node::Dataflow>(calls.action);
  Binding binding = bind(flow);
  tile::Program plan;
  try {
    plan = planInRoom(binding, flow);
  } catch (const InputError &) {
    // Merged calls may read all of a table after they update it, which only a copy of it allows.
    if (binding.module.updates.empty())
      throw;
    binding = {{flow.function}};
    plan = planInRoom(binding, flow);
  }
  const tile::Footprint footprint = tile::footprintOf(plan);
  for (Index own = 0; own < flow.tiles.count; ++own)
    codeBytes_[flow.tiles.first + own] += footprint.code[own] - plan.target.baseCodeBytes +
                                          footprint.exchangeCode[own] + footprint.vertexState[own];
  for (const std::string &assumption : plan.assumptions)
    assembler_.assume(assumption);
  place(plan, binding.variables, flow.tiles.first);
  return splice(plan, calls);
}

Statement Libraries::lowerAllReduce(const node::AllReduce &reduce, const std::string &name) {
  Target target = graph_.target;
  target.devices = reduce.members;
  target.tiles = reduce.tiles.count;
  tile::System ring = compiler::compileAllReduce(reduce.size, target, reduce.view.type,
                                                 reduce.combine, generateCode_);
  ring.ops.front().name = name;
  const int64_t op = assembler_.addOp(ring.ops.front());
  for (Index member = 0; member < reduce.members; ++member)
    place(ring.chips[member], {{member, reduce.view.variable}}, reduce.tiles.first);

  // Each step of the ring is a meeting, and then the additions.
  Statement statement(4 * (reduce.members - 1));
  const int64_t each = assembler_.chipsPerReplica();
  for (int64_t replica = 0; replica < graph_.replicas; ++replica) {
    const int64_t chip = (replica * each) + (reduce.tiles.first / assembler_.chipTiles());
    const int64_t member = replica / reduce.stride % reduce.members;
    tile::Program part = ring.chips[member];
    for (tile::Remote &message : part.remotes)
      message.peer = chip + ((message.peer - member) * reduce.stride * each);
    std::vector<tile::Step> steps =
        assembler_.adopt(std::move(part), chip, reduce.tiles.first % assembler_.chipTiles(), op);
    auto next = steps.begin();
    for (int64_t number = 0; number < std::ssize(statement) / 2; ++number) {
      // A chip with no message in this step is still seen to reach it.
      const bool hasMessages =
          next != steps.end() && std::get<tile::OffChip>(next->action).number == number;
      statement[2 * number].steps.emplace_back(
          chip, hasMessages ? *next++ : tile::Step{tile::OffChip{tile::OffChip::Kind::Meet}, op});
      if (next != steps.end() && std::holds_alternative<tile::Superstep>(next->action))
        statement[(2 * number) + 1].steps.emplace_back(chip, *next++);
    }
  }
  for (size_t phase = 0; phase < statement.size(); phase += 2)
    statement[phase].request = std::make_shared<const Request>(request::Messages{true});
  return statement;
}

} // namespace quadrel::mapped
