quadrel_library(stablehlo FOLDERS . USES quadrel_lib)
