// RUN: quadrel-opt --tile-prefetch --in-flight=32 --split-input-file %s | FileCheck %s

#grid = #tile.layout<[16 by 8]>
#all = #tile.view<0 + [16 by 1]>
!big = !tile.buffer<4, #grid>

// There is room for one block on its way, so the second load cannot pass the first superstep.
// CHECK:      tile.alloc "first"
// CHECK-NEXT: tile.start 0
// CHECK:      tile.superstep for 1
// CHECK:      tile.alloc "second"
// CHECK-NEXT: tile.start 1
// CHECK:      tile.wait 0
// CHECK:      tile.wait 1
%other = tile.alloc "other" : !big
tile.superstep for 1 on #grid { tile.fill %other with 1 : !big }
%first = tile.alloc "first" : !big
tile.start 0 for 2 { tile.move 0, %first as #all : !big }
tile.wait 0 for 2 { tile.move 0, %first as #all : !big }
%second = tile.alloc "second" : !big
tile.start 1 for 2 { tile.move 1, %second as #all : !big }
tile.wait 1 for 2 { tile.move 1, %second as #all : !big }

// -----

#grid = #tile.layout<[16 by 8]>
#all = #tile.view<0 + [16 by 1]>
!big = !tile.buffer<4, #grid>

// A load starts no sooner than the store of its remote is over. A store that nothing loads is
// waited for just before the last step.
// CHECK-LABEL: tile.alloc "spilled"
// CHECK:       tile.start 0
// CHECK:       tile.wait 0
// CHECK:       tile.start 1
// CHECK:       tile.superstep for 1
// CHECK:       tile.wait 1
// CHECK:       tile.start 2
// CHECK:       tile.superstep for 2
// CHECK:       tile.wait 2
// CHECK:       tile.superstep for 3
%spilled = tile.alloc "spilled" : !big
%other = tile.alloc "other" : !big
tile.start 0 for 0 { tile.move out 0, %spilled as #all : !big }
tile.wait 0 for 0 { tile.move out 0, %spilled as #all : !big }
tile.superstep for 1 on #grid { tile.fill %other with 1 : !big }
%back = tile.alloc "back" : !big
tile.start 1 for 2 { tile.move 0, %back as #all : !big }
tile.wait 1 for 2 { tile.move 0, %back as #all : !big }
tile.start 2 for 2 { tile.move out 1, %back as #all : !big }
tile.wait 2 for 2 { tile.move out 1, %back as #all : !big }
tile.superstep for 2 on #grid { tile.fill %other with 2 : !big }
tile.superstep for 3 on #grid { tile.fill %other with 3 : !big }

// -----

#grid = #tile.layout<[16 by 8]>
#all = #tile.view<0 + [16 by 1]>
!big = !tile.buffer<4, #grid>
!flag = !tile.buffer<1, #tile.layout<[1 by 1]>>

// Transfers overlap the steps of a loop's body, but none passes the loop's start or its end.
// CHECK-LABEL: tile.alloc "more"
// CHECK:       tile.wait 0
// CHECK:       tile.while
// CHECK-NEXT:  tile.alloc "inner"
// CHECK-NEXT:  tile.start 1
// CHECK:       tile.superstep for 1
// CHECK:       tile.wait 1
// CHECK:       tile.start 2
%more = tile.alloc "more" : !flag
%other = tile.alloc "other" : !big
tile.start 0 for 0 { tile.move out 0, %other as #all : !big }
tile.wait 0 for 0 { tile.move out 0, %other as #all : !big }
tile.while %more assume 3 for 1 : !flag {
  tile.superstep for 1 on #grid { tile.fill %other with 1 : !big }
  %inner = tile.alloc "inner" : !big
  tile.start 1 for 1 { tile.move 1, %inner as #all : !big }
  tile.wait 1 for 1 { tile.move 1, %inner as #all : !big }
}
%after = tile.alloc "after" : !big
tile.start 2 for 2 { tile.move 2, %after as #all : !big }
tile.wait 2 for 2 { tile.move 2, %after as #all : !big }
