// RUN: quadrel-opt --graph-shape-anchors %s | FileCheck %s

// CHECK-LABEL: @rows_merge
// CHECK: graph.contract {{.*}} : (tensor<1x6x4xf32>, tensor<1x4x5xf32>) -> tensor<1x6x5xf32>
func.func @rows_merge(%x: tensor<2x3x4xf32>, %w: tensor<4x5xf32>) -> tensor<2x3x5xf32> {
  %0 = graph.contract %x, %w : (tensor<2x3x4xf32>, tensor<4x5xf32>) -> tensor<2x3x5xf32>
  return %0 : tensor<2x3x5xf32>
}

// Axes 0 and 2 become one of 2 x 4 = 8.
// CHECK-LABEL: @mean_of_two_axes
// CHECK-NEXT: graph.transpose %arg0 {permutation = array<i64: 1, 0, 2, 3>}
// CHECK: graph.reduce sum {{.*}} : (tensor<3x8x5xf32>) -> tensor<3x1x5xf32>
// CHECK-NEXT: graph.literal(1.250000e-01 : f32)
// CHECK-NEXT: graph.map mul
func.func @mean_of_two_axes(%x: tensor<2x3x4x5xf32>) -> tensor<1x3x1x5xf32> {
  %0 = graph.reduce mean %x {axes = array<i64: 0, 2>} : (tensor<2x3x4x5xf32>) -> tensor<1x3x1x5xf32>
  return %0 : tensor<1x3x1x5xf32>
}

// A third is not exact.
// CHECK-LABEL: @mean_of_three
// CHECK: graph.literal(3.000000e+00 : f32)
// CHECK-NEXT: graph.map div
func.func @mean_of_three(%x: tensor<3xf32>) -> tensor<1xf32> {
  %0 = graph.reduce mean %x {axes = array<i64: 0>} : (tensor<3xf32>) -> tensor<1xf32>
  return %0 : tensor<1xf32>
}
