client_memory_sources = files(
    'alloc.c', 'extent.c', 'growth.c', 'guard.c', 'helper.c', 'hooks.c', 'keys.c', 'mappings.c', 'move.c',
    'pages.c', 'process.c', 'range_tree.c', 'record.c', 'region.c', 'snapshot.c', 'store.c', 'userfault.c',
)
weft_header_include = include_directories('include')
install_headers('include/weft.h')
