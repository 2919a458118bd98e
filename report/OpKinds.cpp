// What kind of work each op is, and where a run's time goes by kind and by resource.

#include "lib/tile/Clock.hpp"
#include "report/Profile.hpp"

#include <algorithm>

namespace quadrel {
namespace {

/// An op takes its kind from the first of its steps that has the highest rank.
enum class Rank : std::uint8_t { None, Copy, Transfer, Pointwise, Anchor };
using RankedKind = std::pair<Rank, std::string_view>;

/// A codelet's name is its kind, any operation, and its type: "matmul_f16", "reduce_sum_f32".
RankedKind kindOf(const tile::Codelet &codelet) {
  const std::string_view name = codelet.name;
  if (name.starts_with("map_"))
    return {Rank::Pointwise, "pointwise"};
  if (name.starts_with("reduce_"))
    return {Rank::Anchor, "reduce"};
  return {Rank::Anchor, name.substr(0, name.rfind('_'))};
}

RankedKind kindOf(const tile::Step &step, const tile::Program &program) {
  using Kind = tile::OffChip::Kind;
  RankedKind kind{Rank::Copy, "copy"};
  if (const auto *superstep = std::get_if<tile::Superstep>(&step.action)) {
    if (superstep->computeSet)
      kind = {Rank::Anchor, "vertices"};
    for (const tile::Vertex &vertex : superstep->vertices)
      if (const RankedKind own = kindOf(program.codelets[vertex.codelet]); own.first > kind.first)
        kind = own;
  } else if (const auto *offChip = std::get_if<tile::OffChip>(&step.action)) {
    if (offChip->kind == Kind::Lookup || offChip->kind == Kind::Update)
      kind = {Rank::Transfer, offChip->kind == Kind::Lookup ? "gather" : "scatter"};
  } else {
    kind = {Rank::Transfer,
            std::holds_alternative<tile::HostStream>(step.action) ? "host_copy" : "control"};
  }
  return kind;
}

} // namespace

Report report::withProfile(Report report, detail::Profile::Segment segment) {
  const tile::System &system = *segment.system;
  std::vector<RankedKind> kinds(report.ops.size(), {Rank::None, "copy"});
  for (size_t chip = 0; chip < system.chips.size() && !kinds.empty(); ++chip)
    tile::forEachStep(system.chips[chip].steps, [&](const tile::Step &step) {
      RankedKind &known = kinds[system.opsOfChips[chip][step.op]];
      if (const RankedKind kind = kindOf(step, system.chips[chip]); kind.first > known.first)
        known = kind;
    });
  for (size_t op = 0; op < kinds.size(); ++op)
    report.ops[op].kind = kinds[op].second;
  report.profile =
      std::make_shared<const detail::Profile>(detail::Profile{.segments = {std::move(segment)}});
  return report;
}

std::vector<KindTotal> Report::opKinds() const {
  std::vector<KindTotal> totals;
  for (const OpReport &op : ops) {
    if (op.kind.empty())
      continue;
    auto total = std::ranges::find(totals, op.kind, &KindTotal::kind);
    if (total == totals.end())
      total = totals.insert(total, KindTotal{op.kind});
    ++total->ops;
    total->flops += op.flops;
    tile::addCycles(total->cycles, op.cycles);
  }
  std::ranges::stable_sort(totals, std::greater(),
                           [](const KindTotal &total) { return total.cycles.total(); });
  return totals;
}

std::string Report::boundBy() const {
  const auto *longest = std::ranges::max_element(
      report::phases, {}, [&](const auto &phase) { return cycles.*phase.second; });
  return cycles.total() > 0 ? longest->first : "";
}

} // namespace quadrel
