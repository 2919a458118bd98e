// The body of each kind of codelet. CodeletSpec.hpp gives their meanings, and Arguments.hpp their
// arguments.
#pragma once

#include "compiler/tile/codelet/Arithmetic.hpp"
#include "compiler/tile/plan/CodeletSpec.hpp"

namespace quadrel::compiler::codelet {

void write(Emitter &emit, const MapCodelet &spec);
void write(Emitter &emit, const MatrixCodelet &spec);
void write(Emitter &emit, const PackedMatrixCodelet &spec);
void write(Emitter &emit, const AttentionCodelet &spec);
void write(Emitter &emit, const WindowCodelet &spec);
void write(Emitter &emit, const ReduceCodelet &spec);
void write(Emitter &emit, const LineCodelet &spec);
void write(Emitter &emit, const GatherCodelet &spec);
void write(Emitter &emit, const ScatterCodelet &spec);
void write(Emitter &emit, const MergeCodelet &spec);

} // namespace quadrel::compiler::codelet
