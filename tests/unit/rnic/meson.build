test('rnic', executable('test-rnic',
    'fixture.c', 'test_completions.c', 'test_fairness.c', 'test_limits.c', 'test_requests.c', 'test_wakeups.c',
    'test_work.c',
    dependencies: [world, criterion]), suite: 'unit', timeout: 300)
