# An ordinary rdma_cm program, linked with the stock libraries, that `weft demo` runs on Weft.
weft_copy = executable('weft-copy', 'copy.c',
    dependencies: [base, dependency('libibverbs'), dependency('librdmacm')],
    c_args: strict_args, install: true, install_dir: demo_directory)
