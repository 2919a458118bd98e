#include "poplar/mapped/View.hpp"

#include <algorithm>
#include <optional>

namespace quadrel::mapped {
namespace {

void append(std::vector<Run> &runs, const Run &run) {
  if (Run *last = runs.empty() ? nullptr : &runs.back();
      last == nullptr || last->variable != run.variable ||
      !extend(last->start, last->count, last->stride, run.start, run.count, run.stride))
    runs.push_back({run.variable, run.start, run.count, run.count == 1 ? 1 : run.stride});
}

/// The longest stretch of the innermost dimensions that has one stride.
Dim innermost(const std::vector<Dim> &dims) {
  Dim inner{1, 1};
  for (size_t axis = dims.size(); axis-- > 0;) {
    if (dims[axis].size == 1)
      continue;
    if (inner.size == 1)
      inner = dims[axis];
    else if (dims[axis].stride == inner.size * inner.stride)
      inner.size *= dims[axis].size;
    else
      break;
  }
  return inner;
}

void collect(const View &view, int64_t first, int64_t count, std::vector<Run> &runs);

void collect(const Joined &joined, int64_t first, int64_t count, std::vector<Run> &runs) {
  const Axes &starts = joined.starts;
  while (count > 0) {
    const int64_t row = first / starts.back();
    const int64_t column = first % starts.back();
    const auto part = std::ranges::upper_bound(starts, column) - starts.begin() - 1;
    const int64_t taken = std::min(count, starts[part + 1] - column);
    collect(joined.parts[part], (row * (starts[part + 1] - starts[part])) + column - starts[part],
            taken, runs);
    first += taken;
    count -= taken;
  }
}

void collect(const View &view, int64_t first, int64_t count, std::vector<Run> &runs) {
  const Dim inner = innermost(view.dims);
  while (count > 0) {
    int64_t start = view.offset;
    int64_t rest = first;
    for (size_t axis = view.dims.size(); axis-- > 0 && rest > 0; rest /= view.dims[axis].size)
      start += rest % view.dims[axis].size * view.dims[axis].stride;
    const int64_t taken = std::min(count, inner.size - (first % inner.size));
    if (!view.joined)
      append(runs, {view.variable, start, taken, inner.stride});
    else if (inner.stride == 1)
      collect(*view.joined, start, taken, runs);
    else
      for (int64_t i = 0; i < taken; ++i)
        collect(*view.joined, start + (i * inner.stride), 1, runs);
    first += taken;
    count -= taken;
  }
}

/// Strides that give a view's elements another shape, if there are any.
std::optional<std::vector<Dim>> restride(std::vector<Dim> from, const Shape &shape) {
  std::vector<Dim> to(shape.size());
  Dim left{1, 1};
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (left.size == 1 && shape[axis] > 1) {
      left = innermost(from);
      for (int64_t taken = 1; taken < left.size; from.pop_back())
        taken *= from.back().size;
    }
    if (left.size % shape[axis] != 0)
      return std::nullopt;
    to[axis] = {shape[axis], left.stride};
    left = {left.size / shape[axis], left.stride * shape[axis]};
  }
  return to;
}

View over(Joined joined, const View &like, const Shape &shape) {
  return {.graph = like.graph,
          .type = like.type,
          .joined = std::make_shared<const Joined>(std::move(joined)),
          .dims = rowMajor(shape)};
}

/// Whether the view is all of a Joined, in order, whose rows have this length.
bool isAllOfJoined(const View &view, int64_t rowLength) {
  if (!view.joined || view.offset != 0 || view.joined->starts.back() != rowLength)
    return false;
  const Dim inner = innermost(view.dims);
  const Joined &joined = *view.joined;
  return inner.stride == 1 && inner.size == view.size() &&
         joined.parts[0].size() / joined.starts[1] * rowLength == inner.size;
}

} // namespace

Shape View::shape() const {
  Shape sizes;
  sizes.reserve(dims.size());
  for (const Dim &dim : dims)
    sizes.push_back(dim.size);
  return sizes;
}

int64_t View::size() const {
  int64_t count = 1;
  for (const Dim &dim : dims)
    count *= dim.size;
  return count;
}

bool extend(int64_t start, int64_t &count, int64_t &stride, int64_t nextStart, int64_t nextCount,
            int64_t nextStride) {
  const int64_t step = count == 1 ? nextStart - start : stride;
  if (nextStart != start + (count * step) || (nextCount > 1 && nextStride != step))
    return false;
  count += nextCount;
  stride = step;
  return true;
}

std::vector<Dim> rowMajor(const Shape &shape) {
  std::vector<Dim> dims(shape.size());
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0; stride *= shape[axis])
    dims[axis] = {shape[axis], stride};
  return dims;
}

View reshape(View view, const Shape &shape) {
  auto dims = view.size() == 0 ? rowMajor(shape) : restride(view.dims, shape);
  if (!dims)
    return over({{view}, {0, view.size()}}, view, shape);
  view.dims = std::move(*dims);
  return view;
}

View concat(const std::vector<View> &parts, size_t axis) {
  Shape shape = parts.front().shape();
  const int64_t rows = elementCount({shape.begin(), shape.begin() + axis});
  shape[axis] = 0;
  Joined joined;
  for (const View &part : parts) {
    shape[axis] += part.dims[axis].size;
    if (part.size() == 0)
      continue;
    const int64_t base = joined.starts.back();
    const int64_t length = part.size() / rows;
    // Splicing keeps a tensor that was grown by many appends one level deep.
    if (isAllOfJoined(part, length)) {
      joined.parts.insert(joined.parts.end(), part.joined->parts.begin(), part.joined->parts.end());
      for (size_t i = 1; i < part.joined->starts.size(); ++i)
        joined.starts.push_back(base + part.joined->starts[i]);
    } else {
      joined.parts.push_back(part);
      joined.starts.push_back(base + length);
    }
  }
  if (joined.parts.size() > 1)
    return over(std::move(joined), parts.front(), shape);
  View only = joined.parts.empty() ? parts.front() : joined.parts.front();
  only.type = parts.front().type;
  if (joined.parts.empty())
    only.dims = rowMajor(shape);
  return reshape(std::move(only), shape);
}

std::vector<Run> runsOf(const View &view) {
  std::vector<Run> runs;
  collect(view, 0, view.size(), runs);
  return runs;
}

std::vector<Run> coverOf(const View &view) {
  std::vector<Run> cover;
  if (view.size() == 0)
    return cover;
  View ordered = view;
  std::erase_if(ordered.dims, [](const Dim &dim) { return dim.stride == 0; });
  for (Dim &dim : ordered.dims)
    if (dim.stride < 0) {
      ordered.offset += (dim.size - 1) * dim.stride;
      dim.stride = -dim.stride;
    }
  std::ranges::sort(ordered.dims, std::greater(), &Dim::stride);
  for (const Run &run : runsOf(ordered)) {
    if (run.stride == 1)
      cover.push_back(run);
    else
      for (int64_t i = 0; i < (run.stride == 0 ? 1 : run.count); ++i)
        cover.push_back({run.variable, run.start + (i * run.stride)});
  }
  return cover;
}

bool sameElements(const View &a, const View &b) {
  if (a.graph != b.graph || a.size() != b.size())
    return false;
  std::vector<Run> left = runsOf(a);
  std::vector<Run> right = runsOf(b);
  for (auto x = left.begin(), y = right.begin(); x != left.end();) {
    if (x->variable != y->variable || x->start != y->start)
      return false;
    const int64_t shared = x->stride == y->stride ? std::min(x->count, y->count) : 1;
    for (auto *run : {&x, &y}) {
      (*run)->start += shared * (*run)->stride;
      (*run)->count -= shared;
      if ((*run)->count == 0)
        ++*run;
    }
  }
  return true;
}

bool hasAliases(const View &view) {
  // Only broadcasting and joining repeat elements.
  if (!view.joined)
    return view.size() > 0 && std::ranges::any_of(view.dims, [](const Dim &dim) {
             return dim.size > 1 && dim.stride == 0;
           });
  ElementSet elements;
  elements.insert(coverOf(view));
  return elements.size() < view.size();
}

void ElementSet::insert(const std::vector<Run> &cover) {
  for (const Run &run : cover) {
    auto next = ends_.upper_bound({run.variable, run.start});
    auto own = next == ends_.begin() ? ends_.end() : std::prev(next);
    if (own == ends_.end() || own->first.first != run.variable || own->second < run.start)
      own = ends_.emplace_hint(next, std::pair(run.variable, run.start), 0);
    own->second = std::max(own->second, run.start + run.count);
    for (; next != ends_.end() && next->first <= std::pair(run.variable, own->second);
         next = ends_.erase(next))
      own->second = std::max(own->second, next->second);
  }
}

bool ElementSet::intersects(const std::vector<Run> &cover) const {
  return std::ranges::any_of(cover, [&](const Run &run) {
    const auto after = ends_.lower_bound({run.variable, run.start + run.count});
    return after != ends_.begin() && std::prev(after)->first.first == run.variable &&
           std::prev(after)->second > run.start;
  });
}

int64_t ElementSet::size() const {
  int64_t count = 0;
  for (const auto &[start, end] : ends_)
    count += end - start.second;
  return count;
}

} // namespace quadrel::mapped
