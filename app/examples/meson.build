# Compiled here only to keep it warning-free. Its test builds it as a user would.
static_library('kv', 'kv.c',
    include_directories: weft_header_include, dependencies: [verbs_headers, cm_headers], c_args: strict_args)
install_data('kv.c', install_dir: get_option('datadir') / 'doc/weft/examples')
