// NVIDIA's libraries are loaded at run time, so that one build serves machines with and without
// them, and needs no toolkit. Each header here lists the constants and functions of one library
// under NVIDIA's names, and a test compares the lists with NVIDIA's headers. Enums are ints, and
// opaque pointers are Handles.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

namespace quadrel::runtime::api {

using std::size_t;
using Handle = void *;

} // namespace quadrel::runtime::api

// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is the name being declared
#define QUADREL_DECLARE_CONSTANT(name, value) constexpr int name = value;
#define QUADREL_DECLARE_FUNCTION(name, ...) std::add_pointer_t<__VA_ARGS__> name = nullptr;
