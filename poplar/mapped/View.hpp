// A view is a strided pattern over a row of elements: those of one variable, or those of other
// views, joined. Indexing, slicing, transposing and broadcasting change only the pattern. A
// concatenation, or a reshape that strides cannot express, starts a new pattern over a Joined.
//
// For a variable `a` of shape {2, 3}, with each dimension as (size, stride):
//
//   a.transpose()             offset 0, (3, 1) (2, 3)    elements 0 3 1 4 2 5 of a
//   a.reverse(1)[1]           offset 5, (3, -1)          elements 5 4 3
//   concat(a, a.slice(0, 1, 1), 1)
//                             offset 0, (2, 4) (4, 1)    over a Joined whose starts are {0, 3, 4},
//                                                        so elements 0 1 2 0 3 4 5 3
#pragma once

#include "lib/support/Types.hpp"

#include <map>
#include <utility>

namespace quadrel::mapped {

/// A row of a table.
using Index = std::int32_t;

struct Dim {
  int64_t size = 1;
  int64_t stride = 0;
};

struct Joined;

struct View {
  /// The Graph::id of its variables.
  unsigned graph = 0;
  DType type = DType::F32;
  /// Unless it is `joined`.
  Index variable = 0;
  std::shared_ptr<const Joined> joined;
  int64_t offset = 0;
  std::vector<Dim> dims;

  Shape shape() const;
  int64_t size() const;
  int64_t bytes() const { return size() * sizeOf(type); }
};

/// Equal rows, in each of which part i has the places from starts[i] to starts[i + 1].
struct Joined {
  std::vector<View> parts;
  Axes starts{0};
};

/// Evenly spaced elements of a variable.
struct Run {
  Index variable = 0;
  int64_t start = 0;
  int64_t count = 1;
  int64_t stride = 1;

  auto operator<=>(const Run &) const = default;
};

/// Adds `count` evenly spaced places to the end of a progression, if they continue it.
bool extend(int64_t start, int64_t &count, int64_t &stride, int64_t nextStart, int64_t nextCount,
            int64_t nextStride);

std::vector<Dim> rowMajor(const Shape &shape);
/// The shape has the view's number of elements.
View reshape(View view, const Shape &shape);
/// The parts agree on every other axis.
View concat(const std::vector<View> &parts, size_t axis);

/// The view's elements, in row-major order.
std::vector<Run> runsOf(const View &view);
/// The same elements in no order, in runs of stride 1 that may overlap.
std::vector<Run> coverOf(const View &view);
/// Whether they have the same elements in the same order, whatever their shapes.
bool sameElements(const View &a, const View &b);
bool hasAliases(const View &view);

/// It may visit one more than once.
template <typename Visit> void forEachVariable(const View &view, const Visit &visit) {
  if (!view.joined)
    visit(view.variable);
  else
    for (const Run &run : coverOf(view))
      visit(run.variable);
}

/// A set of elements of variables.
class ElementSet {
public:
  void insert(const std::vector<Run> &cover);
  bool intersects(const std::vector<Run> &cover) const;
  int64_t size() const;

private:
  /// The end of each interval, by its variable and its start. No two touch.
  std::map<std::pair<Index, int64_t>, int64_t> ends_;
};

} // namespace quadrel::mapped
