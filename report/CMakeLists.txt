quadrel_library(report FOLDERS . USES quadrel_lib)
quadrel_embed_page(quadrel_report report)
