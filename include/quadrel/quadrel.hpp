// Sessions, training and the graph API. To build a function by hand, include <quadrel/ops.hpp>.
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
