#include "simulator/IndexedRuns.hpp"

namespace quadrel::simulator {
namespace {

class Walk {
public:
  Walk(const tile::Layout &table, const tile::Layout &elements, int64_t axis,
       const tile::Layout &indexLayout, const Array &indices,
       const std::function<void(const IndexedRun &)> &visit)
      : table_(table), elements_(elements), axis_(axis), indices_(indices), visit_(visit),
        indexStrides_(rowMajorStrides(indexLayout.extents())) {
    Shape shape = elements.shape();
    shape[axis] = 1;
    length_ = shape[axis] = elementCount(table.shape()) / elementCount(shape);
    strides_ = rowMajorStrides(shape);
    for (size_t dim = 0; dim < shape.size(); ++dim)
      if (indexLayout.axes[dim].size == 1)
        indexStrides_[dim] = 0;
  }

  /// `position` counts elements of the whole table, and leaves out the indexed axis.
  void descend(size_t dim, int64_t position, int64_t index) {
    if (dim == strides_.size()) {
      addRow(position, index, 1);
      return;
    }
    const tile::Split &split = elements_.axes[dim];
    const int64_t stride = dim == axis_ ? 0 : strides_[dim];
    if (dim + 1 == strides_.size() && stride == 1 && indexStrides_[dim] == 0) {
      addRow(position + split.origin, index, split.extent);
      return;
    }
    for (int64_t i = 0; i < split.extent; ++i)
      descend(dim + 1, position + ((split.origin + i) * stride), index + (i * indexStrides_[dim]));
  }

private:
  void addRow(int64_t position, int64_t index, int64_t count) {
    const int64_t chosen = Scalar::at(indices_, index).integer();
    for (int64_t done = 0; chosen >= 0 && chosen < length_ && done < count;)
      done += addRun(position + (chosen * strides_[axis_]) + done, element_ + done, count - done);
    element_ += count;
  }

  /// Takes as many elements as lie in one row of the table's box, or outside it. Returns how many.
  int64_t addRun(int64_t position, int64_t element, int64_t count) {
    const tile::Split &minor = table_.axes.back();
    const int64_t column = position % minor.size;
    int64_t end = column < minor.limit ? minor.limit : minor.size;
    if (column < minor.origin)
      end = minor.origin;
    IndexedRun run{element, 0, std::min(count, end - column)};

    int64_t stride = 1;
    for (size_t dim = table_.axes.size(); dim-- > 0;) {
      const tile::Split &split = table_.axes[dim];
      const int64_t at = position % split.size;
      if (at < split.origin || at >= split.limit)
        return run.count;
      run.table += (at - split.origin) * stride;
      stride *= split.extent;
      position /= split.size;
    }
    visit_(run);
    return run.count;
  }

  const tile::Layout &table_;
  const tile::Layout &elements_;
  size_t axis_;
  const Array &indices_;
  const std::function<void(const IndexedRun &)> &visit_;
  Shape indexStrides_;
  /// The indexed axis, and the strides of the table when it has the elements' shape off that axis.
  int64_t length_ = 0;
  Shape strides_;
  int64_t element_ = 0;
};

} // namespace

void forEachIndexedRun(const tile::Layout &table, const tile::Layout &elements, int64_t axis,
                       const tile::Layout &indexLayout, const Array &indices,
                       const std::function<void(const IndexedRun &)> &visit) {
  Walk(table, elements, axis, indexLayout, indices, visit).descend(0, 0, 0);
}

} // namespace quadrel::simulator
