// RUN: quadrel-opt --graph-hoist-constants %s | FileCheck %s

// The root is taken at load. The broadcast would store it 1000 times, so it stays a view.
// CHECK-LABEL: @arithmetic_on_a_weight
// CHECK-NEXT: %[[READY:.*]] = graph.prepare -> (tensor<1x4xf32>)
// CHECK-NEXT: graph.weight 0
// CHECK-NEXT: graph.map sqrt
// CHECK: graph.broadcast %[[READY]]
// CHECK-NEXT: graph.map mul %arg0
func.func @arithmetic_on_a_weight(%x: tensor<1000x4xf32>) -> tensor<1000x4xf32> {
  %w = graph.weight 0 : tensor<1x4xf32>
  %0 = graph.map sqrt %w : tensor<1x4xf32>
  %1 = graph.broadcast %0 : (tensor<1x4xf32>) -> tensor<1000x4xf32>
  %2 = graph.map mul %x, %1 : tensor<1000x4xf32>
  return %2 : tensor<1000x4xf32>
}

// The gathered scales are 32 times their table, but only the product is stored, and it is no larger
// than the weight.
// CHECK-LABEL: @scales_looked_up_for_a_weight
// CHECK-NEXT: %[[READY:.*]] = graph.prepare -> (tensor<512x512xf32>)
// CHECK: graph.gather
// CHECK: graph.map mul
// CHECK: graph.map add %arg0, %[[READY]]
func.func @scales_looked_up_for_a_weight(%x: tensor<512x512xf32>) -> tensor<512x512xf32> {
  %w = graph.weight 0 : tensor<512x512xf32>
  %scales = graph.weight 1 : tensor<512x16xf32>
  %blocks = graph.weight 2 : tensor<1x512xi64>
  %at = graph.broadcast %blocks : (tensor<1x512xi64>) -> tensor<512x512xi64>
  %0 = graph.gather %scales, %at {axis = 1 : i64}
      : (tensor<512x16xf32>, tensor<512x512xi64>) -> tensor<512x512xf32>
  %1 = graph.map mul %w, %0 : tensor<512x512xf32>
  %2 = graph.map add %x, %1 : tensor<512x512xf32>
  return %2 : tensor<512x512xf32>
}
