test('ecosystem', executable('test-ecosystem',
    'test_benchmarks.c', 'test_collectives.c', 'test_pyverbs.c', 'test_sockets.c',
    c_args: stock_dir, dependencies: hosts), kwargs: interop_test)

# The test builds this with mpicc. The target only tells clang-tidy how to read it.
static_library('mpi_ranks', 'mpi_ranks.c', build_by_default: false)
