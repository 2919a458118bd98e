// RUN: quadrel-opt --graph-merge-contractions %s | FileCheck %s

// CHECK-LABEL: @two_projections
// CHECK: %[[BOTH:.*]] = graph.concat {{.*}} {axis = 1 : i64} {{.*}} -> tensor<4x8xf32>
// CHECK-NEXT: %[[PRODUCT:.*]] = graph.contract %arg0, %[[BOTH]]
// CHECK-NEXT: graph.slice %[[PRODUCT]] {starts = array<i64: 0, 0>{{.*}} -> tensor<2x3xf32>
// CHECK-NEXT: graph.slice %[[PRODUCT]] {starts = array<i64: 0, 3>{{.*}} -> tensor<2x5xf32>
// CHECK-NEXT: return
func.func @two_projections(%x: tensor<2x4xf32>) -> (tensor<2x3xf32>, tensor<2x5xf32>) {
  %a = graph.weight 0 : tensor<4x3xf32>
  %0 = graph.contract %x, %a : (tensor<2x4xf32>, tensor<4x3xf32>) -> tensor<2x3xf32>
  %b = graph.weight 1 : tensor<4x5xf32>
  %1 = graph.contract %x, %b : (tensor<2x4xf32>, tensor<4x5xf32>) -> tensor<2x5xf32>
  return %0, %1 : tensor<2x3xf32>, tensor<2x5xf32>
}

!x = tensor<2x4xf32>
!w = tensor<3x4xf32>
!y = tensor<2x3xf32>

// CHECK-LABEL: @trained_weights_in_both_passes
// CHECK: %[[BOTH:.*]] = graph.concat %arg1, %arg2 {axis = 0 : i64} {{.*}} -> tensor<6x4xf32>
// CHECK-NEXT: %[[TURNED:.*]] = graph.transpose %[[BOTH]]
// CHECK-NEXT: graph.contract %arg0, %[[TURNED]]
// CHECK-NOT: graph.contract
// CHECK: %[[BACK:.*]] = graph.contract %arg3, %[[BOTH]]
// CHECK-NEXT: return {{.*}}, %[[BACK]] :
func.func @trained_weights_in_both_passes(%x: !x, %a: !w, %b: !w, %g: tensor<2x6xf32>)
    -> (!y, !y, !x) attributes {graph.training} {
  %at = graph.transpose %a {permutation = array<i64: 1, 0>} : (!w) -> tensor<4x3xf32>
  %0 = graph.contract %x, %at : (!x, tensor<4x3xf32>) -> !y
  %bt = graph.transpose %b {permutation = array<i64: 1, 0>} : (!w) -> tensor<4x3xf32>
  %1 = graph.contract %x, %bt : (!x, tensor<4x3xf32>) -> !y
  %q = graph.slice %g {starts = array<i64: 0, 3>, steps = array<i64: 1, 1>} : (tensor<2x6xf32>) -> !y
  %2 = graph.contract %q, %b : (!y, !w) -> !x
  %p = graph.slice %g {starts = array<i64: 0, 0>, steps = array<i64: 1, 1>} : (tensor<2x6xf32>) -> !y
  %3 = graph.contract %p, %a : (!y, !w) -> !x
  %4 = graph.map add %2, %3 : !x
  return %0, %1, %4 : !y, !y, !x
}
