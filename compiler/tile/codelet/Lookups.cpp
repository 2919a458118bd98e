// The codelets whose addresses depend on data. An index outside the tile's part selects nothing.
#include "compiler/tile/codelet/Codelets.hpp"

namespace quadrel::compiler::codelet {
namespace {

using Arguments = IndexArguments<Val>;

/// Where the loops are in each buffer, and along the table axes.
struct Place {
  Val table, index, value, position;

  Place after(const Arguments::Loop &loop, const Val &steps) const {
    return {table + (steps * loop.tableStride), index + (steps * loop.indexStride),
            value + (steps * loop.valueStride), position + (steps * loop.positionStride)};
  }
};

/// An element of the tile's block of the table. `offset` means nothing unless it `isHeld`.
struct Chosen {
  Val offset, isHeld;
};

/// Reads the rest of the vertex's state, after its buffers, and writes the loops of an IndexWalk.
class Walker {
public:
  Walker(Emitter &emit, const IndexWalk &walk, const Memory &indices)
      : emit_(emit), walk_(walk), indices_(indices) {
    for (int64_t axis = 0; axis < walk.tableAxes + (walk.isStraddled ? 2 : 0); ++axis)
      parts_.push_back(emit.part());
    arguments_ = emit.arguments(Arguments{std::vector<Arguments::Loop>(walk.loops),
                                          std::vector<Arguments::TableAxis>(walk.tableAxes)});
  }

  const Arguments &arguments() const { return arguments_; }
  const Arguments::Loop &lastLoop() const { return arguments_.loops.back(); }

  /// Visits each place, or if the walk is by rows, the first of each row.
  void forEach(llvm::function_ref<void(const Place &)> body) const {
    const Val zero = emit_.index(0);
    Place start{zero, zero, zero, zero};
    if (walk_.isStraddled)
      start.position =
          (parts_[walk_.tableAxes].first * arguments_.length * arguments_.positionStride) +
          parts_.back().first;
    descend(0, start, body);
  }

  Chosen choose(const Place &place) const {
    const Val index = Part{emit_.index(0), arguments_.length}.local(indices_.load(place.index));
    Chosen chosen{place.table, index.compare(mlir::arith::CmpIPredicate::ult, arguments_.length)};
    Val rest = walk_.isStraddled ? place.position + (index * arguments_.positionStride) : index;
    for (int64_t axis = walk_.tableAxes - 1; axis >= 0; --axis) {
      const Arguments::TableAxis &table = arguments_.tableAxes[axis];
      Val local = rest - parts_[axis].first;
      if (axis > 0) {
        rest = rest / table.size;
        local = local - (rest * table.size);
      }
      chosen = {chosen.offset + (local * table.stride), chosen.isHeld & parts_[axis].holds(local)};
    }
    return chosen;
  }

  /// Visits the elements that the tile holds: their offset in the table, and that of their values.
  /// If the walk is by rows, it also gives the mask of a vector of them.
  using HeldBody = llvm::function_ref<void(const Val &at, const Val &value, const Val *mask)>;
  void forEachHeld(HeldBody body) const {
    forEach([&](const Place &place) {
      const Chosen chosen = choose(place);
      emit_.when(chosen.isHeld, {}, [&] {
        if (walk_.byRows)
          emit_.vectors(lastLoop().extent, [&](const Val &c, const Val &mask) {
            body(chosen.offset + c, place.value + c, &mask);
          });
        else
          body(chosen.offset, place.value, nullptr);
        return Vals();
      });
    });
  }

private:
  void descend(int64_t level, const Place &place,
               llvm::function_ref<void(const Place &)> body) const {
    if (level == walk_.loops - int64_t{walk_.byRows}) {
      body(place);
      return;
    }
    const Arguments::Loop &loop = arguments_.loops[level];
    emit_.loop(loop.extent, [&](const Val &i) { descend(level + 1, place.after(loop, i), body); });
  }

  Emitter &emit_;
  IndexWalk walk_;
  Memory indices_;
  std::vector<Part> parts_;
  Arguments arguments_;
};

Val load(const Memory &memory, const Val &at, const Val *mask) {
  return mask != nullptr ? memory.load(at, *mask) : memory.load(at);
}

void store(const Memory &memory, const Val &at, const Val &value, const Val *mask) {
  if (mask != nullptr)
    memory.store(at, value, *mask);
  else
    memory.store(at, value);
}

} // namespace

void write(Emitter &emit, const GatherCodelet &spec) {
  const Memory table = emit.buffer(spec.bits);
  const Memory indices = emit.buffer(spec.walk.index);
  const Memory y = emit.buffer(spec.bits);
  const Walker walker(emit, spec.walk, indices);
  const Val accumulate = asFlag(walker.arguments().accumulate);

  walker.forEach([&](const Place &place) {
    const Chosen chosen = walker.choose(place);
    if (spec.walk.byRows) {
      const Val from = select(chosen.isHeld, chosen.offset, place.table);
      emit.vectors(walker.lastLoop().extent, [&](const Val &c, const Val &mask) {
        y.store(place.value + c, table.load(from + c, mask & chosen.isHeld.splat()),
                mask & (chosen.isHeld | ~accumulate).splat());
      });
      return;
    }
    const Val otherwise = select(accumulate, y.load(place.value), emit.literal({spec.bits, 0}));
    y.store(place.value, emit.when(chosen.isHeld, {otherwise},
                                   [&] { return Vals{table.load(chosen.offset)}; })[0]);
  });
}

void write(Emitter &emit, const ScatterCodelet &spec) {
  const Memory table = emit.buffer(spec.operand);
  const Memory indices = emit.buffer(spec.walk.index);
  const Memory values = emit.buffer(spec.operand);
  const bool widens = spec.isInPlace && spec.result != spec.operand;
  const Memory y = spec.isInPlace && !widens ? table : emit.buffer(spec.result);
  const Walker walker(emit, spec.walk, indices);
  const auto copyHeld = [&](const Memory &from, const Memory &to) {
    walker.forEachHeld([&](const Val &at, const Val &, const Val *mask) {
      store(to, at, load(from, at, mask), mask);
    });
  };

  if (widens)
    copyHeld(table, y);
  else if (!spec.isInPlace)
    emit.vectors(walker.arguments().tableElements,
                 [&](const Val &at, const Val &mask) { y.store(at, table.load(at, mask), mask); });
  walker.forEachHeld([&](const Val &at, const Val &value, const Val *mask) {
    store(y, at, combine(spec.combine, load(y, at, mask), load(values, value, mask), spec.result),
          mask);
  });
  if (widens)
    copyHeld(y, table);
}

void write(Emitter &emit, const MergeCodelet &spec) {
  const Memory indices = emit.buffer(spec.walk.index);
  const Memory values = emit.buffer(spec.type);
  const Memory old = emit.buffer(spec.type);
  const Memory y = emit.buffer(spec.type);
  const Walker walker(emit, spec.walk, indices);
  const Arguments::Loop &line = walker.lastLoop();

  walker.forEach([&](const Place &start) {
    emit.loop(line.extent, [&](const Val &i) {
      const Place own = start.after(line, i);
      const Val index = indices.load(own.index);
      const Vals merged =
          emit.loop(line.extent, {old.load(own.table)}, [&](const Val &j, const Vals &sofar) {
            const Place other = start.after(line, j);
            return Vals{select(indices.load(other.index).equals(index),
                               combine(spec.combine, sofar[0], values.load(other.value), spec.type),
                               sofar[0])};
          });
      y.store(own.table, merged[0]);
    });
  });
}

} // namespace quadrel::compiler::codelet
