// Library calls and all-reduces are the tile compiler's own programs, spliced into a graph's.
#pragma once

#include "poplar/compiler/Assembler.hpp"
#include "poplar/compiler/Memory.hpp"

namespace quadrel::mapped {

/// Adds to the schedule's homes those of its library calls' operands and results.
void claimHomes(const Graph &graph, const std::map<Index, Lifetime> &lifetimes, Schedule &schedule);

class Libraries {
public:
  Libraries(const Graph &graph, const Homes &homes, Memory &memory, Assembler &assembler,
            bool generateCode);

  /// Plans a node::Dataflow in the room that is left. Exchanges take the place of the plan's trips
  /// to the host. No Scratch may have been taken yet.
  Statement lowerCalls(const Node &calls);
  /// For one that goes round the ring.
  Statement lowerAllReduce(const node::AllReduce &reduce, const std::string &name);

private:
  /// A module, and by parameter the variables that are its resident and mutable ones.
  struct Binding {
    ir::Module module;
    std::map<int64_t, Index> variables;
  };

  Binding bind(const node::Dataflow &calls) const;
  tile::Program planInRoom(const Binding &binding, const node::Dataflow &calls) const;
  /// Gives a plan's weights and homes their addresses in the graph's memory.
  void place(tile::Program &plan, const std::map<int64_t, Index> &variables, Index firstTile);
  Statement splice(const tile::Program &plan, const Node &calls);

  const Graph &graph_;
  const Homes &homes_;
  Memory &memory_;
  Assembler &assembler_;
  bool generateCode_;
  /// By tile, what the code and the vertex state of the plans so far take.
  Axes codeBytes_;
};

} // namespace quadrel::mapped
