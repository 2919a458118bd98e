// All of the graph API. Unlike quadrel.hpp, it needs only C++11.
#pragma once

#include "quadrel/graph/Collectives.hpp"
#include "quadrel/graph/Engine.hpp"
#include "quadrel/graph/Linear.hpp"
#include "quadrel/graph/Norms.hpp"
#include "quadrel/graph/Random.hpp"
#include "quadrel/graph/Recurrent.hpp"
#include "quadrel/graph/Slices.hpp"
#include "quadrel/graph/Utilities.hpp"
