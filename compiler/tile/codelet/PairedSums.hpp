// Products of floats, summed as y + (the terms of even k + the terms of odd k).
//
// A tile's block is often just one vector wide. The plain kernel then loads an element of x for
// every multiply-add, and the host's loads bound it. Here one load brings x[k] and x[k + 1], which
// serve two multiply-adds. With four columns, and p standing for that pair:
//
//   p * (w[k, 0], w[k + 1, 0],  w[k, 1], w[k + 1, 1])
//   p * (w[k, 2], w[k + 1, 2],  w[k, 3], w[k + 1, 3])
//
// A host with too few registers for that makes the same two sums one after the other, and so gets
// the same bits.
#pragma once

#include "compiler/tile/codelet/Product.hpp"

namespace quadrel::compiler::codelet {

/// Whether the product is of plain floats, and is summed in f32.
bool sumsInPairs(const Product &product);

/// The sums for one vector of columns, for the rows that start at `from` in x.
Vals pairedSums(Emitter &emit, const Product &product, const Vals &from, const Val &column,
                const Val &mask);

} // namespace quadrel::compiler::codelet
