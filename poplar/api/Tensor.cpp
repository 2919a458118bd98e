#include "poplar/api/Access.hpp"

#include <algorithm>
#include <ostream>

namespace poplar {
namespace {

using mapped::Dim;
using mapped::View;

std::string listText(const auto &numbers) {
  std::string text;
  for (const auto number : numbers)
    text += (text.empty() ? "" : ",") + std::to_string(number);
  return "{" + text + "}";
}

std::shared_ptr<const mapped::Graph> graphOf(const Tensor &tensor) {
  auto graph = Access::state(tensor).graph.lock();
  if (!graph)
    fail<TensorError>("a Tensor is used whose graph has been destroyed");
  return graph;
}

void requireDimension(const Tensor &tensor, size_t dimension, std::string_view method) {
  if (dimension >= tensor.rank())
    fail<IndexError>("{}: a tensor of shape {} has no dimension {}", method, tensor.shapeToString(),
                     dimension);
}

void narrow(const Tensor &tensor, View &view, size_t begin, size_t end, size_t dimension) {
  requireDimension(tensor, dimension, "slice");
  Dim &dim = view.dims[dimension];
  if (begin > end || end > dim.size)
    fail<IndexError>("slice: [{}, {}) is not within dimension {} of a tensor of shape {}", begin,
                     end, dimension, tensor.shapeToString());
  view.offset += static_cast<int64_t>(begin) * dim.stride;
  dim.size = static_cast<int64_t>(end - begin);
}

} // namespace

Type Tensor::elementType() const { return Access::state(*this).type; }
unsigned Tensor::rank() const { return viewOf(*this).dims.size(); }
size_t Tensor::numElements() const { return viewOf(*this).size(); }
std::string Tensor::shapeToString() const { return listText(shape()); }

size_t Tensor::dim(unsigned dimension) const {
  requireDimension(*this, dimension, "dim");
  return state_->view.dims[dimension].size;
}

std::vector<size_t> Tensor::shape() const {
  const Shape sizes = viewOf(*this).shape();
  return {sizes.begin(), sizes.end()};
}

bool Tensor::isContiguous() const {
  const std::vector<mapped::Run> runs = runsOf(viewOf(*this));
  return runs.empty() || (runs.size() == 1 && runs[0].stride == 1);
}

bool Tensor::containsAliases() const { return hasAliases(viewOf(*this)); }

bool Tensor::containsConstant() const {
  const auto graph = graphOf(*this);
  return std::ranges::any_of(coverOf(state_->view), [&](const mapped::Run &run) {
    return graph->variables[run.variable].isConstant;
  });
}

std::string Tensor::getDebugStr() const { return graphOf(*this)->nameOf(state_->view); }

bool Tensor::intersectsWith(const Tensor &other) const {
  mapped::ElementSet elements;
  elements.insert(coverOf(viewOf(*this)));
  return viewOf(*this).graph == viewOf(other).graph && elements.intersects(coverOf(viewOf(other)));
}

Tensor Tensor::operator[](size_t index) const { return this->index({index}); }

Tensor Tensor::index(ArrayRef<size_t> indices) const {
  View view = viewOf(*this);
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    requireDimension(*this, axis, "index");
    if (indices[axis] >= view.dims[axis].size)
      fail<IndexError>("index {} is not within dimension {} of a tensor of shape {}", indices[axis],
                       axis, shapeToString());
    view.offset += static_cast<int64_t>(indices[axis]) * view.dims[axis].stride;
  }
  view.dims.erase(view.dims.begin(), view.dims.begin() + std::ssize(indices));
  return Access::tensor(*this, std::move(view));
}

Tensor Tensor::slice(size_t begin, size_t end, unsigned dimension) const {
  View view = viewOf(*this);
  narrow(*this, view, begin, end, dimension);
  return Access::tensor(*this, std::move(view));
}

Tensor Tensor::slice(ArrayRef<size_t> begin, ArrayRef<size_t> end) const {
  if (begin.size() != end.size())
    fail<IndexError>("slice: {} and {} differ in length", listText(begin), listText(end));
  View view = viewOf(*this);
  for (size_t axis = 0; axis < begin.size(); ++axis)
    narrow(*this, view, begin[axis], end[axis], axis);
  return Access::tensor(*this, std::move(view));
}

std::vector<Tensor> Tensor::slices(ArrayRef<Interval> intervals, unsigned dimension) const {
  std::vector<Tensor> parts;
  parts.reserve(intervals.size());
  for (const Interval &interval : intervals)
    parts.push_back(slice(interval, dimension));
  return parts;
}

Tensor Tensor::subSample(unsigned stride, unsigned dimension) const {
  requireDimension(*this, dimension, "subSample");
  if (stride == 0)
    fail<IndexError>("subSample: the stride cannot be 0");
  View view = state_->view;
  Dim &dim = view.dims[dimension];
  dim = {ceilDiv(dim.size, stride), dim.size > stride ? dim.stride * stride : dim.stride};
  return Access::tensor(*this, std::move(view));
}

Tensor Tensor::reverse(unsigned dimension) const {
  requireDimension(*this, dimension, "reverse");
  View view = state_->view;
  Dim &dim = view.dims[dimension];
  view.offset += (dim.size - 1) * dim.stride;
  dim.stride = -dim.stride;
  return Access::tensor(*this, std::move(view));
}

Tensor Tensor::reshape(ArrayRef<size_t> shape) const {
  const Shape sizes = detail::shapeOf(shape);
  if (elementCount(sizes) != numElements())
    fail<TensorError>("reshape: shape {} has {} elements, and shape {} has {}", shapeToString(),
                      numElements(), listText(shape), elementCount(sizes));
  return Access::tensor(*this, mapped::reshape(state_->view, sizes));
}

Tensor Tensor::reshapePartial(unsigned begin, unsigned end, ArrayRef<size_t> dimensions) const {
  if (begin > end || end > rank())
    fail<IndexError>("a tensor of shape {} has no dimensions [{}, {})", shapeToString(), begin,
                     end);
  std::vector<size_t> sizes = shape();
  sizes.insert(sizes.erase(sizes.begin() + begin, sizes.begin() + end), dimensions.begin(),
               dimensions.end());
  return reshape(sizes);
}

Tensor Tensor::flatten() const { return reshape({numElements()}); }

Tensor Tensor::flatten(unsigned begin, unsigned end) const {
  size_t count = 1;
  for (unsigned axis = begin; axis < std::min(end, rank()); ++axis)
    count *= dim(axis);
  return reshapePartial(begin, end, {count});
}

Tensor Tensor::expand(ArrayRef<size_t> dimensions) const {
  View view = viewOf(*this);
  std::vector<size_t> places(dimensions.begin(), dimensions.end());
  std::ranges::sort(places, std::greater());
  for (const size_t place : places) {
    if (place != rank())
      requireDimension(*this, place, "expand");
    view.dims.insert(view.dims.begin() + place, Dim{1, 1});
  }
  return Access::tensor(*this, std::move(view));
}

Tensor Tensor::squeeze(ArrayRef<size_t> dimensions) const {
  View view = viewOf(*this);
  for (const size_t place :
       std::set<size_t, std::greater<>>(dimensions.begin(), dimensions.end())) {
    requireDimension(*this, place, "squeeze");
    if (view.dims[place].size != 1)
      fail<TensorError>("squeeze: dimension {} of a tensor of shape {} is not of size 1", place,
                        shapeToString());
    view.dims.erase(view.dims.begin() + place);
  }
  return Access::tensor(*this, std::move(view));
}

Tensor Tensor::broadcast(unsigned count, unsigned dimension) const {
  requireDimension(*this, dimension, "broadcast");
  View view = state_->view;
  view.dims.insert(view.dims.begin() + dimension, Dim{count, 0});
  detail::shapeOf({numElements(), count});
  return Access::tensor(*this, std::move(view)).flatten(dimension, dimension + 2);
}

Tensor Tensor::dimShuffle(ArrayRef<unsigned> permutation) const {
  View view = viewOf(*this);
  const std::set<unsigned> distinct(permutation.begin(), permutation.end());
  if (permutation.size() != rank() || distinct.size() != rank() ||
      distinct.lower_bound(rank()) != distinct.end())
    fail<IndexError>("dimShuffle: {} is not a permutation of the dimensions of shape {}",
                     listText(permutation), shapeToString());
  for (size_t axis = 0; axis < permutation.size(); ++axis)
    view.dims[axis] = state_->view.dims[permutation[axis]];
  return Access::tensor(*this, std::move(view));
}

Tensor Tensor::dimShufflePartial(ArrayRef<unsigned> from, ArrayRef<unsigned> to) const {
  if (from.size() != to.size())
    fail<IndexError>("dimShufflePartial: {} and {} differ in length", listText(from), listText(to));
  std::vector<unsigned> permutation(rank(), rank());
  for (size_t i = 0; i < from.size(); ++i) {
    requireDimension(*this, std::max(from[i], to[i]), "dimShufflePartial");
    if (std::ranges::count(from, from[i]) > 1 || std::ranges::count(to, to[i]) > 1)
      fail<IndexError>("dimShufflePartial: {} or {} has a dimension twice", listText(from),
                       listText(to));
    permutation[to[i]] = from[i];
  }
  for (unsigned axis = 0; axis < rank(); ++axis)
    if (std::ranges::count(from, axis) == 0)
      *std::ranges::find(permutation, rank()) = axis;
  return dimShuffle(permutation);
}

Tensor Tensor::transpose() const {
  if (rank() != 2)
    fail<TensorError>("transpose: expected a matrix, found shape {}", shapeToString());
  return dimShuffle({1, 0});
}

Tensor Tensor::reinterpret(const Type &type) const {
  if (type.size() != elementType().size())
    fail<TypeError>("reinterpret: {} and {} differ in size", elementType().toString(),
                    type.toString());
  View view = state_->view;
  view.type = detail::dtypeOf(type);
  return Access::tensor({std::move(view), type, state_->graph});
}

bool Tensor::operator==(const Tensor &other) const {
  if (!valid() || !other.valid() || state_ == other.state_)
    return state_ == other.state_;
  return elementType() == other.elementType() && shape() == other.shape() &&
         sameElements(state_->view, other.state_->view);
}

Tensor concat(ArrayRef<Tensor> tensors, unsigned dimension) {
  if (tensors.empty())
    fail<TensorError>("concat: there are no tensors");
  const Tensor &first = tensors.front();
  requireDimension(first, dimension, "concat");
  const std::vector<Dim> &dims = viewOf(first).dims;
  std::vector<View> parts;
  parts.reserve(tensors.size());
  for (const Tensor &tensor : tensors) {
    const View &view = parts.emplace_back(viewOf(tensor));
    bool agrees = view.dims.size() == dims.size();
    for (size_t axis = 0; agrees && axis < dims.size(); ++axis)
      agrees = axis == dimension || view.dims[axis].size == dims[axis].size;
    if (!agrees)
      fail<TensorError>("concat: shapes {} and {} cannot be joined along dimension {}",
                        first.shapeToString(), tensor.shapeToString(), dimension);
    if (view.type != parts[0].type)
      fail<TypeError>("concat: tensors of {} and of {} cannot be joined",
                      first.elementType().toString(), tensor.elementType().toString());
    if (view.graph != parts[0].graph)
      fail<TensorError>("concat: the tensors belong to different graphs");
  }
  return Access::tensor(first, mapped::concat(parts, dimension));
}

std::ostream &operator<<(std::ostream &stream, const Tensor &tensor) {
  if (!tensor.valid())
    return stream << "no tensor";
  return stream << tensor.elementType() << tensor.shapeToString();
}

} // namespace poplar

namespace quadrel::detail {

const TensorState &Access::state(const Tensor &tensor) {
  if (!tensor.state_)
    fail<TensorError>("a Tensor is used that refers to nothing: it was never assigned");
  return *tensor.state_;
}

Tensor Access::tensor(TensorState state) {
  Tensor made;
  made.state_ = std::make_shared<const TensorState>(std::move(state));
  return made;
}

} // namespace quadrel::detail
