// RUN: quadrel-opt --graph-recognise-gathered-products %s | FileCheck %s
// RUN: quadrel-opt --graph-group-gathered-rows %s | FileCheck %s --check-prefix=GROUPS

// CHECK-LABEL: @experts
// CHECK-NOT: graph.gather %
// CHECK: graph.gather_contract {{.*}} -> tensor<2x1x4xf32>
// CHECK-NOT: graph.contract
func.func @experts(%x: tensor<2x1x3xf32>, %w: tensor<5x3x4xf32>, %ids: tensor<2x1x1xi32>) -> tensor<2x1x4xf32> {
  %all = graph.broadcast %ids : (tensor<2x1x1xi32>) -> tensor<2x3x4xi32>
  %chosen = graph.gather %w, %all {axis = 0} : (tensor<5x3x4xf32>, tensor<2x3x4xi32>) -> tensor<2x3x4xf32>
  %y = graph.contract %x, %chosen : (tensor<2x1x3xf32>, tensor<2x3x4xf32>) -> tensor<2x1x4xf32>
  return %y : tensor<2x1x4xf32>
}

// CHECK-LABEL: @an_index_for_each_element
// CHECK-NOT: graph.gather_contract
// CHECK: return
func.func @an_index_for_each_element(%x: tensor<2x1x3xf32>, %w: tensor<5x3x4xf32>, %ids: tensor<2x3x4xi32>) -> tensor<2x1x4xf32> {
  %chosen = graph.gather %w, %ids {axis = 0} : (tensor<5x3x4xf32>, tensor<2x3x4xi32>) -> tensor<2x3x4xf32>
  %y = graph.contract %x, %chosen : (tensor<2x1x3xf32>, tensor<2x3x4xf32>) -> tensor<2x1x4xf32>
  return %y : tensor<2x1x4xf32>
}

// Twenty rows fill five groups of four. Each of two matrices, and none, may leave one part full.
// GROUPS-LABEL: @many_rows
// GROUPS: graph.gather_contract {{.*}} -> tensor<8x4x4xf32>
func.func @many_rows(%x: tensor<20x1x3xf32>, %w: tensor<2x3x4xf32>, %ids: tensor<20xi32>) -> tensor<20x1x4xf32> {
  %y = graph.gather_contract %x, %w, %ids : (tensor<20x1x3xf32>, tensor<2x3x4xf32>, tensor<20xi32>) -> tensor<20x1x4xf32>
  return %y : tensor<20x1x4xf32>
}
