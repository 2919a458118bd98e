// All of Quadrel's C++ interface.
#pragma once

#include "quadrel/AtomicFile.hpp"
#include "quadrel/CollectiveTiming.hpp"
#include "quadrel/Error.hpp"
#include "quadrel/Host.hpp"
#include "quadrel/Interruptible.hpp"
#include "quadrel/Ranks.hpp"
#include "quadrel/Session.hpp"
#include "quadrel/TrainingSession.hpp"
#include "quadrel/graph.hpp"
