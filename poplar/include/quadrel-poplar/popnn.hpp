#pragma once

#include <quadrel-poplar/poplar.hpp>
#include <quadrel/graph/Norms.hpp>
#include <quadrel/graph/Recurrent.hpp>

// NOLINTBEGIN(misc-unused-using-decls)
using quadrel::nn::BASIC_GRU_CELL_CANDIDATE;
using quadrel::nn::BASIC_GRU_CELL_NUM_UNITS;
using quadrel::nn::BASIC_GRU_CELL_RESET_GATE;
using quadrel::nn::BASIC_GRU_CELL_UPDATE_GATE;
using quadrel::nn::BASIC_LSTM_CELL_CANDIDATE;
using quadrel::nn::BASIC_LSTM_CELL_FORGET_GATE;
using quadrel::nn::BASIC_LSTM_CELL_INPUT_GATE;
using quadrel::nn::BASIC_LSTM_CELL_NUM_UNITS;
using quadrel::nn::BASIC_LSTM_CELL_OUTPUT_GATE;
using quadrel::nn::BasicGruCellUnit;
using quadrel::nn::BasicLstmCellUnit;
// NOLINTEND(misc-unused-using-decls)

namespace popnn {

using namespace quadrel::nn;

/// The library's operations need no codelets.
inline void addCodelets(poplar::Graph &) {}

} // namespace popnn
