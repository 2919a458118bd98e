// RUN: quadrel-opt --graph-expand-shuffled-norms %s | FileCheck %s

// The sums run over the pixels where they lie, and then over the channels of a group.
// CHECK-LABEL: @group_norm
// CHECK-NOT: graph.transpose %arg0
// CHECK: graph.reduce mean %arg0 {axes = array<i64: 2>}
// CHECK-NOT: graph.norm
// CHECK: return
func.func @group_norm(%x: tensor<1x4x4x6xf32>) -> tensor<1x2x48xf32> {
  %first = graph.transpose %x {permutation = array<i64: 0, 3, 1, 2>} : (tensor<1x4x4x6xf32>) -> tensor<1x6x4x4xf32>
  %rows = graph.reshape %first : (tensor<1x6x4x4xf32>) -> tensor<1x2x48xf32>
  %y = graph.norm %rows {epsilon = 1.0e-5, centred} : (tensor<1x2x48xf32>) -> tensor<1x2x48xf32>
  return %y : tensor<1x2x48xf32>
}
