// RUN: quadrel-opt --graph-unroll-loops --graph-simplify %s | FileCheck %s

// Two trips each add a row of %rows, and stack the sum so far.
// CHECK-LABEL: @running_sums
// CHECK-NOT: graph.while
// CHECK: %[[ROW0:.*]] = graph.slice %arg1 {starts = array<i64: 0, 0>
// CHECK-NEXT: %[[SUM0:.*]] = graph.map add %arg0, %[[ROW0]]
// CHECK: %[[ROW1:.*]] = graph.slice %arg1 {starts = array<i64: 1, 0>
// CHECK-NEXT: %[[SUM1:.*]] = graph.map add %[[SUM0]], %[[ROW1]]
// CHECK-NEXT: %[[STACK:.*]] = graph.concat %[[SUM0]], %[[SUM1]]
// CHECK-NEXT: return %[[STACK]]
func.func @running_sums(%x: tensor<1x3xf32>, %rows: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %true = graph.literal(true) : tensor<i1>
  %zero = graph.literal(0 : i64) : tensor<i64>
  %one = graph.literal(1 : i64) : tensor<i64>
  %two = graph.literal(2 : i64) : tensor<i64>
  %0:4 = graph.while %true, %zero, %x, %rows
      : (tensor<i1>, tensor<i64>, tensor<1x3xf32>, tensor<2x3xf32>)
      -> (tensor<i1>, tensor<i64>, tensor<1x3xf32>, tensor<2x3xf32>) {
  ^bb0(%go: tensor<i1>, %trip: tensor<i64>, %sum: tensor<1x3xf32>, %stack: tensor<2x3xf32>):
    %matrix = graph.reshape %trip : (tensor<i64>) -> tensor<1x1xi64>
    %at = graph.broadcast %matrix : (tensor<1x1xi64>) -> tensor<1x3xi64>
    %row = graph.gather %rows, %at {axis = 0 : i64}
        : (tensor<2x3xf32>, tensor<1x3xi64>) -> tensor<1x3xf32>
    %more = graph.map add %sum, %row : tensor<1x3xf32>
    %taller = graph.scatter replace %stack, %at, %more {axis = 0 : i64}
        : (tensor<2x3xf32>, tensor<1x3xi64>, tensor<1x3xf32>) -> tensor<2x3xf32>
    %next = graph.map add %trip, %one : tensor<i64>
    %again = graph.map lt %next, %two : (tensor<i64>, tensor<i64>) -> tensor<i1>
    graph.yield %again, %next, %more, %taller
        : tensor<i1>, tensor<i64>, tensor<1x3xf32>, tensor<2x3xf32>
  } {assumedTrips = 2 : i64}
  return %0#3 : tensor<2x3xf32>
}

// CHECK-LABEL: @data_decides
// CHECK-NEXT: graph.literal
// CHECK-NEXT: graph.while
func.func @data_decides(%x: tensor<f32>, %limit: tensor<f32>) -> tensor<f32> {
  %true = graph.literal(true) : tensor<i1>
  %0:2 = graph.while %true, %x : (tensor<i1>, tensor<f32>) -> (tensor<i1>, tensor<f32>) {
  ^bb0(%go: tensor<i1>, %value: tensor<f32>):
    %twice = graph.map add %value, %value : tensor<f32>
    %again = graph.map lt %twice, %limit : (tensor<f32>, tensor<f32>) -> tensor<i1>
    graph.yield %again, %twice : tensor<i1>, tensor<f32>
  } {assumedTrips = 3 : i64}
  return %0#1 : tensor<f32>
}
