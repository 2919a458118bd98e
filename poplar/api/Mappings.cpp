// Which tile each element of a tensor is on.
#include "poplar/api/Access.hpp"

#include <algorithm>

namespace poplar {

namespace {

void mapView(mapped::Graph &graph, const View &view, Index tile) {
  for (const mapped::Run &run : coverOf(view))
    graph.variables[run.variable].map(run.start, run.start + run.count, tile);
}

View part(View flat, const Interval &interval) {
  if (interval.begin() > interval.end() || interval.end() > flat.size())
    fail<IndexError>("the interval [{}, {}) is not within a tensor of {} elements",
                     interval.begin(), interval.end(), flat.size());
  flat.offset += static_cast<int64_t>(interval.begin()) * flat.dims[0].stride;
  flat.dims[0].size = static_cast<int64_t>(interval.size());
  return flat;
}

void append(std::vector<Interval> &intervals, size_t first, size_t count) {
  if (!intervals.empty() && intervals.back().end() == first)
    intervals.back() = {intervals.back().begin(), first + count};
  else
    intervals.emplace_back(first, first + count);
}

} // namespace

void Graph::setTileMapping(const Tensor &tensor, unsigned tile) {
  const View &view = state_->viewOf(tensor);
  const auto name = [&] { return "tensor " + state_->shared->describe(view); };
  mapView(*state_->shared, view, state_->tileOf(tile, name));
}

void Graph::setTileMapping(const Tensor &tensor, const TileToTensorMapping &mapping) {
  const View flat = state_->viewOf(tensor.flatten());
  const auto name = [&] { return "tensor " + state_->shared->describe(flat); };
  for (size_t tile = 0; tile < mapping.size(); ++tile)
    for (const Interval &interval : mapping[tile])
      mapView(*state_->shared, part(flat, interval), state_->tileOf(tile, name));
}

Graph::TileToTensorMapping Graph::getTileMapping(const Tensor &tensor, bool *isComplete) const {
  const mapped::Graph &graph = *state_->shared;
  // Shifted by one, for noTile.
  std::vector<Index> own((graph.target.tiles * graph.target.devices) + 1, mapped::noTile);
  for (Index tile = 0; tile < std::ssize(state_->tiles); ++tile)
    own[state_->tiles[tile] + 1] = tile;
  TileToTensorMapping mapping(state_->tiles.size());
  *isComplete = true;
  forEachPiece(graph, state_->viewOf(tensor), [&](Index tile, int64_t first, int64_t count) {
    if (own[tile + 1] == mapped::noTile)
      *isComplete = false;
    else
      append(mapping[own[tile + 1]], first, count);
  });
  return mapping;
}

Graph::TileToTensorMapping Graph::getTileMapping(const Tensor &tensor, bool requireComplete) const {
  bool isComplete = false;
  TileToTensorMapping mapping = getTileMapping(tensor, &isComplete);
  if (requireComplete && !isComplete)
    fail<MappingError>("tensor {} has elements that are on no tile of this graph",
                       state_->shared->describe(viewOf(tensor)));
  return mapping;
}

std::vector<std::vector<Interval>>
Graph::getSortedContiguousRegions(const Tensor &tensor, ArrayRef<Interval> regions) const {
  const View flat = state_->viewOf(tensor.flatten());
  std::vector<std::pair<mapped::Run, size_t>> runs;
  for (const Interval &region : regions) {
    size_t index = region.begin();
    for (const mapped::Run &run : runsOf(part(flat, region))) {
      const int64_t count = run.stride == 1 ? run.count : 1;
      for (int64_t i = 0; i < run.count; i += count, index += count)
        runs.emplace_back(mapped::Run{run.variable, run.start + (i * run.stride), count}, index);
    }
  }
  std::ranges::sort(runs);
  std::vector<std::vector<Interval>> groups;
  const mapped::Run *last = nullptr;
  for (const auto &[run, index] : runs) {
    if (last == nullptr || last->variable != run.variable || last->start + last->count != run.start)
      groups.emplace_back();
    append(groups.back(), index, run.count);
    last = &run;
  }
  return groups;
}

} // namespace poplar

namespace quadrel::detail {

void forEachPiece(const mapped::Graph &graph, const View &view,
                  const std::function<void(Index, int64_t, int64_t)> &visit) {
  int64_t first = 0;
  for (mapped::Run run : runsOf(view))
    while (run.count > 0) {
      const auto piece = graph.variables[run.variable].pieceAt(run.start);
      const int64_t count = countWithin(run, run.start, piece.end);
      visit(piece.tile, first, count);
      first += count;
      run.start += count * run.stride;
      run.count -= count;
    }
}

} // namespace quadrel::detail
