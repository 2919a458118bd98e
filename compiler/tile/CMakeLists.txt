quadrel_library(tile_plan FOLDERS plan system USES quadrel_training_compiler)
quadrel_library(tile FOLDERS codelet dialect pipeline PCH mlir
                USES quadrel_tile_plan quadrel_graph quadrel_mlir)
quadrel_tablegen(quadrel_tile dialect/Tile.td dialect-decls:Dialect.hpp.inc
                 dialect-defs:Dialect.cpp.inc attrdef-decls:Attrs.hpp.inc attrdef-defs:Attrs.cpp.inc
                 typedef-decls:Types.hpp.inc typedef-defs:Types.cpp.inc op-decls:Ops.hpp.inc
                 op-defs:Ops.cpp.inc)
