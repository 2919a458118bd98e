// Loops and branches, as tasks. Their blocks stand in the one list of tasks, between markers, and
// are divided and streamed like any others. What a loop carries and what a branch yields are
// variables: mutable tensors that last for one run, and have homes as mutable parameters do.
//
//   h = h0                       Overwrite  h, from h0
//                                Overwrite  the predicate, from more(h0)
//   while more(h):               Loop
//     h = f(h, x[i])             Select     x[i];  Compute  f
//     y[i] = h                   Update     y
//                                Overwrite  h, and the predicate
//                                End
//
// A predicate is a variable with a home on every chip that takes part. One chip works its value
// out, and sends it to the others.
#pragma once

#include "compiler/tile/system/Tasks.hpp"

namespace quadrel::compiler {

/// Sets each task's nesting. An Else and an End count as within their control.
void noteNesting(std::vector<Task> &tasks);

/// Inserts each Overwrite as soon as its value is made and its subject's old value has been used,
/// but after task `first`, and outside the controls that begin after that.
void insertEarly(std::vector<Task> overwrites, size_t first, TaskGraph &graph);

} // namespace quadrel::compiler
