// Products of a few rows with a matrix of weights, dense or packed, as in decoding.
// kernels/matvec.cuh describes the kernel.
#pragma once

#include "compiler/cuda/Context.hpp"

namespace quadrel::compiler::gpu {

bool isMatrixVector(const Context &context, const Kernel &kernel);
/// Whether it is one with so few rows that each block may compute them for itself. Its left operand
/// may then be inlined, from a norm too. So may one extra, from a like product of the same rows.
bool absorbsNeighbours(const Context &context, const Kernel &kernel);
/// Whether it has such an operand, which no other kernel of a product could compute.
bool hasAbsorbed(const Context &context, const Kernel &kernel);

cuda::Candidate matrixVectorCandidate(Context &context, const Kernel &kernel);

} // namespace quadrel::compiler::gpu
