test('ecosystem', executable('test_ecosystem',
    'test_benchmarks.c', 'test_collectives.c', 'test_pyverbs.c', 'test_sockets.c',
    c_args: stock_dir, dependencies: hosts), kwargs: interop_test)
