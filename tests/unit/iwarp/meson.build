test('iwarp', executable('test-iwarp', 'mpa_test.c', 'mpa_start_test.c', 'rdmap_test.c',
    dependencies: [iwarp, criterion]), suite: 'unit')
