test('iwarp', executable('test-iwarp', 'test_mpa.c', 'test_mpa_start.c', 'test_rdmap.c',
    dependencies: [iwarp, criterion, threads]), suite: 'unit')
