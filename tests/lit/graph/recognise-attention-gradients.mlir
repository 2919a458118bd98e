// RUN: quadrel-opt --takes=attention_gradient --graph-recognise-attention-gradients %s | FileCheck %s

!q = tensor<2x5x8xf16>
!k = tensor<2x7x8xf16>
!kt = tensor<2x8x7xf16>
!s = tensor<2x5x7xf16>
!st = tensor<2x7x5xf16>

// CHECK-LABEL: @spelled_out
// CHECK-NOT: graph.contract
// CHECK: graph.attention_gradient
// CHECK-NOT: graph.contract
func.func @spelled_out(%q: !q, %k: !k, %v: !k, %g: !q) -> (!q, !q, !k, !k) {
  %kt = graph.transpose %k {permutation = array<i64: 0, 2, 1>} : (!k) -> !kt
  %s = graph.contract %q, %kt : (!q, !kt) -> !s
  %p = graph.softmax %s : (!s) -> !s
  %y = graph.contract %p, %v : (!s, !k) -> !q
  %vt = graph.transpose %v {permutation = array<i64: 0, 2, 1>} : (!k) -> !kt
  %dp = graph.contract %g, %vt : (!q, !kt) -> !s
  %terms = graph.map mul %p, %dp : !s
  %sum = graph.reduce sum %terms {axes = array<i64: 2>} : (!s) -> tensor<2x5x1xf16>
  %sums = graph.broadcast %sum : (tensor<2x5x1xf16>) -> !s
  %centred = graph.map sub %dp, %sums : !s
  %ds = graph.map mul %p, %centred : !s
  %dq = graph.contract %ds, %k : (!s, !k) -> !q
  %dst = graph.transpose %ds {permutation = array<i64: 0, 2, 1>} : (!s) -> !st
  %dk = graph.contract %dst, %q : (!st, !q) -> !k
  %pt = graph.transpose %p {permutation = array<i64: 0, 2, 1>} : (!s) -> !st
  %dv = graph.contract %pt, %g : (!st, !q) -> !k
  return %y, %dq, %dk, %dv : !q, !q, !k, !k
}

// The matmuls are the same, but what lies between them is no gradient of a softmax.
// CHECK-LABEL: @other_arithmetic
// CHECK-NOT: graph.attention
func.func @other_arithmetic(%q: !q, %k: !k, %v: !k, %g: !q) -> (!q, !q, !k, !k) {
  %kt = graph.transpose %k {permutation = array<i64: 0, 2, 1>} : (!k) -> !kt
  %s = graph.contract %q, %kt : (!q, !kt) -> !s
  %p = graph.softmax %s : (!s) -> !s
  %y = graph.contract %p, %v : (!s, !k) -> !q
  %vt = graph.transpose %v {permutation = array<i64: 0, 2, 1>} : (!k) -> !kt
  %dp = graph.contract %g, %vt : (!q, !kt) -> !s
  %terms = graph.map mul %p, %dp : !s
  %sum = graph.reduce sum %terms {axes = array<i64: 2>} : (!s) -> tensor<2x5x1xf16>
  %sums = graph.broadcast %sum : (tensor<2x5x1xf16>) -> !s
  %centred = graph.map add %dp, %sums : !s
  %ds = graph.map mul %p, %centred : !s
  %dq = graph.contract %ds, %k : (!s, !k) -> !q
  %dst = graph.transpose %ds {permutation = array<i64: 0, 2, 1>} : (!s) -> !st
  %dk = graph.contract %dst, %q : (!st, !q) -> !k
  %pt = graph.transpose %p {permutation = array<i64: 0, 2, 1>} : (!s) -> !st
  %dv = graph.contract %pt, %g : (!st, !q) -> !k
  return %y, %dq, %dk, %dv : !q, !q, !k, !k
}
