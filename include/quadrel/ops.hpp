// Builds a function by hand, and runs it over buffers that stay on a device. See docs/functions.md.
#pragma once

#include "quadrel/Error.hpp"
#include "quadrel/Session.hpp"
#include "quadrel/core/Builder.hpp"
#include "quadrel/core/Device.hpp"
#include "quadrel/core/Functions.hpp"
#include "quadrel/core/Gradients.hpp"
#include "quadrel/core/Pointwise.hpp"
